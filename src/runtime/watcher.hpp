#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/analysis.hpp"
#include "runtime/plan.hpp"
#include "runtime/transfers.hpp"
#include "smelt/observer.hpp"

namespace smelt::runtime {

/// Shows an observer the named tensors of one run of a model's main graph.
class Watcher {
 public:
  Watcher(const Plan& plan, Observer& observer, backends::Session& session, const Transfers& transfers);

  /// Makes the profile of a segment report to the observer.
  void watch(const Step& step, backends::Arguments& arguments);
  /// For a step that the runtime ran itself.
  void after_step(const Step& step, std::vector<Value>& outputs);

 private:
  class Segment;

  bool is_in_main_graph(const Step& step) const;
  bool is_wanted(const ir::ValueInfo& value);
  /// Takes the tensor as it is stored, and returns any replacement likewise.
  std::optional<Tensor> show(const ir::ValueInfo& value, const Tensor& stored, KernelInfo kernel);
  std::vector<std::string> nodes_behind(ir::ValueId value) const;

  const Plan& plan_;
  Observer& observer_;
  backends::Session& session_;
  const Transfers& transfers_;
  ir::UseIndex uses_;
  std::map<std::pair<std::string, bool>, ir::ValueId> values_;  ///< Of the main graph, by their own names.
  std::vector<bool> is_observed_;
};

}  // namespace smelt::runtime

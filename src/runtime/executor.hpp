#pragma once

#include <map>
#include <vector>

#include "runtime/delivery.hpp"
#include "runtime/plan.hpp"
#include "runtime/profiler.hpp"
#include "runtime/transfers.hpp"

namespace smelt::runtime {

/// Copies of host tensors on the device, so that one which several segments or iterations read is uploaded once.
class Uploads {
 public:
  explicit Uploads(const Transfers& transfers) : transfers_(transfers) {}

  /// Keeps the copy of `constant`, once there is one, for all later runs.
  void pin(const Tensor& constant) { pinned_.try_emplace({constant.data(), constant.byte_count()}); }
  /// Where a kernel finds the elements of `tensor`.
  void* address_of(const Tensor& tensor);
  /// Drops the copies of tensors that nothing else refers to.
  void drop_unused();
  void end_run() { passing_.clear(); }

 private:
  using Key = std::pair<const void*, std::size_t>;
  struct Copy {
    std::shared_ptr<void> source;  ///< Held, so that its address is not used again meanwhile.
    std::shared_ptr<void> on_device;
  };

  const Transfers& transfers_;
  std::map<Key, std::shared_ptr<void>> pinned_;
  std::map<Key, Copy> passing_;
};

/// Runs plans on one session.
class Executor {
 public:
  Executor(backends::Session& session, const Transfers& transfers, std::size_t symbol_count)
      : session_(session), transfers_(transfers), uploads_(transfers), symbols_(symbol_count) {}

  ir::Bindings& symbols() { return symbols_; }
  /// For a tensor that outlives the executor and never changes.
  void upload_once(const Tensor& constant) { uploads_.pin(constant); }
  /// Runs a model's main graph. With a profiler, it goes kernel by kernel.
  std::vector<Value> run(const Plan& plan, std::vector<Value> inputs, Delivery& delivery, Profiler* profiler);

 private:
  class Regions;

  /// `frame` holds the inputs. Regions have no delivery.
  std::vector<Value> run_plan(const Plan& plan, std::vector<Value> frame, Delivery* delivery);
  void run_segment(const Plan& plan, const Step& step, std::vector<Value>& frame, Delivery* delivery);
  std::vector<Value> run_node(const Plan& plan, const Step& step, std::vector<Value> inputs);
  std::vector<Value> run_plugin(const Plan& plan, const Step& step, const std::vector<Value>& inputs);

  backends::Session& session_;
  const Transfers& transfers_;
  Uploads uploads_;
  ir::Bindings symbols_;
  Profiler* profiler_ = nullptr;
  std::vector<void*> addresses_;
};

}  // namespace smelt::runtime

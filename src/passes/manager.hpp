#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "ir/graph.hpp"

namespace smelt::passes {

/// One row of a pipeline's table.
struct Pass {
  std::string_view name;
  std::function<void(ir::Graph&)> run;
  bool is_wanted = true;
};

/// Runs the passes in order. With `SMELT_VERIFY_PASSES` set, as in the tests, the verifier follows each.
void run_pipeline(std::string_view pipeline, ir::Graph& graph, std::initializer_list<Pass> passes);

/// While it lives, the pipelines of this thread write the graph to `folder` as they start and after each pass. An empty
/// path writes nothing.
class IrDump {
 public:
  explicit IrDump(std::filesystem::path folder);
  IrDump(const IrDump&) = delete;
  IrDump& operator=(const IrDump&) = delete;
  ~IrDump();

  /// To the next numbered file of this thread's dump, if it has one.
  static void write(std::string_view pipeline, std::string_view stage, const ir::Graph& graph);

 private:
  std::filesystem::path folder_;
  IrDump* outer_;
  int count_ = 0;
};

}  // namespace smelt::passes

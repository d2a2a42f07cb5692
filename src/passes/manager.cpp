#include "passes/manager.hpp"

#include <array>
#include <cstdlib>
#include <utility>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "ir/printer.hpp"
#include "ir/verifier.hpp"

namespace smelt::passes {
namespace {

thread_local IrDump* current_dump = nullptr;

void verify_after(std::string_view pipeline, std::string_view pass, const ir::Graph& graph) try {
  ir::verify(graph);
} catch (const Error& error) {
  fail(ErrorKind::Internal, "after the pass {} of the pipeline {}: {}", pass, pipeline, error.what());
}

}  // namespace

void run_pipeline(std::string_view pipeline, ir::Graph& graph, std::initializer_list<Pass> passes) {
  const bool verifies = std::getenv("SMELT_VERIFY_PASSES") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  IrDump::write(pipeline, "start", graph);
  for (const Pass& pass : passes) {
    if (!pass.is_wanted) continue;
    pass.run(graph);
    IrDump::write(pipeline, pass.name, graph);
    if (verifies) verify_after(pipeline, pass.name, graph);
  }
}

IrDump::IrDump(std::filesystem::path folder) : folder_(std::move(folder)), outer_(current_dump) {
  std::error_code error;
  if (!folder_.empty()) std::filesystem::create_directories(folder_, error);
  if (error) fail(ErrorKind::File, "cannot make the folder '{}': {}", folder_.string(), error.message());
  current_dump = this;
}

IrDump::~IrDump() { current_dump = outer_; }

void IrDump::write(std::string_view pipeline, std::string_view stage, const ir::Graph& graph) {
  if (current_dump == nullptr || current_dump->folder_.empty()) return;
  const std::string text = ir::to_string(graph);
  write_file_atomically(current_dump->folder_ / fmt::format("{:04}-{}-{}.txt", current_dump->count_++, pipeline, stage),
                        std::array{std::as_bytes(std::span(text))});
}

}  // namespace smelt::passes

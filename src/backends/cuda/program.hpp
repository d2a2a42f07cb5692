#pragma once

#include <vector>

#include "backends/backend.hpp"
#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// A segment as a list of launches. Its kernels refer to its schedule, so it stays where it is made.
class CudaProgram final : public Program {
 public:
  CudaProgram(Compilation& compilation, ir::Graph segment);
  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;

  std::vector<KernelInfo> kernels() const override;
  std::size_t arena_bytes(const ir::Bindings& symbols) const override;

  const passes::Schedule& schedule() const { return schedule_; }
  const std::vector<Step>& steps() const { return steps_; }
  std::vector<Step>& steps() { return steps_; }
  /// The symbols that its launches depend on.
  const std::vector<int>& symbols() const { return symbols_; }

 private:
  void lower(const Lowering& lowering, int position);

  const Compilation& compilation_;
  passes::Schedule schedule_;
  std::vector<Step> steps_;
  std::vector<int> symbols_;
};

}  // namespace smelt::backends::cuda

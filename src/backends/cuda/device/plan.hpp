#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cuda/device/launch_graph.hpp"

namespace smelt::backends::cuda {

/// A program placed in memory, as a CUDA graph.
class Plan {
 public:
  Plan(const CudaProgram& program, std::unique_ptr<Placement> placement, const ir::Bindings& symbols, Queue& queue);

  /// Whether it can run at another shape: its buffers are large enough, and the same kernels have work and cost least.
  bool serves(const ir::Bindings& symbols) const;
  bool is_at(const ir::Bindings& symbols) const { return changes(symbols) == 0; }
  /// At a shape that it serves. Only the kernels whose arguments differ from the last run's are patched.
  void run(const Arguments& arguments, CUstream stream);

 private:
  /// A bit for each symbol, which several may share.
  using SymbolMask = std::uint64_t;

  // The layers of a network repeat a few sizes. Each is evaluated once, as the host can bound a decoder's speed.

  /// The buffers of one size, and the elements that the smallest of them has room for.
  struct FreeBuffers {
    ir::Expr element_count;
    std::size_t capacity = 0;
    SymbolMask symbols = 0;
  };

  /// Steps that run at the same shapes as `first` does, with the same sizes.
  struct FreeSteps {
    const Step* first = nullptr;
    std::vector<std::size_t> jobs{};  ///< Empty if they have no work.
    SymbolMask symbols = 0;
    SymbolMask gate = 0;  ///< Those that decide whether they run.
  };

  void note_free_buffers();
  void note_free_steps();
  SymbolMask changes(const ir::Bindings& symbols) const;

  const CudaProgram* program_;
  std::unique_ptr<Placement> placement_;
  LaunchGraph graph_;
  ir::Bindings symbols_;
  std::vector<FreeBuffers> free_buffers_;
  std::vector<FreeSteps> free_steps_;
};

}  // namespace smelt::backends::cuda

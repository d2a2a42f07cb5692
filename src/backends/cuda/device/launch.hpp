#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/device/residents.hpp"
#include "schedule/layout.hpp"

namespace smelt::backends::cuda {

/// Where a program's memory is for one run.
struct Places {
  const Residents* residents = nullptr;
  void* fault = nullptr;
  void* tickets = nullptr;
  const schedule::Schedule* schedule = nullptr;
  std::vector<void*> buffers{};  ///< By the schedule's buffer.
  /// For a region's program, whose inputs and outputs lie in `outer`.
  const Region* region = nullptr;
  const Places* outer = nullptr;

  void* resolve(const Address& address, const ir::Bindings& symbols) const;
  /// Whether it is in the caller's memory, which may move from run to run.
  bool may_move(const Address& address) const;
};

/// What a shape decides of a launch, but for its addresses and tensor maps.
struct LaunchSizes {
  LaunchSizes(const Kernel& kernel, const ir::Bindings& symbols);
  /// Whether the two kernels have the same sizes at every shape.
  static bool are_shared(const Kernel& a, const Kernel& b);

  unsigned blocks = 0;
  bool has_wide_indices = false;
  Dims scalars;
};

/// A kernel with its sizes and addresses filled in. Its places must outlive it.
class Launch {
 public:
  Launch(const Kernel& kernel, bool backwards, const ir::Bindings& symbols, const Places& places);

  const Kernel& kernel() const { return *kernel_; }
  const Places& places() const { return *places_; }
  bool is_empty() const { return blocks_ == 0; }
  bool may_move() const;
  bool is_cooperative() const { return kernel_->is_cooperative; }
  /// Takes the sizes and addresses of another shape. The launch must have work at both.
  void resize(const LaunchSizes& sizes, const ir::Bindings& symbols);
  /// Takes the new addresses of buffers that have moved. Returns whether any had.
  bool update(const ir::Bindings& symbols);
  void steer(CUgraphConditionalHandle condition);
  CUgraphNode add_to(CUgraph graph, std::span<const CUgraphNode> before);
  /// Gives a node that `add_to` made the present arguments.
  void patch(CUgraphExec graph, CUgraphNode node);
  std::span<const CUtensorMap> arguments() const { return arguments_; }
  /// Makes its node read its arguments at `newer`. Only a change of its grid or its entry then needs a patch.
  void patch_to_read(const void* newer, CUgraphExec graph, CUgraphNode node);
  /// Outside any graph.
  void enqueue(CUstream stream);

 private:
  /// Valid until the launch moves.
  CUDA_KERNEL_NODE_PARAMS parameters();
  /// The argument at `position` among those that follow the maps.
  std::byte* word(std::size_t position);

  const Kernel* kernel_;
  const Places* places_;
  CUfunction function_ = nullptr;
  bool has_wide_indices_ = false;
  unsigned blocks_ = 0;
  std::vector<CUtensorMap> arguments_;  ///< The maps, and then the other arguments in slots of the same alignment.
  std::vector<void*> addresses_;        ///< Of the maps and the pointers.
  void* argument_list_ = nullptr;
  std::pair<CUfunction, unsigned> reading_node_{};  ///< The entry and the blocks of a node that reads its arguments.
};

}  // namespace smelt::backends::cuda

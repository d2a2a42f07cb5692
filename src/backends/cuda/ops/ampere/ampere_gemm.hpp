#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/ops/ampere/ampere_tactic.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/ops/gemv/packed_factor.hpp"

namespace smelt::backends::cuda {

/// One anchor as a product on the tensor cores of the Volta, the Turing or the Ampere family, for any tile.
class AmpereGemm : private TensorCoreGemm {
 public:
  /// Of each row's depth, for each block that shares it.
  static constexpr std::int64_t kLeastBytesOfSplit = 384;
  static constexpr int kMostStages = 6;

  explicit AmpereGemm(const Lowering& lowering);
  AmpereGemm(const Lowering& lowering, PackedFactor packed) : TensorCoreGemm(lowering), packed_(std::move(packed)) {}
  AmpereGemm(const Lowering& lowering, const ir::Node& left_map) : TensorCoreGemm(lowering), left_map_(&left_map) {}

  /// The same with each width of rows, and with a halo where it can have one.
  std::vector<AmpereGemm> forms() const;
  /// The same with the depth shared among blocks, in each way that could pay.
  std::vector<AmpereGemm> splits_of(const AmpereTile& tile) const;
  /// The same with each count of stages that it can run with.
  std::vector<AmpereGemm> with_any_stages(const AmpereTile& tile) const;

  /// Its place in a chain, whose links hand their results on through shared memory.
  struct Link {
    bool left_is_on_chip = false;
    bool stores_result = true;
    int reserved_bytes = 0;  ///< For those results.
    // Where they lie, and how the next link reads its own.
    int left_at = 0;
    int result_at = 0;
    int next_row_bytes = 0;  ///< 0 for the last link.
  } link;
  int row_bytes() const { return row_bytes_; }

  using TensorCoreGemm::can_be_link;
  using TensorCoreGemm::can_read_from_chip;
  using TensorCoreGemm::has_parts_for;
  /// 0 if the tile does not fit.
  int stages(const AmpereTile& tile) const;
  /// How often a hook computes each element.
  double repeats(const AmpereTile& tile) const;
  AmpereWork work(const AmpereTile& tile, const ir::Bindings& symbols) const;
  double cycles(const AmpereTile& tile, const ir::Bindings& symbols) const;

  std::string name(const AmpereTile& tile) const;
  /// With the words for what follows from the tactic and the sizes.
  std::string whole_tactic(const AmpereTile& tile) const;
  std::string detail(const AmpereTile& tile) const;
  /// Defines the template `name`, which tells ampere_gemm.cuh all about it.
  void define(KernelWriter& writer, const AmpereTile& tile, const std::string& name) const;
  Kernel kernel(const AmpereTile& tile) const { return kernel(tile, false); }
  /// Likewise with its sizes marked, for `share_source`.
  Kernel open_kernel(const AmpereTile& tile) const { return kernel(tile, true); }
  /// An open kernel that no tactic bears on. It is only good for comparing products.
  Kernel outline() const;

 private:
  const Target& target() const { return lowering_.compilation.target; }
  bool is_turing() const { return !target().has(kAsyncCopy); }
  Kernel kernel(const AmpereTile& tile, bool is_open) const;
  bool suits_halo() const;
  int least_stages() const;
  ir::Expr steps() const { return steps_per_tap() * (taps() / shifts_); }
  int stage_bytes(const AmpereTile& tile) const;
  int bytes_beside_stages(const AmpereTile& tile) const {
    return reads_moments() ? 16 * tile.rows() + 8 * tile.columns() : link.reserved_bytes;
  }
  int shared_bytes(const AmpereTile& tile) const {
    return stages(tile) * stage_bytes(tile) + bytes_beside_stages(tile);
  }
  int resident(const AmpereTile& tile) const;
  ir::Expr tile_count(const AmpereTile& tile) const;
  std::int64_t workspace_size() const;
  ir::Expr splits(const AmpereTile& tile) const;
  int epilogue_bytes() const;
  /// For all the steps, and the residual after them.
  int stages_with_residual(const AmpereTile& tile) const;
  bool stages_residual(const AmpereTile& tile) const { return residual_ && stages_with_residual(tile) <= stages(tile); }
  bool refills_stages(const AmpereTile& tile) const { return steps().bounds().high > stages(tile); }
  bool is_persistent(const AmpereTile& tile) const;
  std::int64_t blocks_on_each(const AmpereTile& tile) const;
  int early_steps(const AmpereTile& tile) const;
  bool right_stays_in_l1(const AmpereTile& tile) const;
  std::int64_t prefetched_bytes(const AmpereTile& tile) const;

  ir::Index batch_index(Code& code) const;
  ir::Index left_index(const ir::Index& batch, const ir::Expr& row, const Tap& tap, const ir::Expr& place) const;
  std::string step_hooks(KernelWriter& writer) const;
  std::string left_hooks(KernelWriter& writer) const;
  std::string computing_hooks(KernelWriter& writer) const;
  std::string right_hooks(KernelWriter& writer) const;
  std::string matrix_hooks(KernelWriter& writer, const std::string& name, const schedule::Layout& layout,
                           const MatrixLayout& matrices) const;
  std::string store_hooks(KernelWriter& writer) const;
  std::string residual_hooks(KernelWriter& writer, const AmpereTile& tile) const;
  std::string finish_hooks(KernelWriter& writer, const AmpereTile& tile) const;

  std::optional<PackedFactor> packed_;
  const ir::Node* left_map_ = nullptr;
  int stages_ = 0;  ///< 0 to choose them for each tile.
  int split_k_ = 1;
  int shifts_ = 1;  ///< Taps along the width that one stage serves.
  int halo_lines_ = 0;
};

}  // namespace smelt::backends::cuda

#pragma once

#include <optional>

#include "backends/cuda/chain_link.hpp"
#include "backends/cuda/codegen/code.hpp"
#include "backends/cuda/ops/gemm/gemm_tactic.hpp"
#include "backends/cuda/ops/gemm/halo.hpp"
#include "backends/cuda/ops/gemm/head_tiles.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/ops/gemv/packed_factor.hpp"

namespace smelt::backends::cuda {

/// One anchor as a product on Hopper's tensor cores, for any tactic.
class HopperGemm : private TensorCoreGemm {
 public:
  /// Whether an anchor for the tensor cores takes this kernel, and not the Ampere family's.
  static bool runs(const Lowering& lowering);
  /// The ways to bring its left factor into shared memory.
  static std::vector<HopperGemm> forms(const Lowering& lowering);

  /// Its kernel for packed weights, which it unpacks in registers. It is planned for that many rows.
  static Kernel packed_kernel(const Lowering& lowering, const PackedFactor& packed, std::int64_t rows);

  /// Makes it the first of these links, if it can run them all.
  bool lead(std::span<const ChainLink> links);
  /// Likewise before an attention, if it makes all that one's factors.
  bool lead(const Lowering& attention);
  /// 1 at the shapes at which it may then run.
  ir::Expr applies() const { return heads_ ? heads_->applies() : 1; }

  using TensorCoreGemm::has_parts_for;
  GemmWork work(const ir::Bindings& symbols) const;
  std::string name(const GemmTactic& tactic) const;
  Kernel kernel(const GemmTactic& tactic) const;

 private:
  explicit HopperGemm(const Lowering& lowering);
  int find_gains() const;
  std::optional<Halo> find_halo() const;
  ir::Expr steps() const { return steps_per_tap() * (halo_ ? 1 : taps()); }
  // For each sum.
  int staged_bytes() const {
    return staged_ ? static_cast<int>(size_of(lowering_.result_dtype())) / view_.sums_of_result() : 0;
  }
  int column_axis() const {
    return lowering_.node.as<ir::Conv>() ? 1 : lowering_.graph().type(lowering_.result()).rank() - 1;
  }
  int run_width() const { return staged_bytes() == 1 ? 4 : 2; }
  // As the kernel counts them.
  ir::Expr rows() const { return halo_ ? halo_->rows() : heads_ ? heads_->rows() : view_.rows(); }
  ir::Expr columns() const { return heads_ ? heads_->columns() : view_.columns(); }
  ir::Expr weight_columns() const { return columns() * view_.sums_of_result(); }
  ir::Index output(const ir::Index& batch, const ir::Expr& row, const ir::Expr& column) const;
  bool has_light_epilogue() const;

  /// Where a product lies in its kernel.
  struct Place {
    int number = 0;
    int shared_at = 0;
    bool hands_on = false;
    int other_stores = 0;  ///< Those of the other links, for each tile.
    int later_stores = 0;
  };
  void define(KernelWriter& writer, const GemmTactic& tactic, const Place& place) const;
  std::string left_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string window_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string right_hooks(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string column_hooks(KernelWriter& writer) const;
  std::string staging_hooks(KernelWriter& writer, int chunk_columns) const;
  std::string show_hook(KernelWriter& writer, const GemmTactic& tactic) const;
  std::string finish_hook(KernelWriter& writer, const GemmTactic& tactic) const;

  std::optional<Halo> halo_;
  std::optional<HeadTiles> heads_;
  std::optional<Lowering> attention_;  ///< That follows, if the tiles are of heads.
  std::optional<PackedFactor> packed_;
  std::optional<MatrixLayout> staged_;  ///< The result's, if it leaves through the TMA.
  int gains_ = -1;                      ///< The epilogue's load of the gains of its residual's norm.
  bool stores_result_ = true;
  bool is_link_ = false;
  std::vector<HopperGemm> followers_;
};

}  // namespace smelt::backends::cuda

#include "backends/cpu/gemm/gemm.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/gemm/bfloat_panels.hpp"
#include "backends/cpu/gemm/blocks.hpp"
#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/gemm/patches.hpp"
#include "backends/cpu/gemm/right_matrix.hpp"
#include "backends/cpu/packed_weights.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// What a block may hold of either factor, in a second-level cache of half a megabyte or more.
constexpr std::int64_t kCachedFloats = 48 * 1024;
// Windows in shorter pieces are copied, and the others are read where they lie.
constexpr std::int64_t kShortestPiece = 3;
constexpr std::int64_t kManyRows = 512;
// A block that reads and writes fewer does not repay its setting up.
constexpr std::int64_t kFewestBlockFloats = 2048;

// Weights that stay in the cache let a block be short, so that the output is written in order. Others must serve many
// rows for each time that they are fetched.
std::int64_t block_rows(std::int64_t depth, std::int64_t columns, bool is_packed) {
  const std::int64_t fewest = kFewestBlockFloats / std::max<std::int64_t>(depth + columns, 1);
  if (!is_packed) return std::max<std::int64_t>(fewest, 256);
  if (depth * columns <= kCachedFloats) return std::max<std::int64_t>(fewest, 48);
  return std::clamp<std::int64_t>(kCachedFloats / depth, 60, 240);
}

class GemmKernel : public Kernel {
 public:
  GemmKernel(const Site& site, const AnchorProblem& problem, std::optional<MatrixView> left, Destination destination,
             bool keeps_panels)
      : left_(std::move(left)),
        right_(problem.weights, problem.conv),
        destination_(std::move(destination)),
        is_packed_(keeps_panels && site.is_constant(right_.view()) && !right_.is_batched()),
        reuses_panels_(destination_.rows() >= kManyRows),
        blocks_(destination_.batches(), destination_.rows(), destination_.columns(), right_.depth(),
                block_rows(right_.depth(), destination_.columns(), is_packed_), site.threads) {
    if (!left_) patches_.emplace(problem);
    if (problem.weights.dtype == DType::BF16) bfloats_.emplace(site, problem);
    if (!is_packed_ || bfloats_) return;

    const char* format = problem.conv == nullptr    ? "matrix panels"
                         : problem.conv->transposed ? "tap panels"
                                                    : "filter panels";
    panels_ = site.packed_weights.get(right_.view(), format, [&] { return pack_all(site); });
  }

  void run(const Memory& memory) const override {
    parallel_ranges(blocks_.threads(), blocks_.count(), [&](int thread, std::int64_t begin, std::int64_t end) {
      float* scratch = static_cast<float*>(static_cast<void*>(memory.scratch)) + thread * scratch_floats();
      for (std::int64_t i = begin; i < end; ++i) run_block(memory, blocks_[i], scratch);
    });
  }

  std::size_t scratch_bytes() const override { return blocks_.threads() * scratch_floats() * sizeof(float); }
  std::string tactic() const override {
    return std::string(patches_ ? "panels on patches" : "panels") +
           (bfloats_ ? std::string(" by ") + bfloats_->instructions() : "");
  }

 private:
  std::int64_t panel_floats() const {
    if (bfloats_) return bfloats_->scratch_floats(blocks_.most_rows());
    return is_packed_ ? 0 : right_.scratch_floats();
  }
  std::int64_t patch_floats() const { return patches_ ? round_up(blocks_.most_rows() * right_.depth(), 16) : 0; }
  std::int64_t scratch_floats() const {
    return panel_floats() + patch_floats() +
           (patches_ ? round_up(2 * blocks_.most_rows() * patches_->piece_count(), 16) : 0);
  }

  // So few columns would leave most lanes idle, so the vectors run along the sums.
  bool is_narrow() const { return 4 * right_.columns() <= kernels_.lanes && right_.depth() >= 4 * kernels_.lanes; }

  Tensor pack_all(const Site& site) const {
    const std::int64_t columns = destination_.columns();
    const std::int64_t width = kernels_.panel_columns;
    const Tensor panels(DType::F32, {round_up(columns, kernels_.lanes), right_.depth()});
    parallel_ranges(threads_to_pack(site.threads, panels.element_count()), ceil_div(columns, width),
                    [&](int, std::int64_t begin, std::int64_t end) {
                      right_.pack({site.constants}, 0, begin * width, std::min(end * width, columns) - begin * width,
                                  &panels.elements<float>()[begin * width * right_.depth()]);
                    });
    if (!is_narrow()) return panels;
    const Tensor transposed(DType::F32, {columns, right_.depth()});
    simd().transpose({transposed.elements<float>().data(), right_.depth()},
                     {panels.elements<float>().data(), kernels_.lanes}, right_.depth(), columns);
    return transposed;
  }

  void run_block(const Memory& memory, const Blocks::Block& block, float* scratch) const {
    const std::int64_t depth = right_.depth();
    PanelProduct product{.rows = block.rows, .depth = depth, .columns = block.columns};
    if (patches_ && !bfloats_ && depth / patches_->piece_count() >= (is_narrow() ? kernels_.lanes : kShortestPiece)) {
      auto* pieces = static_cast<const float**>(static_cast<void*>(scratch + panel_floats() + patch_floats()));
      patches_->locate(memory, block.row, block.rows, {pieces, block.rows}, {scratch + panel_floats(), depth});
      product.pieces = {pieces, block.rows};
      product.piece_count = patches_->piece_count();
    } else if (patches_) {
      patches_->copy(memory, block.row, block.rows, {scratch + panel_floats(), depth});
      product.left = {scratch + panel_floats(), depth};
    } else if (left_) {
      product.left = left_->matrix<const float>(memory, block.batch).from(block.row, 0);
      if (is_packed_ && product.left.step == depth) product.next_left = product.left.at(block.rows, 0);
    }
    const Finish finish = destination_.finish(memory, block.batch).from(block.row, block.column);
    if (bfloats_) return bfloats_->multiply(block.column, product, finish, scratch);
    if (!is_packed_) return right_.multiply(memory, block.batch, block.column, product, finish, scratch);
    product.panels = static_cast<const float*>(panels_.data()) + block.column * depth;
    product.reuses_panels = reuses_panels_;
    // Those that follow are another thread's, or nobody's.
    product.next_panels = product.panels;
    product.step = is_narrow() ? depth : 0;
    (is_narrow() ? kernels_.multiply_transposed : kernels_.multiply)(product, finish);
  }

  const MatrixKernels& kernels_ = matrix_kernels();
  std::optional<MatrixView> left_;
  std::optional<Patches> patches_;  ///< Where the input is not a matrix as it lies.
  RightMatrix right_;
  Destination destination_;
  bool is_packed_;
  bool reuses_panels_;
  Blocks blocks_;
  Tensor panels_;
  std::optional<BfloatPanels> bfloats_;
};

}  // namespace

std::unique_ptr<Kernel> make_gemm_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops,
                                         bool keeps_panels) {
  if (problem.conv != nullptr) {
    std::optional<Destination> destination = Destination::of(problem, ops);
    if (!destination) return nullptr;
    const bool reads_pixels = problem.conv->transposed || problem.is_pointwise();
    std::optional<MatrixView> left = reads_pixels ? MatrixView::of(problem.input, true) : std::nullopt;
    if (!left && problem.conv->transposed) return nullptr;
    return std::make_unique<GemmKernel>(site, problem, std::move(left), std::move(*destination), keeps_panels);
  }
  // As many of the batch's axes as can join the rows do so.
  const std::size_t most = problem.output.dims.size() - 2;
  for (std::size_t batch_rank = RightMatrix(problem.weights).is_batched() ? most : 0; batch_rank <= most;
       ++batch_rank) {
    std::optional<MatrixView> left = MatrixView::of(problem.input, false, batch_rank);
    std::optional<Destination> destination = Destination::of(problem, ops, batch_rank);
    if (left && destination) {
      return std::make_unique<GemmKernel>(site, problem, std::move(left), std::move(*destination), keeps_panels);
    }
  }
  return nullptr;
}

}  // namespace smelt::backends::cpu

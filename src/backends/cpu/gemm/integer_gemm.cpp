#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/gemm/block_epilogue.hpp"
#include "backends/cpu/gemm/blocks.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/patches.hpp"
#include "backends/cpu/packed_weights.hpp"
#include "backends/cpu/simd/pair_product.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// What a block may hold of the first factor, in a second-level cache of half a megabyte or more.
constexpr std::int64_t kCachedPairs = 48 * 1024;
// A block's sums are finished in strips of this width, which is a multiple of every panel's.
constexpr std::int64_t kStripColumns = 128;

template <class T>
T* as(void* memory) {
  return static_cast<T*>(memory);
}

/// The first factor, copied into dense rows of pairs: one for each pixel, or for each row of each matrix.
class PairedInput {
 public:
  explicit PairedInput(const AnchorProblem& problem) : view_(problem.input) {
    if (problem.conv != nullptr) {
      for (Dims* sizes : {&view_.dims, &view_.strides})
        std::rotate(sizes->begin() + 1, sizes->begin() + 2, sizes->end());
    }
    if (const auto matrix = MatrixView::of(view_, false)) row_step_ = matrix->row_step;
  }

  std::int64_t rows() const { return element_count(view_.dims) / view_.dims.back(); }
  std::int64_t row_pairs() const { return ceil_div(view_.dims.back(), 2); }

  /// The copy of an image as one of 32-bit channels, in buffer 0.
  View as_image() const {
    Dims dims = view_.dims;
    dims.back() = row_pairs();
    Dims strides = ir::evaluate(ir::dense_strides(ir::to_shape(dims)), {});
    for (Dims* sizes : {&dims, &strides}) std::rotate(sizes->begin() + 1, sizes->end() - 1, sizes->end());
    return {0, DType::F32, 0, std::move(dims), std::move(strides)};
  }

  void copy(const Memory& memory, std::int64_t first, std::int64_t count, Pair* to) const {
    const auto* bytes = view_.data<const std::byte>(memory);
    const std::int64_t length = view_.dims.back();
    const bool is_signed = view_.dtype == DType::I8;
    if (row_step_ == length && length % 2 == 0)
      return kernels_.widen(to, bytes + first * length, count * length, is_signed);
    for (std::int64_t row = first; row < first + count; ++row, to += row_pairs()) {
      const std::int64_t offset = row_step_ ? row * *row_step_ : offset_of(view_, view_.dims.size() - 1, row);
      kernels_.widen(to, bytes + offset, length, is_signed);
    }
  }

 private:
  const PairKernels& kernels_ = pair_kernels();
  View view_;  ///< Its last axis is the one that is summed, and dense.
  std::optional<std::int64_t> row_step_;
};

/// The second factor, whatever its strides, as a source of panels of pairs.
class PairedWeights {
 public:
  PairedWeights(const AnchorProblem& problem, std::size_t batch_rank)
      : view_(problem.weights), batch_rank_(batch_rank) {
    const std::size_t rank = view_.dims.size();
    const std::size_t summed = problem.conv != nullptr ? 1 : rank - 2;
    const std::size_t across = problem.conv != nullptr ? 0 : rank - 1;
    columns_ = view_.dims[across];
    column_step_ = view_.strides[across];
    length_ = view_.dims[summed];
    step_ = view_.strides[summed];
    const std::int64_t taps = problem.conv != nullptr ? element_count({view_.dims.begin() + 2, view_.dims.end()}) : 1;
    for (std::int64_t tap = 0; tap < taps; ++tap) tap_offsets_.push_back(offset_of(view_, rank, tap));
  }

  const View& view() const { return view_; }
  std::int64_t columns() const { return columns_; }
  std::int64_t depth() const { return std::ssize(tap_offsets_) * ceil_div(length_, 2); }

  void pack_panel(const Memory& memory, std::int64_t batch, std::int64_t first, std::int64_t width, Pair* to) const {
    const std::int64_t corner = offset_of(view_, batch_rank_, batch) + first * column_step_;
    const std::int64_t count = std::min(width, columns_ - first);
    if (count < width) std::fill_n(to, width * depth(), 0);
    if (view_.dtype == DType::I8) return pack(view_.data<const std::int8_t>(memory) + corner, count, {to, width});
    pack(view_.data<const std::uint8_t>(memory) + corner, count, {to, width});
  }

 private:
  template <class Byte>
  void pack(const Byte* corner, std::int64_t count, Rows<Pair> to) const {
    for (const std::int64_t tap : tap_offsets_) {
      for (std::int64_t k = 0; k < length_; k += 2, to = to.from(1, 0)) {
        const Byte* from = corner + tap + k * step_;
        for (std::int64_t i = 0; i < count; ++i, from += column_step_) {
          to.data[i] = pair_of(from[0], k + 1 < length_ ? from[step_] : 0);
        }
      }
    }
  }

  View view_;
  std::size_t batch_rank_;
  std::int64_t columns_;
  std::int64_t column_step_;
  std::int64_t length_;
  std::int64_t step_;
  Dims tap_offsets_;
};

class IntegerGemmKernel : public Kernel {
 public:
  IntegerGemmKernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue, std::size_t batch_rank)
      : input_(problem),
        weights_(problem, batch_rank),
        epilogue_(std::move(epilogue)),
        batches_(element_count(
            {problem.output.dims.begin(), problem.output.dims.begin() + static_cast<std::ptrdiff_t>(batch_rank)})),
        rows_(element_count(problem.output.dims) / batches_ / weights_.columns()),
        is_packed_(batches_ == 1 && site.is_constant(problem.weights)),
        blocks_(batches_, rows_, weights_.columns(), weights_.depth(),
                is_packed_ ? std::clamp<std::int64_t>(kCachedPairs / weights_.depth(), 60, 192) : 256, site.threads) {
    if (problem.conv != nullptr && !problem.is_pointwise()) {
      AnchorProblem paired = problem;
      paired.input = input_.as_image();
      patches_.emplace(paired);
    }
    for (std::int64_t i = 0; i < blocks_.count(); ++i) {
      for_each_strip(blocks_[i], [&](const Blocks::Block& strip) { epilogue_.prepare(strip, sum_step(strip)); });
    }
    if (!is_packed_) return;
    const char* format = problem.conv != nullptr ? "filter pairs" : "matrix pairs";
    panels_ = site.packed_weights.get(weights_.view(), format, [&] { return pack_all(site); });
  }

  void run(const Memory& memory) const override {
    // Windows overlap, so an image is widened once, beforehand.
    if (patches_) {
      parallel_ranges(blocks_.threads(), input_.rows(), [&](int, std::int64_t begin, std::int64_t end) {
        input_.copy(memory, begin, end - begin, as<Pair>(memory.scratch) + begin * input_.row_pairs());
      });
    }
    parallel_ranges(blocks_.threads(), blocks_.count(), [&](int thread, std::int64_t begin, std::int64_t end) {
      std::byte* scratch = memory.scratch + image_bytes() + thread * thread_bytes();
      for (std::int64_t i = begin; i < end; ++i) run_block(memory, blocks_[i], scratch);
    });
  }

  std::size_t scratch_bytes() const override { return image_bytes() + blocks_.threads() * thread_bytes(); }
  std::string tactic() const override { return patches_ ? "integer panels on patches" : "integer panels"; }

 private:
  static std::int64_t bytes_of(std::int64_t lanes) { return round_up(lanes * std::int64_t{sizeof(Pair)}, 64); }
  std::int64_t image_bytes() const { return patches_ ? bytes_of(input_.rows() * input_.row_pairs()) : 0; }
  std::int64_t left_bytes() const { return bytes_of(blocks_.most_rows() * weights_.depth()); }
  std::int64_t sum_bytes() const { return bytes_of(blocks_.most_rows() * kStripColumns); }
  std::int64_t panel_bytes() const { return is_packed_ ? 0 : bytes_of(kernels_.panel_columns * weights_.depth()); }
  std::int64_t thread_bytes() const {
    return left_bytes() + sum_bytes() + panel_bytes() + static_cast<std::int64_t>(epilogue_.scratch_bytes());
  }
  std::int64_t sum_step(const Blocks::Block& strip) const { return round_up(strip.columns, kernels_.panel_columns); }

  template <class Visit>
  static void for_each_strip(const Blocks::Block& block, Visit visit) {
    for (std::int64_t column = 0; column < block.columns; column += kStripColumns) {
      visit(
          {block.batch, block.row, block.rows, block.column + column, std::min(kStripColumns, block.columns - column)});
    }
  }

  Tensor pack_all(const Site& site) const {
    const std::int64_t width = kernels_.panel_columns;
    const std::int64_t count = ceil_div(weights_.columns(), width);
    const Tensor panels(DType::I32, {count * width, weights_.depth()});
    parallel_ranges(threads_to_pack(site.threads, panels.element_count()), count,
                    [&](int, std::int64_t begin, std::int64_t end) {
                      for (std::int64_t column = begin * width; column < end * width; column += width) {
                        weights_.pack_panel({site.constants}, 0, column, width,
                                            as<Pair>(panels.data()) + column * weights_.depth());
                      }
                    });
    return panels;
  }

  void run_block(const Memory& memory, const Blocks::Block& block, std::byte* scratch) const {
    const std::int64_t depth = weights_.depth();
    if (patches_) {
      patches_->copy({{&memory.scratch, 1}}, block.row, block.rows, {as<float>(scratch), depth});
    } else {
      input_.copy(memory, block.batch * rows_ + block.row, block.rows, as<Pair>(scratch));
    }
    std::byte* const own_panel = scratch + left_bytes() + sum_bytes();
    for_each_strip(block, [&](const Blocks::Block& strip) {
      const Rows<std::int32_t> sums{as<std::int32_t>(scratch + left_bytes()), sum_step(strip)};
      for (std::int64_t i = 0; i < strip.columns; i += kernels_.panel_columns) {
        Pair* panel = is_packed_ ? as<Pair>(panels_.data()) + (strip.column + i) * depth : as<Pair>(own_panel);
        if (!is_packed_) weights_.pack_panel(memory, block.batch, strip.column + i, kernels_.panel_columns, panel);
        kernels_.multiply(sums.from(0, i), {as<Pair>(scratch), depth}, panel, block.rows, depth);
      }
      epilogue_.run({memory.buffers, own_panel + panel_bytes()}, strip, sums);
    });
  }

  const PairKernels& kernels_ = pair_kernels();
  PairedInput input_;
  PairedWeights weights_;
  std::optional<Patches> patches_;
  BlockEpilogue epilogue_;
  std::int64_t batches_;
  std::int64_t rows_;
  bool is_packed_;
  Blocks blocks_;
  Tensor panels_;
};

}  // namespace

std::unique_ptr<Kernel> make_integer_gemm_kernel(const Site& site, const AnchorProblem& problem,
                                                 const ir::Node* anchor) {
  const bool is_image = problem.conv != nullptr;
  const std::size_t batch_rank = is_image ? 0 : problem.weights.dims.size() - 2;
  std::optional<BlockEpilogue> epilogue = anchor != nullptr
                                              ? BlockEpilogue::of(site, *anchor, batch_rank)
                                              : BlockEpilogue::storing(problem.output, is_image, batch_rank);
  if (!epilogue) return nullptr;
  return std::make_unique<IntegerGemmKernel>(site, problem, std::move(*epilogue), batch_rank);
}

}  // namespace smelt::backends::cpu

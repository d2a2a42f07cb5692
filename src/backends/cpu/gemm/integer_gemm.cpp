#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/conv/byte_windows.hpp"
#include "backends/cpu/gemm/block_epilogue.hpp"
#include "backends/cpu/gemm/blocks.hpp"
#include "backends/cpu/gemm/byte_panels.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/patches.hpp"
#include "backends/cpu/gemm/planar_bytes.hpp"
#include "backends/cpu/threads.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cpu {
namespace {

// What a block may hold of the first factor, in a second-level cache of half a megabyte or more.
constexpr std::int64_t kCachedLanes = 48 * 1024;
// A block's sums are finished in strips of this width, which is a multiple of every panel's.
constexpr std::int64_t kStripColumns = 128;

template <class T>
T* as(void* memory) {
  return static_cast<T*>(memory);
}

/// The first factor, copied into dense rows of lanes: one for each pixel, or for each row of each matrix.
class LeftLanes {
 public:
  LeftLanes(const AnchorProblem& problem, std::int64_t terms) : view_(problem.input), terms_(terms) {
    if (problem.conv != nullptr) {
      for (Dims* sizes : {&view_.dims, &view_.strides})
        std::rotate(sizes->begin() + 1, sizes->begin() + 2, sizes->end());
    }
    if (const auto matrix = MatrixView::of(view_, false)) row_step_ = matrix->row_step;
  }

  std::int64_t rows() const { return element_count(view_.dims) / view_.dims.back(); }
  std::int64_t row_lanes() const { return ceil_div(view_.dims.back(), terms_); }

  /// The copy of an image as one of 32-bit channels, in buffer 0.
  View as_image() const {
    Dims dims = view_.dims;
    dims.back() = row_lanes();
    Dims strides = ir::evaluate(ir::dense_strides(ir::to_shape(dims)), {});
    for (Dims* sizes : {&dims, &strides}) std::rotate(sizes->begin() + 1, sizes->end() - 1, sizes->end());
    return {0, DType::F32, 0, std::move(dims), std::move(strides)};
  }

  void copy(const Memory& memory, std::int64_t first, std::int64_t count, Rows<Lane> to) const {
    const auto* bytes = view_.data<const std::byte>(memory);
    const std::int64_t length = view_.dims.back();
    if (row_step_ == length && length == to.step * terms_)
      return copy_run(to.data, bytes + first * length, count * length);
    if (row_step_ && length < 4) return copy_pixels(bytes + first * *row_step_, *row_step_, count, to);
    for (std::int64_t row = first; row < first + count; ++row) {
      const std::int64_t offset = row_step_ ? row * *row_step_ : offset_of(view_, view_.dims.size() - 1, row);
      copy_run(to.at(row - first, 0), bytes + offset, length);
    }
  }

 private:
  // The rest of the last lane may hold anything, as it meets weights of 0.
  void copy_run(Lane* to, const std::byte* from, std::int64_t count) const {
    if (terms_ == 2) return kernels_.widen(to, from, count, view_.dtype == DType::I8);
    std::memcpy(to, from, count);
  }

  // An image's few channels do not repay a call each.
  void copy_pixels(const std::byte* from, std::int64_t step, std::int64_t count, Rows<Lane> to) const {
    const std::uint32_t sign = view_.dtype == DType::I8 && terms_ == 2 ? 128 : 0;
    const std::int64_t last = view_.dims.back() - 1;
    const std::int64_t second = std::min<std::int64_t>(1, last);
    const bool has_pairs = terms_ == 2;
    for (std::int64_t row = 0; row < count; ++row, from += step) {
      const auto term = [&](std::int64_t i) {
        return ((std::to_integer<std::uint32_t>(from[i]) ^ sign) - sign) & UINT16_MAX;
      };
      *to.at(row, 0) = static_cast<Lane>(has_pairs ? term(0) | term(second) << 16U
                                                   : term(0) | term(second) << 8U | term(last) << 16U);
      if (has_pairs && last == 2) *to.at(row, 1) = static_cast<Lane>(term(2));
    }
  }

  const ByteKernels& kernels_ = byte_kernels();
  View view_;  ///< Its last axis is the one that is summed, and dense.
  std::int64_t terms_;
  std::optional<std::int64_t> row_step_;
};

class IntegerGemmKernel : public Kernel {
 public:
  IntegerGemmKernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue, std::size_t batch_rank)
      : weights_(site, problem, problem.conv != nullptr ? 0 : batch_rank),
        input_(problem, weights_.kernel().terms),
        epilogue_(std::move(epilogue)),
        batches_(element_count(
            {problem.output.dims.begin(), problem.output.dims.begin() + static_cast<std::ptrdiff_t>(batch_rank)})),
        rows_(element_count(problem.output.dims) / batches_ / weights_.columns()),
        left_step_(round_up(weights_.depth(), weights_.kernel().grain)),
        blocks_(batches_, rows_, weights_.columns(), weights_.depth(),
                weights_.is_packed() ? std::clamp<std::int64_t>(kCachedLanes / weights_.depth(), 60, 192) : 256,
                site.threads) {
    if (problem.conv != nullptr && !problem.is_pointwise()) {
      AnchorProblem of_lanes = problem;
      of_lanes.input = input_.as_image();
      patches_.emplace(of_lanes);
    }
    for (std::int64_t i = 0; i < blocks_.count(); ++i) {
      for_each_strip(blocks_[i], [&](const Blocks::Block& strip) { epilogue_.prepare(site, strip, sum_step(strip)); });
    }
  }

  void run(const Memory& memory) const override {
    // Windows overlap, so an image is copied into lanes once, beforehand.
    if (patches_) {
      parallel_ranges(blocks_.threads(), input_.rows(), [&](int, std::int64_t begin, std::int64_t end) {
        input_.copy(memory, begin, end - begin,
                    {as<Lane>(memory.scratch) + begin * input_.row_lanes(), input_.row_lanes()});
      });
    }
    const Memory whole{memory.buffers, memory.scratch, memory.scratch + image_bytes()};
    std::byte* const shares = whole.staged + epilogue_.staged_bytes();
    epilogue_.start({whole.buffers, shares, whole.staged});
    parallel_ranges(blocks_.threads(), blocks_.count(), [&](int thread, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) run_block(whole, blocks_[i], shares + thread * thread_bytes());
    });
  }

  std::size_t scratch_bytes() const override {
    return image_bytes() + epilogue_.staged_bytes() + blocks_.threads() * thread_bytes();
  }
  std::string tactic() const override {
    return fmt::format("integer panels{} by {}", patches_ ? " on patches" : "", weights_.kernel().name);
  }

 private:
  static std::int64_t bytes_of(std::int64_t lanes) { return round_up(lanes * std::int64_t{sizeof(Lane)}, 64); }
  std::int64_t image_bytes() const { return patches_ ? bytes_of(input_.rows() * input_.row_lanes()) : 0; }
  std::int64_t most_rows() const { return round_up(blocks_.most_rows(), weights_.kernel().grain); }
  std::int64_t left_bytes() const { return bytes_of(most_rows() * left_step_); }
  std::int64_t sum_bytes() const { return bytes_of(most_rows() * kStripColumns); }
  std::int64_t thread_bytes() const {
    return left_bytes() + sum_bytes() + weights_.scratch_bytes() + epilogue_.scratch_bytes();
  }
  std::int64_t sum_step(const Blocks::Block& strip) const { return round_up(strip.columns, kernels_.panel_columns); }

  template <class Visit>
  static void for_each_strip(const Blocks::Block& block, Visit visit) {
    for (std::int64_t column = 0; column < block.columns; column += kStripColumns) {
      visit(
          {block.batch, block.row, block.rows, block.column + column, std::min(kStripColumns, block.columns - column)});
    }
  }

  void run_block(const Memory& memory, const Blocks::Block& block, std::byte* scratch) const {
    if (patches_) {
      patches_->copy({{&memory.scratch, 1}}, block.batch * rows_ + block.row, block.rows,
                     {as<float>(scratch), left_step_});
    } else {
      input_.copy(memory, block.batch * rows_ + block.row, block.rows, {as<Lane>(scratch), left_step_});
    }
    if (weights_.flips_input()) kernels_.flip(as<Lane>(scratch), block.rows * left_step_);
    std::byte* const own_panel = scratch + left_bytes() + sum_bytes();
    for_each_strip(block, [&](const Blocks::Block& strip) {
      const Rows<std::int32_t> sums{as<std::int32_t>(scratch + left_bytes()), sum_step(strip)};
      const std::int64_t width = kernels_.panel_columns;
      std::int64_t i = 0;
      for (; block.rows == 1 && weights_.is_packed() && i + kStreamedPanels * width <= strip.columns;
           i += kStreamedPanels * width) {
        std::array<BytePanel, kStreamedPanels> panels{};
        for (std::int64_t p = 0; p < kStreamedPanels; ++p)
          panels[p] = weights_.at(memory, 0, strip.column + i + p * width, nullptr);
        weights_.kernel().multiply_row(sums.at(0, i), as<Lane>(scratch), panels);
      }
      for (; i < strip.columns; i += width) {
        weights_.kernel().multiply(sums.from(0, i), {as<Lane>(scratch), left_step_},
                                   weights_.at(memory, block.batch, strip.column + i, own_panel), block.rows);
      }
      epilogue_.run({memory.buffers, own_panel + weights_.scratch_bytes(), memory.staged}, strip, sums);
    });
  }

  const ByteKernels& kernels_ = byte_kernels();
  BytePanels weights_;
  LeftLanes input_;
  std::optional<Patches> patches_;
  BlockEpilogue epilogue_;
  std::int64_t batches_;
  std::int64_t rows_;
  std::int64_t left_step_;
  Blocks blocks_;
};

}  // namespace

std::unique_ptr<Kernel> make_integer_gemm_kernel(const Site& site, const AnchorProblem& problem, const ir::Node& anchor,
                                                 bool applies_epilogue) {
  const bool is_image = problem.conv != nullptr;
  const bool is_planar = lies_planar(problem);
  const auto epilogue_after = [&](std::size_t batch_rank) {
    return applies_epilogue ? BlockEpilogue::of(site, anchor, batch_rank, is_planar)
                            : BlockEpilogue::storing(anchor, problem.output, batch_rank, is_planar);
  };
  const std::size_t innermost = is_image && !is_planar ? 1 : problem.input.dims.size() - 1;
  ensure(problem.input.dims[innermost] == 1 || problem.input.strides[innermost] == 1,
         "bytes lie as their kernel asked");
  if (is_planar || has_byte_windows(site.schedule.graph, anchor)) {
    std::optional<BlockEpilogue> epilogue = epilogue_after(1);
    return epilogue ? (is_planar ? make_planar_kernel : make_byte_window_kernel)(site, problem, std::move(*epilogue))
                    : nullptr;
  }
  std::size_t batch_rank = is_image ? 0 : problem.weights.dims.size() - 2;
  std::optional<BlockEpilogue> epilogue = epilogue_after(batch_rank);
  // Planar images are matrices only one by one.
  if (!epilogue && is_image) epilogue = epilogue_after(++batch_rank);
  if (!epilogue) return nullptr;
  return std::make_unique<IntegerGemmKernel>(site, problem, std::move(*epilogue), batch_rank);
}

}  // namespace smelt::backends::cpu

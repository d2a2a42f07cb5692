#include "backends/cpu/conv/byte_windows.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/packed_weights.hpp"
#include "backends/cpu/simd/byte_product.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/threads.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cpu {
namespace {

// A block's sums stay in the first-level cache.
constexpr std::int64_t kBlockSums = 4096;
constexpr std::int64_t kMostAxes = 3;
// A tap, which shares nothing with other channels, takes as long as this many multiplications in a matrix product.
constexpr double kCostOfTap = 8;

using Position = std::array<std::int64_t, kMostAxes>;

class ByteWindowKernel : public Kernel {
 public:
  ByteWindowKernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue)
      : input_(problem.input),
        conv_(*problem.conv),
        pads_(problem.pads),
        sizes_(problem.output.dims.begin() + 2, problem.output.dims.end()),
        epilogue_(std::move(epilogue)),
        channels_(input_.dims[1]),
        pixels_(element_count(sizes_)),
        block_pixels_(std::clamp<std::int64_t>(kBlockSums / channels_, 1, pixels_)),
        blocks_(ceil_div(pixels_, block_pixels_)),
        zeros_(channels_) {
    const Dims filter(problem.weights.dims.begin() + 2, problem.weights.dims.end());
    Dims tap(filter.size());
    for (std::int64_t i = 0; i < element_count(filter); ++i, reference::next_index(tap, filter)) {
      Tap& placed = taps_.emplace_back();
      for (std::size_t axis = 0; axis < tap.size(); ++axis) {
        placed.distances[axis] = tap[axis] * conv_.dilations[axis];
        placed.offset += placed.distances[axis] * input_.strides[axis + 2];
      }
    }
    weights_ = site.packed_weights.get(problem.weights, "byte windows", [&] { return pack(site, problem.weights); });
    threads_ = threads_for(site.threads,
                           kCostOfTap * static_cast<double>(element_count(problem.output.dims) * std::ssize(taps_)));
    for (const std::int64_t index : {std::int64_t{0}, blocks_ - 1}) epilogue_.prepare(site, block_of(index), channels_);
  }

  void run(const Memory& memory) const override {
    std::byte* const shares = memory.scratch + epilogue_.staged_bytes();
    epilogue_.start({memory.buffers, shares, memory.scratch});
    parallel_ranges(threads_, input_.dims[0] * blocks_, [&](int thread, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        run_block({memory.buffers, shares + thread * thread_bytes(), memory.scratch}, block_of(i));
    });
  }

  std::size_t scratch_bytes() const override { return epilogue_.staged_bytes() + threads_ * thread_bytes(); }
  std::string tactic() const override { return "integer windows"; }

 private:
  struct Tap {
    Position distances{};  ///< From the window's corner.
    std::int64_t offset = 0;
  };

  Tensor pack(const Site& site, const View& weights) const {
    const Tensor packed(DType::I32, {std::ssize(taps_), channels_});
    const auto* from = weights.data<const std::int8_t>({site.constants});
    Lane* to = packed.elements<Lane>().data();
    for (std::int64_t tap = 0; tap < std::ssize(taps_); ++tap) {
      for (std::int64_t channel = 0; channel < channels_; ++channel) {
        const std::int64_t offset = offset_of(weights, weights.dims.size(), channel * std::ssize(taps_) + tap);
        *to++ = static_cast<std::uint16_t>(from[offset]);
      }
    }
    return packed;
  }

  Blocks::Block block_of(std::int64_t index) const {
    const std::int64_t first = index % blocks_ * block_pixels_;
    return {index / blocks_, first, std::min(block_pixels_, pixels_ - first), 0, channels_};
  }

  std::int64_t sum_bytes() const { return round_up(block_pixels_ * channels_ * 4, 64); }
  std::int64_t pointer_bytes() const { return round_up(block_pixels_ * std::ssize(taps_) * 8, 64); }
  std::int64_t thread_bytes() const { return sum_bytes() + pointer_bytes() + epilogue_.scratch_bytes(); }

  void locate(const std::uint8_t* image, const Position& pixel, const void** to) const {
    Position corner{};
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
      corner[axis] = pixel[axis] * conv_.strides[axis] - pads_[axis];
      offset += corner[axis] * input_.strides[axis + 2];
    }
    const auto is_inside = [&](const Tap& tap) {
      for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
        const std::int64_t place = corner[axis] + tap.distances[axis];
        if (place < 0 || place >= input_.dims[axis + 2]) return false;
      }
      return true;
    };
    const bool is_whole = is_inside(taps_.front()) && is_inside(taps_.back());
    for (const Tap& tap : taps_) *to++ = is_whole || is_inside(tap) ? image + (offset + tap.offset) : zeros_.data();
  }

  void run_block(const Memory& memory, const Blocks::Block& block) const {
    const Rows<std::int32_t> sums{static_cast<std::int32_t*>(static_cast<void*>(memory.scratch)), channels_};
    const Rows<const void*> windows{static_cast<const void**>(static_cast<void*>(memory.scratch + sum_bytes())),
                                    std::ssize(taps_)};
    const auto* image = input_.data<const std::uint8_t>(memory) + block.batch * input_.strides[0];
    Position pixel{};
    std::int64_t rest = block.row;
    for (std::size_t axis = sizes_.size(); axis-- > 0; rest /= sizes_[axis]) pixel[axis] = rest % sizes_[axis];
    for (std::int64_t row = 0; row < block.rows; ++row) {
      locate(image, pixel, windows.at(row, 0));
      for (std::size_t axis = sizes_.size(); axis-- > 0 && ++pixel[axis] == sizes_[axis];) pixel[axis] = 0;
    }
    kernels_.multiply_windows(sums, windows, {weights_.elements<Lane>().data(), channels_}, block.rows,
                              input_.dtype == DType::I8);
    epilogue_.run({memory.buffers, memory.scratch + sum_bytes() + pointer_bytes(), memory.staged}, block, sums);
  }

  const ByteKernels& kernels_ = byte_kernels();
  View input_;
  const ir::Conv& conv_;
  Dims pads_;
  Dims sizes_;  ///< Of the output's image.
  BlockEpilogue epilogue_;
  std::int64_t channels_;
  std::int64_t pixels_;
  std::int64_t block_pixels_;
  std::int64_t blocks_;  ///< In each image.
  std::vector<std::uint8_t> zeros_;
  std::vector<Tap> taps_;
  Tensor weights_;
  int threads_ = 1;
};

}  // namespace

bool has_byte_windows(const ir::Graph& graph, const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  return conv != nullptr && !conv->transposed && conv->groups >= kVectorLanes &&
         std::ssize(conv->strides) <= kMostAxes && graph.constant(node.inputs[1]) != nullptr &&
         graph.shape(node.inputs[0])[1] == conv->groups && graph.shape(node.outputs[0])[1] == conv->groups;
}

std::unique_ptr<Kernel> make_byte_window_kernel(const Site& site, const AnchorProblem& problem,
                                                BlockEpilogue epilogue) {
  return std::make_unique<ByteWindowKernel>(site, problem, std::move(epilogue));
}

}  // namespace smelt::backends::cpu

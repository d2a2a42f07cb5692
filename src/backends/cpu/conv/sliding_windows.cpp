#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/conv/window_filters.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/simd/window.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

constexpr std::int64_t kMostLines = 7;
constexpr std::int64_t kFewestOutputs = 5;
// The sums of a run of pixels and a strip of channels are finished together, from the first-level cache.
constexpr std::int64_t kRunPixels = 32;
constexpr std::int64_t kRunInputs = 2 * kRunPixels + 5;
constexpr std::int64_t kStripChannels = 64;  // A strip has at least so many, if there are, and under twice as many.
// Up to so many pixels, a strip goes over the whole image before the next, and its weights stay in the cache.
constexpr std::int64_t kSmallImage = 1024;

struct Axis {
  std::int64_t inputs = 1;
  std::int64_t input_step = 0;
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t pad = 0;
};

Axis axis_of(const AnchorProblem& problem, std::size_t i) {
  return {problem.input.dims[i + 2],   problem.input.strides[i + 2], problem.output.dims[i + 2],
          problem.weights.dims[i + 2], problem.conv->strides[i],     problem.pads[i]};
}

class SlidingWindows : public Kernel {
 public:
  SlidingWindows(const Site& site, const AnchorProblem& problem, Destination destination, SlidingKernel kernel,
                 Tensor weights)
      : input_(problem.input),
        destination_(std::move(destination)),
        kernel_(kernel),
        weights_(std::move(weights)),
        down_(problem.pads.size() == 2 ? axis_of(problem, 0) : Axis{}),
        across_(axis_of(problem, problem.pads.size() - 1)),
        channels_(input_.dims[1]),
        strips_(std::max<std::int64_t>(channels_ / kStripChannels, 1)),
        sweeps_(down_.outputs * across_.outputs <= kSmallImage ? strips_ : 1),
        run_pixels_(kRunPixels / kernel.pixels * kernel.pixels),
        runs_(ceil_div(across_.outputs, run_pixels_)),
        zeros_(channels_),
        threads_(WindowFilters(problem).threads(site, problem.output)) {}

  void run(const Memory& memory) const override {
    const Finish finish = destination_.finish(memory);
    const std::int64_t lines = input_.dims[0] * down_.outputs;
    parallel_ranges(threads_, sweeps_ * lines * runs_, [&](int, std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        compute(memory, i / runs_ / lines, i / runs_ % lines, i % runs_ * run_pixels_, finish);
      }
    });
  }

  std::string tactic() const override { return "sliding windows"; }

 private:
  std::int64_t strip_start(std::int64_t strip) const {
    return strip == strips_ ? channels_ : channels_ / kVectorLanes * strip / strips_ * kVectorLanes;
  }

  void list_pixels(const float* line, std::int64_t x, std::int64_t outputs, const float** to) const {
    const std::int64_t first = x * across_.stride - across_.pad;
    const std::int64_t count = (round_up(outputs, kernel_.pixels) - 1) * across_.stride + across_.taps;
    const std::int64_t begin = std::clamp<std::int64_t>(-first, 0, count);
    const std::int64_t end = std::clamp(across_.inputs - first, begin, count);
    const std::int64_t step = across_.input_step;
    std::fill(to, to + begin, zeros_.data());
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) to[i] = line + (first + i) * step;
    std::fill(to + end, to + count, zeros_.data());
  }

  void compute(const Memory& memory, std::int64_t sweep, std::int64_t line, std::int64_t x,
               const Finish& finish) const {
    const float* image = input_.data<float>(memory) + line / down_.outputs * input_.strides[0];
    const std::int64_t outputs = std::min(run_pixels_, across_.outputs - x);
    // The filter's rows that meet only padding are left out.
    const std::int64_t top = line % down_.outputs * down_.stride - down_.pad;
    const std::int64_t first_row = std::clamp<std::int64_t>(-top, 0, down_.taps);
    const std::int64_t rows = std::clamp(down_.inputs - top, first_row, down_.taps) - first_row;
    std::array<const float*, kMostLines * kRunInputs> pixels;  // NOLINT(*-member-init): written before it is read
    for (std::int64_t row = 0; row < rows; ++row) {
      list_pixels(image + (top + first_row + row) * down_.input_step, x, outputs, &pixels[row * kRunInputs]);
    }
    const Rows<const float> weights{static_cast<const float*>(weights_.data()), round_up(channels_, matrix_.lanes)};
    alignas(64) std::array<float, kRunPixels * 2 * kStripChannels> sums;  // NOLINT(*-member-init): likewise
    for (std::int64_t strip = strips_ * sweep / sweeps_; strip < strips_ * (sweep + 1) / sweeps_; ++strip) {
      const std::int64_t first = strip_start(strip);
      const std::int64_t channels = strip_start(strip + 1) - first;
      const std::int64_t step = round_up(channels, kVectorLanes);
      for (std::int64_t i = 0; i < outputs; i += kernel_.pixels) {
        kernel_.slide({&sums[i * step], step}, {{&pixels[i * across_.stride], kRunInputs},
                                                weights.from(first_row * across_.taps, 0),
                                                rows,
                                                first,
                                                channels});
      }
      matrix_.finish({sums.data(), step}, outputs, channels, finish.from(line * across_.outputs + x, first));
    }
  }

  const MatrixKernels& matrix_ = matrix_kernels();
  View input_;
  Destination destination_;
  SlidingKernel kernel_;
  Tensor weights_;
  Axis down_;
  Axis across_;
  std::int64_t channels_;
  std::int64_t strips_;
  std::int64_t sweeps_;  ///< Over the whole image, each with some of the strips.
  std::int64_t run_pixels_;
  std::int64_t runs_;  ///< In a line.
  std::vector<float> zeros_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_sliding_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  const ir::Conv& conv = *problem.conv;
  const Dims& taps = problem.weights.dims;
  const bool is_depthwise = problem.input.dims[1] == conv.groups && problem.output.dims[1] == conv.groups;
  if (!is_depthwise || conv.transposed || conv.groups < matrix_kernels().lanes || conv.groups == 1 ||
      problem.pads.size() > 2 || conv.dilations != Dims(problem.pads.size(), 1) || taps[2] > kMostLines ||
      problem.output.dims.back() < kFewestOutputs || !site.is_constant(problem.weights)) {
    return nullptr;
  }
  const SlidingKernel kernel = window_kernels().sliding(taps.back(), conv.strides.back(), problem.output.dims.back());
  std::optional<Destination> destination = kernel.slide != nullptr ? Destination::of(problem, ops) : std::nullopt;
  if (!destination) return nullptr;
  const WindowFilters filters(problem);
  Tensor weights = filters.packed(site);
  // Other weights make a NaN of the padding.
  if (!filters.are_finite(weights.elements<float>().data())) return nullptr;
  return std::make_unique<SlidingWindows>(site, problem, std::move(*destination), kernel, std::move(weights));
}

}  // namespace smelt::backends::cpu

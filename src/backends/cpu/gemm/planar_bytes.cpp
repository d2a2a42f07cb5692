// A band of the image is copied into planes of lanes, one for each phase of the strides. There each tap of the filter
// is a fixed distance from its result, so the band is one long row, in which the few places between its lines go to
// waste.
#include "backends/cpu/gemm/planar_bytes.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/cpu/gemm/byte_panels.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

constexpr std::int64_t kMostBandPixels = 512;
constexpr std::int64_t kFewestBandPixels = 128;
constexpr std::int64_t kFewestPixels = 256;
// Finishing a sum takes as long as this many multiplications.
constexpr std::int64_t kCostOfEpilogue = 16;

struct Axis {
  std::int64_t input_size = 1;
  std::int64_t output_size = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;

  /// How far the last tap lies from the first, in its phase's plane.
  std::int64_t reach() const { return (taps - 1) * dilation / stride; }
};

// An odd number of cache lines apart, planes fall in different sets.
std::int64_t plane_step_for(std::int64_t lanes) { return round_up(lanes + kPlaneGrain, 32) + 16; }

class PlanarKernel : public Kernel {
 public:
  PlanarKernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue)
      : input_(problem.input),
        weights_(site, problem, 0),
        epilogue_(std::move(epilogue)),
        groups_(problem.conv->groups),
        group_lanes_(ceil_div(problem.weights.dims[1], weights_.kernel().terms)),
        threads_(threads_for(site.threads, static_cast<double>(element_count(problem.output.dims) *
                                                               (weights_.depth() + kCostOfEpilogue)))) {
    describe_axes(problem);
    cut_into_bands();
    place_taps();
    for (const std::int64_t index : {std::int64_t{0}, pieces_ - 1, bands_ - 1}) {
      for (std::int64_t group = 0; group < groups_; ++group)
        for_each_block(band_of(index), 0, group, [&](const auto& block) { epilogue_.prepare(site, block, sum_step_); });
    }
  }

  void run(const Memory& memory) const override {
    std::byte* const shares = memory.scratch + epilogue_.staged_bytes();
    epilogue_.start({memory.buffers, shares, memory.scratch});
    parallel_ranges(threads_, input_.dims[0] * bands_ * groups_, [&](int thread, std::int64_t begin, std::int64_t end) {
      const Memory own{memory.buffers, shares + thread * thread_bytes(), memory.scratch};
      for (std::int64_t i = begin; i < end; ++i)
        run_band(own, band_of(i % bands_), i / bands_ / groups_, i / bands_ % groups_);
    });
  }

  std::size_t scratch_bytes() const override { return epilogue_.staged_bytes() + threads_ * thread_bytes(); }
  std::string tactic() const override { return std::string("integer planes by ") + weights_.kernel().name; }

 private:
  /// Whole lines of the result, or a piece of one.
  struct Band {
    std::int64_t top;
    std::int64_t height;
    std::int64_t left;
    std::int64_t width;
  };

  void describe_axes(const AnchorProblem& problem) {
    if (problem.is_pointwise()) {
      x_.input_size = x_.output_size = element_count({input_.dims.begin() + 2, input_.dims.end()});
      return;
    }
    const auto axis = [&](std::size_t i) {
      return Axis{input_.dims[i + 2],       problem.output.dims[i + 2], problem.weights.dims[i + 2],
                  problem.conv->strides[i], problem.conv->dilations[i], problem.pads[i]};
    };
    x_ = axis(problem.pads.size() - 1);
    if (problem.pads.size() == 2) y_ = axis(0);
  }

  void cut_into_bands() {
    const std::int64_t share = ceil_div(y_.output_size * x_.output_size, ceil_div(threads_, input_.dims[0] * groups_));
    // A depthwise convolution has one plane and one row of sums, so the cache holds a larger band.
    const bool is_depthwise = weights_.columns() == groups_ && group_lanes_ == 1;
    const std::int64_t pixels = std::clamp(share, kFewestBandPixels, kMostBandPixels * (is_depthwise ? 4 : 1));
    const bool has_whole_lines = x_.output_size <= pixels;
    width_ = has_whole_lines ? x_.output_size : round_up(pixels, kPlaneGrain);
    height_ = has_whole_lines ? ceil_div(y_.output_size, ceil_div(y_.output_size, pixels / width_)) : 1;
    pieces_ = ceil_div(x_.output_size, width_);
    bands_ = pieces_ * ceil_div(y_.output_size, height_);
    pitch_ = width_ + x_.reach();
    plane_step_ = plane_step_for((height_ + y_.reach()) * pitch_);
    sum_step_ = plane_step_for(height_ * pitch_);
  }

  void place_taps() {
    for (std::int64_t tap = 0; tap < y_.taps * x_.taps; ++tap) {
      const std::int64_t down = tap / x_.taps * y_.dilation;
      const std::int64_t across = tap % x_.taps * x_.dilation;
      const std::pair phase(down % y_.stride, across % x_.stride);
      const std::int64_t number = std::ranges::find(phases_, phase) - phases_.begin();
      if (number == std::ssize(phases_)) phases_.push_back(phase);
      for (std::int64_t lane = 0; lane < group_lanes_; ++lane) {
        offsets_.push_back((number * group_lanes_ + lane) * plane_step_ + down / y_.stride * pitch_ +
                           across / x_.stride);
      }
    }
  }

  Band band_of(std::int64_t index) const {
    const std::int64_t top = index / pieces_ * height_;
    const std::int64_t left = index % pieces_ * width_;
    return {top, std::min(height_, y_.output_size - top), left, std::min(width_, x_.output_size - left)};
  }

  // A block has the columns that its group has in one panel.
  template <class Visit>
  void for_each_block(const Band& band, std::int64_t image, std::int64_t group, Visit visit) const {
    const std::int64_t end = weights_.columns() / groups_ * (group + 1);
    for (std::int64_t column = weights_.columns() / groups_ * group; column < end;) {
      const std::int64_t next = std::min(end, round_up(column + 1, kernels_.panel_columns));
      visit(
          Blocks::Block{image, band.top * x_.output_size + band.left, band.height * band.width, column, next - column});
      column = next;
    }
  }

  std::int64_t plane_lanes() const { return std::ssize(phases_) * group_lanes_ * plane_step_; }
  std::int64_t sum_lanes() const { return round_up(kernels_.panel_columns, kPlaneColumns) * sum_step_; }
  std::int64_t lane_bytes() const {
    return round_up(plane_lanes() + 2 * sum_lanes() + spare_lanes_for(weights_.depth()), 16) * 4;
  }
  std::int64_t thread_bytes() const { return lane_bytes() + weights_.scratch_bytes() + epilogue_.scratch_bytes(); }

  // `planes` are the channels of one lane. The padding is the element 0.
  void copy_plane(Lane* to, BytePlanes planes, const Band& band, std::pair<std::int64_t, std::int64_t> phase) const {
    const std::int64_t lines = band.height + y_.reach();
    const std::int64_t top = band.top * y_.stride + phase.first - y_.pad;
    const std::int64_t left = band.left * x_.stride + phase.second - x_.pad;
    const auto places_before = [&](std::int64_t limit) {
      return std::min(pitch_, ceil_div(std::max<std::int64_t>(limit - left, 0), x_.stride));
    };
    const std::int64_t first = places_before(0);
    const std::int64_t count = places_before(x_.input_size) - first;
    const bool is_inside = count == pitch_ && top >= 0 && top + (lines - 1) * y_.stride < y_.input_size;
    const bool is_one_run = is_inside && y_.stride * x_.input_size == pitch_ * x_.stride;
    for (std::int64_t line = 0; line < (is_one_run ? 1 : lines); ++line, to += pitch_) {
      const std::int64_t y = top + line * y_.stride;
      const std::int64_t end = y < 0 || y >= y_.input_size ? first : first + count;
      planes.start = y * x_.input_size + left + first * x_.stride;
      if (end > first) kernels_.join_planes(to + first, planes, is_one_run ? lines * pitch_ : count);
      std::fill(to, to + first, planes.flipped);
      std::fill(to + end, to + pitch_, planes.flipped);
    }
  }

  void copy_band(const Memory& memory, Lane* to, const Band& band, std::int64_t image, std::int64_t group) const {
    const std::int64_t channels = input_.dims[1] / groups_;
    const std::int64_t terms = weights_.kernel().terms;
    const auto* corner = input_.data<const std::uint8_t>(memory) + image * input_.strides[0];
    BytePlanes planes{.terms = channels == 1 ? 1 : terms,
                      .widens_signs = terms == 2 && input_.dtype == DType::I8,
                      .flipped = weights_.flips_input() ? static_cast<Lane>(0x80808080U) : 0,
                      .step = x_.stride};
    for (const auto& phase : phases_) {
      for (std::int64_t lane = 0; lane < group_lanes_; ++lane, to += plane_step_) {
        // The rest of the last lane meets weights of 0.
        const auto plane = [&](std::int64_t i) {
          return corner + (group * channels + std::min(lane * terms + i, channels - 1)) * input_.strides[1];
        };
        planes.channels = {plane(0), plane(1), plane(2), plane(3)};
        copy_plane(to, planes, band, phase);
      }
    }
  }

  void run_band(const Memory& memory, const Band& band, std::int64_t image, std::int64_t group) const {
    auto* const lanes = static_cast<Lane*>(static_cast<void*>(memory.scratch));
    copy_band(memory, lanes, band, image, group);
    const Rows<std::int32_t> sums{lanes + plane_lanes(), sum_step_};
    const Rows<std::int32_t> dense{sums.data + sum_lanes(), sum_step_};
    const bool has_gaps = band.height > 1 && pitch_ > band.width;
    const Planes planes{lanes, offsets_.data(), (band.height - 1) * pitch_ + band.width, dense.data + sum_lanes()};
    std::byte* const own_panel = memory.scratch + lane_bytes();
    for_each_block(band, image, group, [&](const Blocks::Block& block) {
      const std::int64_t first = block.column % kernels_.panel_columns;
      weights_.kernel().multiply_planes(sums, planes, weights_.at(memory, 0, block.column - first, own_panel), first,
                                        block.columns);
      const auto as_floats = [](std::int32_t* words) { return static_cast<float*>(static_cast<void*>(words)); };
      for (std::int64_t column = 0; has_gaps && column < block.columns; ++column) {
        simd_.copy_rows({as_floats(dense.at(column, 0)), band.width}, {as_floats(sums.at(column, 0)), pitch_},
                        band.height, band.width);
      }
      epilogue_.run({memory.buffers, own_panel + weights_.scratch_bytes(), memory.staged}, block,
                    has_gaps ? dense : sums);
    });
  }

  const ByteKernels& kernels_ = byte_kernels();
  const Simd& simd_ = simd();
  View input_;
  BytePanels weights_;
  BlockEpilogue epilogue_;
  std::int64_t groups_;
  std::int64_t group_lanes_;
  int threads_;
  Axis y_;
  Axis x_;
  std::int64_t height_ = 1;  ///< Of the largest band, as is the width.
  std::int64_t width_ = 1;
  std::int64_t pieces_ = 1;  ///< Of each line.
  std::int64_t bands_ = 1;   ///< In each image.
  std::int64_t pitch_ = 1;
  std::int64_t plane_step_ = 0;
  std::int64_t sum_step_ = 0;
  std::vector<std::pair<std::int64_t, std::int64_t>> phases_;
  Dims offsets_;  ///< In the planes, by lane of the sum.
};

bool has_planar_kernel(const ir::Conv* conv) {
  return conv != nullptr && !conv->transposed && conv->strides.size() <= 2 && conv->strides.back() <= 2;
}

bool feeds_product(const ir::Graph& graph, const ir::Node& node) {
  std::set<ir::ValueId> results{node.outputs[0]};
  for (const ir::Node& later : graph.nodes) {
    if (std::ranges::none_of(later.inputs, [&](ir::ValueId input) { return results.contains(input); })) continue;
    if (later.anchor() != nullptr) return true;
    results.insert(later.outputs.begin(), later.outputs.end());
  }
  return false;
}

}  // namespace

bool stays_planar(const ir::Graph& graph, const ir::Node& node) {
  // AMX multiplies only channels that lie side by side, and more than this many repay it for the transposition.
  constexpr std::int64_t kMostTermsBesideAmx = 64;
  constexpr std::int64_t kWidthIfFree = 32;
  const auto* conv = node.as<ir::Conv>();
  if (!has_planar_kernel(conv)) return false;
  const ir::Shape& filter = graph.shape(node.inputs[1]);
  const ir::Shape& to = graph.shape(node.outputs[0]);
  if (byte_kernels().choices[0].grain > 1 &&
      graph.likely(ir::product(std::span(filter).subspan(1))) > kMostTermsBesideAmx) {
    return false;
  }
  const Axis last{
      .taps = graph.likely(filter.back()), .stride = conv->strides.back(), .dilation = conv->dilations.back()};
  // A free width may well turn out small.
  const std::int64_t width = to.back().as_constant().value_or(std::min(graph.likely(to.back()), kWidthIfFree));
  return 4 * last.reach() <= width && graph.likely(ir::product(std::span(to).subspan(2))) >= kFewestPixels &&
         !feeds_product(graph, node);
}

bool lies_planar(const AnchorProblem& problem) {
  if (!has_planar_kernel(problem.conv)) return false;
  const View& input = problem.input;
  const Dims dense = dense_view(0, input.dtype, input.dims, false).strides;
  for (std::size_t axis = 2; axis < dense.size(); ++axis) {
    if (input.dims[axis] > 1 && input.strides[axis] != dense[axis]) return false;
  }
  // An image of one channel lies both ways, so its result decides.
  if (input.dims[1] == 1) return problem.output.strides.back() == 1 && problem.output.dims.back() > 1;
  return input.strides[1] != 1;
}

std::unique_ptr<Kernel> make_planar_kernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue) {
  return std::make_unique<PlanarKernel>(site, problem, std::move(epilogue));
}

}  // namespace smelt::backends::cpu

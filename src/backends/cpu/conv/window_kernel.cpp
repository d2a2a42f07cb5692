#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/conv/window_axis.hpp"
#include "backends/cpu/conv/window_filters.hpp"
#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/simd/window.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// The sums of so many pixels and channels are finished together, from the first-level cache.
constexpr std::int64_t kRunPixels = 24;
constexpr std::int64_t kStripChannels = 128;

class WindowKernel : public Kernel {
 public:
  WindowKernel(const Site& site, const AnchorProblem& problem, Destination destination, bool adds_overlaps)
      : problem_(problem),
        filters_(problem),
        destination_(std::move(destination)),
        adds_overlaps_(adds_overlaps),
        zeros_(problem.input.dims[1]),
        threads_(filters_.threads(site, problem.output)),
        run_count_(problem.output.dims[0]) {
    for (std::size_t axis = 0; axis < problem.pads.size(); ++axis) {
      axes_.emplace_back(problem, axis, axis + 1 == problem.pads.size() ? kRunPixels : 1);
      run_count_ *= std::ssize(axes_.back().runs());
    }
    problem_.conv = nullptr;  // It may be a temporary.
    for (std::int64_t i = 0; i < filters_.groups_in_vector * filters_.outputs; ++i) {
      firsts_.at(i) = static_cast<std::int32_t>(i / filters_.outputs * filters_.inputs);
    }
    if (adds_overlaps) {
      packed_ = Tensor(DType::F32, {filters_.width});
      std::ranges::fill(packed_->elements<float>(), 1.F);
    } else if (site.is_constant(problem.weights)) {
      packed_ = filters_.packed(site);
      skips_padding_ = filters_.are_finite(packed_->elements<float>().data());
    }
  }

  void run(const Memory& memory) const override {
    auto* weights = static_cast<float*>(packed_ ? packed_->data() : memory.scratch);
    if (!packed_) filters_.pack(memory, weights);
    const bool skips_padding = packed_ ? skips_padding_ : filters_.are_finite(weights);
    const Finish finish = destination_.finish(memory);
    parallel_ranges(threads_, run_count_, [&](int thread, std::int64_t begin, std::int64_t end) {
      Tap* taps = static_cast<Tap*>(static_cast<void*>(memory.scratch + weight_bytes() + thread * tap_bytes()));
      Position at = position_of(begin);
      for (std::int64_t i = begin; i < end; ++i, advance(at)) {
        const float* image = problem_.input.data<float>(memory) + at.image * problem_.input.strides[0];
        const Tap* last = list_taps(at, 0, {image, weights, skips_padding}, 0, 0, false, taps);
        compute(at, {taps, last}, finish);
      }
    });
  }

  std::size_t scratch_bytes() const override { return weight_bytes() + threads_ * tap_bytes(); }
  std::string tactic() const override { return adds_overlaps_ ? "overlap-add" : "windows"; }

 private:
  struct Position {
    std::int64_t image;
    std::array<const WindowAxis::Run*, 64> runs;
  };
  struct Sources {
    const float* image;
    const float* weights;
    bool skips_padding;  ///< Otherwise a weight is not finite, and makes a NaN of a zero.
  };

  std::int64_t weight_bytes() const { return packed_ ? 0 : round_up(filters_.floats() * 4, 64); }
  std::int64_t tap_bytes() const { return round_up(filters_.taps * std::int64_t{sizeof(Tap)}, 64); }

  Position position_of(std::int64_t index) const {
    Position at{};
    for (std::size_t axis = axes_.size(); axis-- > 0; index /= std::ssize(axes_[axis].runs())) {
      at.runs[axis] = &axes_[axis].runs()[index % std::ssize(axes_[axis].runs())];
    }
    at.image = index;
    return at;
  }

  void advance(Position& at) const {
    for (std::size_t axis = axes_.size(); axis-- > 0;) {
      if (at.runs[axis]++ != &axes_[axis].runs().back()) return;
      at.runs[axis] = axes_[axis].runs().data();
    }
    ++at.image;
  }

  Tap* list_taps(const Position& at, std::size_t axis, const Sources& from, std::int64_t outer_offset,
                 std::int64_t outer_tap, bool is_padding, Tap* to) const {
    const std::int64_t stride = problem_.input.strides[axis + 2];
    const std::int64_t step = axes_[axis].input_step() * stride;
    const std::int64_t first_tap = outer_tap * problem_.weights.dims[axis + 2];
    const std::int64_t first_offset = outer_offset + at.runs[axis]->shift * stride;
    const std::int64_t input_step = adds_overlaps_ ? filters_.groups : 0;
    const std::int64_t weight_step = adds_overlaps_ ? 0 : filters_.inputs * filters_.width;
    const bool is_last = axis + 1 == axes_.size();
    for (const WindowAxis::Link& link : axes_[axis].links(*at.runs[axis])) {
      if (link.is_padding && from.skips_padding) continue;
      const std::int64_t offset = first_offset + link.input * stride;
      const std::int64_t tap = first_tap + link.tap;
      if (!is_last) {
        to = list_taps(at, axis + 1, from, offset, tap, is_padding || link.is_padding, to);
      } else if (is_padding || link.is_padding) {
        *to++ = {{zeros_.data(), 0}, from.weights + tap * weight_step};
      } else {
        *to++ = {{from.image + offset + tap * input_step, step}, from.weights + tap * weight_step};
      }
    }
    return to;
  }

  void compute(const Position& at, std::span<const Tap> taps, const Finish& whole) const {
    std::int64_t pixel = at.image;
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      pixel = pixel * problem_.output.dims[axis + 2] + at.runs[axis]->first;
    }
    const std::int64_t pixels = at.runs[axes_.size() - 1]->count;
    const Finish finish = whole.from(pixel, 0).every(axes_.back().output_step());
    const WindowFilters& f = filters_;
    // NOLINTNEXTLINE(*-member-init): written before it is read
    alignas(64) std::array<float, kRunPixels*(kStripChannels + kVectorLanes)> memory;
    const Rows<float> sums{memory.data(), kStripChannels + kVectorLanes};
    const std::int64_t strip_groups = kStripChannels / f.lanes * f.groups_in_vector;
    for (std::int64_t first = 0; first < f.groups; first += strip_groups) {
      const std::int64_t groups = std::min(strip_groups, f.groups - first);
      if (f.inputs == 1 && f.outputs == 1) {
        kernels_.depthwise(sums, taps, pixels, first, groups);
      } else {
        for (std::int64_t i = 0; i < groups; i += f.groups_in_vector) {
          kernels_.grouped(sums.from(0, i * f.outputs), taps, pixels, (first + i) * f.inputs,
                           (first + i) / f.groups_in_vector * f.lanes,
                           {f.inputs, f.width, std::min(f.groups_in_vector, groups - i) * f.inputs, firsts_.data()});
        }
      }
      matrix_.finish({sums.data, sums.step}, pixels, groups * f.outputs, finish.from(0, first * f.outputs));
    }
  }

  const WindowKernels& kernels_ = window_kernels();
  const MatrixKernels& matrix_ = matrix_kernels();
  AnchorProblem problem_;
  WindowFilters filters_;
  Destination destination_;
  bool adds_overlaps_;
  std::vector<float> zeros_;
  int threads_;
  std::int64_t run_count_;
  std::vector<WindowAxis> axes_;
  std::array<std::int32_t, kVectorLanes> firsts_{};
  std::optional<Tensor> packed_;  ///< Unless the weights change.
  bool skips_padding_ = true;
};

std::unique_ptr<Kernel> make(const Site& site, const AnchorProblem& problem, const PostOps& ops, bool adds_overlaps) {
  std::optional<Destination> destination = Destination::of(problem, ops);
  if (!destination) return nullptr;
  return std::make_unique<WindowKernel>(site, problem, std::move(*destination), adds_overlaps);
}

}  // namespace

bool has_narrow_groups(const AnchorProblem& problem) {
  const std::int64_t groups = problem.conv->groups;
  const std::int64_t widest = std::max(problem.input.dims[1], problem.output.dims[1]) / groups;
  return groups > 1 && (widest == 1 || 2 * widest <= matrix_kernels().lanes);
}

std::unique_ptr<Kernel> make_window_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  return make(site, problem, ops, false);
}

std::unique_ptr<Kernel> make_overlap_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  ir::Conv conv = *problem.conv;
  AnchorProblem depthwise = problem;
  depthwise.conv = &conv;
  depthwise.input.dims[1] = conv.groups = problem.output.dims[1];
  return make(site, depthwise, ops, true);
}

}  // namespace smelt::backends::cpu

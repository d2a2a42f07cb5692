// Pooling over regions of interest.
#include "onnx/ops/interpolation.hpp"
#include "onnx/ops/window.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

constexpr double kMostSamples = 1 << 12;

// Along each axis, the most samples that a bin of any region takes. Bins that take fewer mask the rest.
Shape most_samples(Context& c, const Expr& regions,
                   const std::function<Scalar(BodyBuilder&, const Expr& region, int axis)>& count) {
  Values most;
  for (const int axis : {0, 1}) {
    most.push_back(c.reduce(DType::I64, {1}, {regions}, [&](BodyBuilder& b, const Index&, const Index& region) {
      const Scalar samples = count(b, region[0], axis);
      const Scalar fits = !(samples > like(samples, kMostSamples));
      return max(apply(Op::ReduceMax,
                       cast(b.check(min(samples, like(samples, kMostSamples)), fits, "a region is far too large"),
                            DType::I64)),
                 b.integer(0));
    }));
  }
  return c.sizes(c.concat(most, 0));
}

class RoiAlign {
 public:
  explicit RoiAlign(Context& c)
      : c_(c),
        x_(c.float_input(0)),
        from_(c.shape(x_)),
        bins_{c.int_attribute("output_height", 1), c.int_attribute("output_width", 1)},
        ratio_(c.int_attribute("sampling_ratio", 0)),
        is_centred_(c.opset() >= 16 &&
                    c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel") {
    c.expect_rank(x_, 4, "the input");
    c.expect_rank(c.input(1), 2, "the tensor of regions");
    c.expect_same_dtype({x_, c.input(1)});
    if (bins_[0] < 1 || bins_[1] < 1 || ratio_ < 0)
      c.reject("its output sizes must be positive, and its sampling_ratio not negative");
    count_ = c.shape(c.input(1))[0];
    regions_ = c.conform(c.input(1), {count_, 4}, "the tensor of regions");
    images_ = c.conform(c.integer_input(2), {count_}, "batch_indices");
    c.require(max(from_[0] * from_[2] * from_[3] - 1, -count_), "the input has no pixel to sample");
  }

  ValueId result() {
    const Shape samples = ratio_ > 0 ? Shape{ratio_, ratio_}
                                     : most_samples(c_, count_, [&](BodyBuilder& b, const Expr& region, int axis) {
                                         return extent(b, region, axis).samples;
                                       });
    return c_.reduce(c_.dtype(x_), {count_, from_[1], bins_[0], bins_[1]}, samples,
                     [&](BodyBuilder& b, const Index& at, const Index& sample) { return bin(b, at, sample); });
  }

 private:
  struct Extent {
    Scalar start;
    Scalar bin_size;
    Scalar samples;
  };

  Extent extent(BodyBuilder& b, const Expr& region, int axis) const {
    const auto corner = [&](int entry) {
      return b.load(regions_, {region, entry}) * c_.float_attribute("spatial_scale", 1) - (is_centred_ ? 0.5 : 0);
    };
    const Scalar start = corner(1 - axis);
    const Scalar length = corner(3 - axis) - start;
    const Scalar bin_size =
        (is_centred_ ? length : max(length, like(length, 1))) / static_cast<double>(nth(bins_, axis));
    return {start, bin_size, ratio_ > 0 ? number_like(start, ratio_) : apply(Op::Ceil, bin_size)};
  }

  Scalar bin(BodyBuilder& b, const Index& at, const Index& sample) const {
    std::vector<Taps> axes;
    Scalar is_taken = b.boolean(true);
    Scalar is_inside = b.boolean(true);
    Scalar samples = b.constant(c_.dtype(x_), 1);
    for (const int axis : {0, 1}) {
      const auto [start, bin_size, count] = extent(b, at[0], axis);
      const Expr& size = nth(from_, axis + 2);
      const Scalar step = number_like(start, nth(sample, axis));
      const Scalar x = start + number_like(start, nth(at, axis + 2)) * bin_size + (step + 0.5) * bin_size / count;
      if (ratio_ == 0) is_taken = is_taken & (step < count);
      is_inside = is_inside & (x >= like(x, -1)) & (x <= number_like(x, size));
      samples = samples * count;
      axes.push_back(clamped_linear_taps(axis + 2, x, size));
    }
    const Index origin = with(at, 0, checked_index(b.load(images_, {at[0]}), from_[0], "a batch index"));
    const Scalar zero = like(samples, 0);
    if (c_.choice("mode", {"avg", "max"}) == "avg") {
      const Scalar value = interpolate(origin, axes, [&](const Index& source) { return b.load(x_, source); });
      return sum(select(is_taken & is_inside, value, zero)) / max(samples, like(samples, 1));
    }
    // ONNX takes the largest of the four weighted neighbours, not the largest interpolated value.
    Scalar peak = like(zero, -kInfinity);
    for (const std::size_t i : {0, 1}) {
      for (const std::size_t j : {0, 1}) {
        const Scalar value = b.load(x_, {origin[0], origin[1], axes[0].positions[i], axes[1].positions[j]});
        peak = max(peak, axes[0].weights[i] * axes[1].weights[j] * value);
      }
    }
    peak = apply(Op::ReduceMax, select(is_taken, select(is_inside, peak, zero), like(zero, -kInfinity)));
    return select(equal(peak, like(zero, -kInfinity)), zero, peak);
  }

  Context& c_;
  ValueId x_;
  Shape from_;
  Dims bins_;
  std::int64_t ratio_;
  bool is_centred_;
  Expr count_;
  ValueId regions_ = 0;
  ValueId images_ = 0;
};

ValueId max_roi_pool(Context& c) {
  const ValueId x = c.float_input(0);
  c.expect_rank(x, 4, "the input");
  c.expect_rank(c.float_input(1), 2, "the tensor of regions");
  const Shape from = c.shape(x);
  const Expr count = c.shape(c.input(1))[0];
  const ValueId regions = c.conform(c.input(1), {count, 5}, "the tensor of regions");
  const Dims bins = spatial_attribute(c, "pooled_shape", 2, 1);
  const auto corner = [&](BodyBuilder& b, const Expr& region, int entry) {
    const Scalar scaled = b.load(regions, {region, entry}) * c.float_attribute("spatial_scale", 1);
    return select(scaled < like(scaled, 0), apply(Op::Ceil, scaled - 0.5), floor(scaled + 0.5));
  };
  const auto bin_size = [&](BodyBuilder& b, const Expr& region, int axis) {
    const Scalar length = corner(b, region, 4 - axis) - corner(b, region, 2 - axis) + 1.0;
    return max(length, like(length, 1)) / static_cast<double>(nth(bins, axis));
  };
  const Shape reach = most_samples(
      c, count, [&](BodyBuilder& b, const Expr& region, int axis) { return bin_size(b, region, axis) + 3.0; });
  return c.reduce(
      c.dtype(x), {count, from[1], bins[0], bins[1]}, reach, [&](BodyBuilder& b, const Index& at, const Index& step) {
        Index source = {checked_index(b.load(regions, {at[0], 0}), from[0], "a batch index"), at[1]};
        Scalar is_taken = b.boolean(true);
        for (const int axis : {0, 1}) {
          const Scalar size = bin_size(b, at[0], axis);
          const Scalar bin = number_like(size, nth(at, axis + 2));
          const Scalar start = corner(b, at[0], 2 - axis);
          source.push_back(to_index(floor(bin * size) + start) + nth(step, axis));
          is_taken =
              is_taken & b.non_negative(to_index(apply(Op::Ceil, (bin + 1.0) * size) + start) - 1 - source.back());
        }
        is_taken = is_taken & b.inside(source, from);
        const Scalar lowest = b.constant(c.dtype(x), -kInfinity);
        const Scalar peak = apply(Op::ReduceMax, select(is_taken, b.load(x, source, is_taken), lowest));
        return select(equal(peak, lowest), like(peak, 0), peak);
      });
}

}  // namespace

void add_region_of_interest_ops(Registry& ops) {
  ops.add("MaxRoiPool", max_roi_pool);
  ops.add("RoiAlign", [](Context& c) { return RoiAlign(c).result(); });
}

}  // namespace smelt::onnx

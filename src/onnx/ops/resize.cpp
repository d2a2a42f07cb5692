// Resize and Upsample.
#include <cmath>

#include "onnx/ops/axes.hpp"
#include "onnx/ops/interpolation.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

struct Axis {
  int axis = 0;
  int entry = 0;  ///< Its place among the node's scales or sizes.
  Expr from;
  Expr to;
  ValueId scale = 0;  ///< One float.
};

Scalar as_f32(BodyBuilder& b, const Expr& value) { return number_like(b.constant(DType::F32, 0), value); }

class Resizer {
 public:
  explicit Resizer(Context& c)
      : c_(c),
        x_(c.input(0)),
        is_old_(c.opset() < 11 || c.node().op_type == "Upsample"),
        mode_(c.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(is_old_ ? "asymmetric"
                           : c.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(is_old_ ? "floor"
                          : c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy_(c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        shape_(c.shape(x_)) {
    for (const int axis :
         c.has_attribute("axes") ? c.axes(c.ints_attribute("axes"), c.rank(x_)) : axis_range(0, c.rank(x_))) {
      axes_.push_back({axis, static_cast<int>(axes_.size()), nth(shape_, axis)});
    }
    entry_count_ = std::ssize(axes_);
    // Each serves some modes only, and exporters write them all.
    dismiss(c, {"antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value"});
    if (!is_old_) dismiss_inputs(c, {1});
    if (crops()) roi_ = c.conform(c.float_input(1), {2 * entry_count_}, "roi");
    if (has_sizes()) {
      read_sizes();
    } else {
      read_scales();
    }
    std::erase_if(axes_, [&](const Axis& a) { return !crops() && a.from == a.to && c.known_number(a.scale) == 1.0; });
    for (const Axis& a : axes_) {
      c.require(max(a.from - 1, -a.to), "it cannot enlarge an empty axis");
      nth(shape_, a.axis) = a.to;
    }
  }

  ValueId result() {
    if (axes_.empty()) return x_;
    const ValueId y = mode_ == "nearest" ? nearest() : mode_ == "cubic" || c_.flag("antialias") ? filtered() : linear();
    return crops() ? extrapolated(y) : y;
  }

 private:
  bool has_sizes() const { return c_.has_input(3) && product(c_.shape(c_.input(3))) != 0; }
  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  ValueId single(DType dtype, const std::function<Scalar(BodyBuilder&)>& value) {
    return c_.map(dtype, {1}, [&](BodyBuilder& b, const Index&) { return cast(value(b), dtype); });
  }

  // One small Map an axis, so that each size is folded, tracked or read back as far as it alone allows.
  void scale_sizes(double rounding) {
    Values sizes;
    for (const Axis& a : axes_) {
      sizes.push_back(single(DType::I64, [&](BodyBuilder& b) {
        const Scalar scale = c_.load_single(b, a.scale);
        const Scalar size = floor(as_f32(b, a.from) * scale + rounding);
        return rounding == 0 ? b.check(size, scale > like(scale, 0), "its scales must be positive") : size;
      }));
    }
    if (sizes.empty()) return;
    const Shape all = c_.sizes(c_.concat(sizes, 0));
    for (Axis& a : axes_) a.to = nth(all, a.entry);
    if (!crops()) keep_if_no_size_changes();
  }

  // ONNX Runtime copies such a tensor, whatever the scales.
  void keep_if_no_size_changes() {
    Expr is_same = 1;
    for (const Axis& a : axes_) {
      const double scale = c_.known_number(a.scale).value_or(1);
      is_same = scale < 1 || scale >= 2 ? 0 : min(is_same, is_equal(a.from, a.to));
    }
    for (Axis& a : axes_) {
      if (is_same == 0 || c_.known_number(a.scale) == 1.0) continue;
      a.scale = single(DType::F32, [&](BodyBuilder& b) {
        return select(b.non_negative(is_same - 1), b.constant(DType::F32, 1), c_.load_single(b, a.scale));
      });
    }
  }

  void read_scales() {
    std::vector<double> listed = c_.floats_attribute("scales");
    if (c_.has_attribute("height_scale")) {
      listed = {1, 1, c_.float_attribute("height_scale"), c_.float_attribute("width_scale")};
    }
    const ValueId given =
        listed.empty() ? c_.float_input(is_old_ ? 1 : 2) : c_.constant(float_tensor({std::ssize(listed)}, listed));
    const ValueId scales = c_.cast(c_.conform(given, {entry_count_}, "the list of scales"), DType::F32);
    for (Axis& a : axes_) a.scale = c_.slice(scales, 0, a.entry, 1);
    scale_sizes(0);
  }

  void read_sizes() {
    // Before opset 13 the scales cannot be left out, so they are empty.
    if (c_.has_input(2)) c_.require_equal(product(c_.shape(c_.input(2))), 0, "the number of scales beside its sizes");
    const Shape sizes = c_.sizes(c_.conform(c_.integer_input(3), {entry_count_}, "the list of sizes"));
    for (Axis& a : axes_) {
      a.to = nth(sizes, a.entry);
      const auto factor = a.to == a.from ? Expr(1) : divide_exactly(a.to, a.from);
      a.scale = single(DType::F32, [&](BodyBuilder& b) {
        return factor && factor->is_constant() ? as_f32(b, *factor) : as_f32(b, a.to) / as_f32(b, a.from);
      });
    }
    if (policy_ == "stretch") return;
    const ValueId common = single(DType::F32, [&](BodyBuilder& b) {
      Scalar scale = c_.load_single(b, axes_.front().scale);
      for (const Axis& a : axes_)
        scale = apply(policy_ == "not_larger" ? Op::Min : Op::Max, scale, c_.load_single(b, a.scale));
      return scale;
    });
    for (Axis& a : axes_) a.scale = common;
    scale_sizes(0.5);
  }

  // Where an output position lies on the input's axis.
  Scalar origin(BodyBuilder& b, const Axis& a, const Expr& position) const {
    const Scalar x = as_f32(b, position);
    const Scalar scale = c_.load_single(b, a.scale);
    const Scalar from = as_f32(b, a.from);
    const Scalar to = as_f32(b, a.to);
    const Scalar is_long = b.non_negative(a.to - 2);
    const Scalar centred = (x + 0.5) / scale - 0.5;
    if (transform_ == "half_pixel") return centred;
    if (transform_ == "pytorch_half_pixel") return select(is_long, centred, like(x, 0));
    if (transform_ == "half_pixel_symmetric") return from * 0.5 * (1.0 - to / (from * scale)) + centred;
    if (transform_ == "asymmetric") return x / scale;
    if (transform_ == "tf_half_pixel_for_nn") return select(equal(scale, like(x, 1)), x, (x + 0.5) / scale);
    // ONNX Runtime and PyTorch align the corners to the whole length, where ONNX's text has a fractional one.
    if (transform_ == "align_corners") return select(is_long, x * (from - 1.0) / (to - 1.0), like(x, 0));
    const Scalar start = cast(b.load(roi_, {a.entry}), DType::F32);
    const Scalar end = cast(b.load(roi_, {a.entry + entry_count_}), DType::F32);
    return select(is_long, start * (from - 1.0) + x * (end - start) * (from - 1.0) / (to - 1.0),
                  (start + end) * 0.5 * (from - 1.0));
  }

  // With a whole scale the origin is the fraction twice / (2 * scale), so no float is needed.
  std::optional<Expr> nearest_by_integers(const Axis& a, const Expr& position, std::string_view rounding) const {
    const double scale = c_.known_number(a.scale).value_or(0);
    const bool is_centred = transform_ == "half_pixel" || (transform_ == "pytorch_half_pixel" && scale > 1);
    if (scale < 1 || scale > INT32_MAX || scale != std::floor(scale) || (!is_centred && transform_ != "asymmetric"))
      return {};
    const auto factor = static_cast<std::int64_t>(scale);
    if (is_centred ? rounding.starts_with("round") : rounding == "floor") return position / factor;
    const Expr twice = 2 * position + (is_centred ? 1 - factor : 0);
    const std::int64_t lift = rounding == "floor"               ? 0
                              : rounding == "ceil"              ? 2 * factor - 1
                              : rounding == "round_prefer_ceil" ? factor
                                                                : factor - 1;
    return clamped((twice + lift) / (2 * factor), a.from);
  }

  Expr nearest_position(BodyBuilder& b, const Axis& a, const Expr& position) const {
    const std::string_view rounding = is_old_ && c_.known_number(a.scale).value_or(1) < 1 ? "ceil" : rounding_;
    if (const auto exact = nearest_by_integers(a, position, rounding)) return *exact;
    const Scalar x = origin(b, a, position);
    if (is_old_)
      return clamped(to_index(select(c_.load_single(b, a.scale) < like(x, 1), apply(Op::Ceil, x), floor(x))), a.from);
    if (!rounding.starts_with("round"))
      return clamped(to_index(apply(rounding == "floor" ? Op::Floor : Op::Ceil, x)), a.from);
    // The scale's rounding moves a tie a little, which ONNX Runtime forgives by this much.
    constexpr double kNearTie = 1e-6;
    const Scalar turning_point = like(x, rounding == "round_prefer_floor" ? 0.5 + kNearTie : 0.5 - kNearTie);
    return clamped(to_index(select(x - floor(x) < turning_point, floor(x), floor(x) + 1.0)), a.from);
  }

  ValueId nearest() {
    return c_.map(c_.dtype(x_), shape_, [&](BodyBuilder& b, Index at) {
      for (const Axis& a : axes_) nth(at, a.axis) = nearest_position(b, a, nth(at, a.axis));
      return b.load(x_, at);
    });
  }

  ValueId linear() {
    return c_.map(c_.dtype(x_), shape_, [&](BodyBuilder& b, const Index& at) {
      std::vector<Taps> taps;
      for (const Axis& a : axes_) taps.push_back(clamped_linear_taps(a.axis, origin(b, a, nth(at, a.axis)), a.from));
      const Scalar y = interpolate(at, taps, [&](const Index& source) { return as_float(b.load(x_, source)); });
      return cast(y, ir::register_type(c_.dtype(x_)));
    });
  }

  // Antialiasing widens the filter by the factor by which the axis shrinks.
  Scalar narrowing(BodyBuilder& b, const Axis& a) const {
    const Scalar one = b.constant(DType::F32, 1);
    return c_.flag("antialias") ? min(c_.load_single(b, a.scale), one) : one;
  }

  ValueId filtered_along(ValueId x, const Axis& a) {
    const double support = mode_ == "cubic" ? 2 : 1;
    const Expr reach =
        c_.sizes(single(DType::I64, [&](BodyBuilder& b) { return apply(Op::Ceil, support / narrowing(b, a)); }))
            .front();
    const auto element = [&](BodyBuilder& b, const Index& at, const Index& tap) {
      const Scalar centre = origin(b, a, nth(at, a.axis));
      const Expr position = to_index(floor(centre)) + tap[0] + 1 - reach;
      const Scalar distance = (as_f32(b, position) - centre) * narrowing(b, a);
      Scalar weight = mode_ == "cubic" ? cubic_weight(distance, c_.float_attribute("cubic_coeff_a", -0.75))
                                       : max(1.0 - abs(distance), like(distance, 0));
      if (c_.flag("exclude_outside")) weight = select(b.in_range(position, a.from), weight, like(weight, 0));
      const Scalar sample = b.load(x, with(at, a.axis, clamped(position, a.from)));
      return sum(sample * cast(weight, sample.type())) / cast(sum(weight), sample.type());
    };
    return c_.reduce(c_.dtype(x), with(c_.shape(x), a.axis, a.to), {2 * reach}, element);
  }

  ValueId filtered() {
    const DType dtype = c_.dtype(x_);
    ValueId y = c_.cast(x_, dtype == DType::F64 ? dtype : DType::F32);
    for (const Axis& a : axes_) y = filtered_along(y, a);
    if (is_float(dtype)) return c_.cast(y, dtype);
    return c_.elementwise(dtype, {y}, [&](const Scalars& v) {
      return cast(clamp(apply(Op::Round, v[0]), lowest_of(dtype), highest_of(dtype)), dtype);
    });
  }

  ValueId extrapolated(ValueId y) {
    return c_.map(c_.dtype(y), shape_, [&](BodyBuilder& b, const Index& at) {
      Scalar is_inside = b.boolean(true);
      for (const Axis& a : axes_) {
        const Scalar x = origin(b, a, nth(at, a.axis));
        is_inside = is_inside & (x >= like(x, 0)) & (x <= as_f32(b, a.from - 1));
      }
      return select(is_inside, b.load(y, at), b.constant(c_.dtype(y), c_.float_attribute("extrapolation_value", 0)));
    });
  }

  Context& c_;
  ValueId x_;
  bool is_old_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
  std::string_view policy_;
  Shape shape_;
  std::vector<Axis> axes_;  ///< Those that change.
  std::int64_t entry_count_ = 0;
  ValueId roi_ = 0;
};

ValueId resize(Context& c) { return Resizer(c).result(); }

}  // namespace

void add_resize_ops(Registry& ops) {
  ops.add("Resize", resize);
  ops.add("Upsample", resize);
}

}  // namespace smelt::onnx

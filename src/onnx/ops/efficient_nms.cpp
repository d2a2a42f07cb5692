// TensorRT's EfficientNMS_TRT. Its outputs have fixed sizes, so nothing is read back. Each class is suppressed on its
// own, and the best of what they keep are then merged.
#include <cmath>

#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

constexpr double kDropped = -kInfinity;

// [batch, boxes, 1 or classes, 4] as corners, with any anchors applied.
ValueId decoded_boxes(Context& c, const Shape& scores) {
  c.expect_rank(c.float_input(0), 3, 4, "the boxes");
  ValueId boxes = c.cast(c.input(0), DType::F32);
  if (c.rank(boxes) == 3) boxes = c.reshape(boxes, joined(part(c.shape(boxes), 0, 2), {1, c.shape(boxes)[2]}));
  const Shape shape{scores[0], scores[1], c.shape(boxes)[2], 4};
  boxes = c.conform(boxes, shape, "the boxes");
  c.expect_broadcast(boxes, joined(scores, {4}), "the boxes");
  std::optional<ValueId> anchors;
  if (c.has_input(2)) {
    anchors = c.cast(c.float_input(2), DType::F32);
    c.expect_broadcast(*anchors, {scores[0], scores[1], 4}, "the anchors");
  }
  const bool is_centred = c.flag("box_coding");
  if (!anchors && !is_centred) return boxes;
  return c.map(DType::F32, shape, [&](BodyBuilder& b, const Index& at) {
    const Scalar is_far = b.non_negative(at[3] - 2);
    const auto box = [&](int half) { return b.load(boxes, with(at, 3, 2 * half + at[3] % 2)); };
    const auto anchor = [&](int half) {
      return c.load_broadcast(b, *anchors, {at[0], at[1], 2 * half + at[3] % 2}, {scores[0], scores[1], 4});
    };
    const auto corner = [&](Scalar one, Scalar other) { return select(is_far, max(one, other), min(one, other)); };
    if (!is_centred) return corner(box(0), box(1)) + corner(anchor(0), anchor(1));
    const Scalar centre = anchors ? box(0) * anchor(1) + anchor(0) : box(0);
    const Scalar size = anchors ? apply(Op::Exp, box(1)) * anchor(1) : box(1);
    return centre + size * select(is_far, like(size, 0.5), like(size, -0.5));
  });
}

/// A candidate is a box with a class, and its number is `box * classes + class`.
class Detector {
 public:
  explicit Detector(Context& c) : c_(c), limit_(c.as_size(c.int_attribute("max_output_boxes"), "max_output_boxes")) {
    dismiss(c, {"plugin_version", "plugin_namespace"});  // TensorRT finds the plugin by them.
    const ValueId given = c.float_input(1);
    c.expect_rank(given, 3, 4, "the scores");
    shape_ = part(c.shape(given), 0, 3);
    c.require_equal(product(part(c.shape(given), 3)), 1, "the last size of the scores");
    boxes_ = decoded_boxes(c, shape_);
    groups_ = c.flag("class_agnostic") ? 1 : shape_[2];
    const ValueId raw = c.cast(c.reshape(given, shape_), DType::F32);
    scores_ = c.map(DType::F32, shape_, [&](BodyBuilder& b, const Index& at) {
      const Scalar score = b.load(raw, at);
      const Scalar is_background = equal(b.index(at[2]), b.integer(c.int_attribute("background_class", -1)));
      const Scalar passes = activated(score) >= like(score, c.float_attribute("score_threshold"));
      return select(passes & !is_background, score, like(score, kDropped));
    });
  }

  Values detect() {
    const ValueId best = merge(suppress());
    const Shape shape{shape_[0], limit_};
    const auto is_found = [&](BodyBuilder& b, const Index& at) { return b.load(best, at) >= b.integer(0); };
    const auto number = [&](BodyBuilder& b, const Index& at) { return b.as_index(b.load(best, part(at, 0, 2))); };
    const DType dtype = c_.dtype(c_.input(0));
    return {
        c_.reduce(DType::I32, {shape[0], 1}, {limit_},
                  [&](BodyBuilder& b, const Index& at, const Index& slot) {
                    return apply(Op::ReduceSum, cast(is_found(b, {at[0], slot[0]}), DType::I64));
                  }),
        c_.map(dtype, joined(shape, {4}),
               [&](BodyBuilder& b, const Index& at) {
                 return coordinate(b, at[0], number(b, at), at[2], is_found(b, part(at, 0, 2)));
               }),
        c_.map(dtype, shape,
               [&](BodyBuilder& b, const Index& at) {
                 const Scalar score = b.load(scores_, place_of(at[0], number(b, at)), is_found(b, at));
                 return select(is_found(b, at), activated(score), like(score, 0));
               }),
        c_.map(DType::I32, shape,
               [&](BodyBuilder& b, const Index& at) { return b.index(max(number(b, at), 0) % shape_[2]); }),
    };
  }

 private:
  Scalar activated(Scalar score) const { return c_.flag("score_activation") ? apply(Op::Sigmoid, score) : score; }
  Index place_of(const Expr& image, const Expr& number) const {
    return {image, number / shape_[2], number % shape_[2]};
  }

  Scalar coordinate(BodyBuilder& b, const Expr& image, const Expr& number, const Expr& which, Scalar guard) const {
    const Index at = joined(place_of(image, number), {which});
    return b.load(boxes_, broadcast_index(at, joined(shape_, {4}), c_.shape(boxes_)), guard);
  }

  // The numbers of the candidates that each group keeps, [batch, groups * limit], and -1 in the spare slots.
  ValueId suppress() {
    const Shape rows{shape_[0] * groups_, groups_ == 1 ? shape_[1] * shape_[2] : shape_[1]};
    const auto number = [&](const Expr& row, const Expr& member) { return member * groups_ + row % groups_; };
    const ValueId keys =
        c_.move(scores_, rows, [&](const Index& at) { return place_of(at[0] / groups_, number(at[0], at[1])); });
    const ValueId order = c_.add(ir::Sort{true}, {keys}, {DType::I64, rows});
    const ValueId numbers = c_.map(DType::I64, rows, [&](BodyBuilder& b, const Index& at) {
      return b.index(number(at[0], b.as_index(b.load(order, at))));
    });
    const ValueId counts =
        c_.reduce(DType::I64, {rows[0]}, {rows[1]}, [&](BodyBuilder& b, const Index& at, const Index& i) {
          return apply(Op::ReduceSum, cast(b.load(keys, joined(at, i)) > b.constant(DType::F32, kDropped), DType::I64));
        });
    const ValueId sorted = c_.map(DType::F32, joined(rows, {4}), [&](BodyBuilder& b, const Index& at) {
      const Expr own = b.as_index(b.load(numbers, part(at, 0, 2)));
      const Scalar one = coordinate(b, at[0] / groups_, own, at[2] % 2, b.boolean(true));
      const Scalar other = coordinate(b, at[0] / groups_, own, at[2] % 2 + 2, b.boolean(true));
      return select(b.non_negative(at[2] - 2), max(one, other), min(one, other));
    });
    // TensorRT also drops a box whose overlap equals the threshold.
    const ValueId threshold =
        c_.filled(DType::F32, {}, std::nextafter(static_cast<float>(c_.float_attribute("iou_threshold")), -1.0F));
    const ValueId kept = c_.add(ir::Nms{}, {sorted, counts, threshold, c_.scalar(limit_)}, {DType::Bool, rows});
    const ValueId ranks = c_.add(ir::PrefixScan{}, {c_.cast(kept, DType::I64)}, {DType::I64, rows});
    const ValueId slots = c_.map(DType::I64, rows, [&](BodyBuilder& b, const Index& at) {
      return select(b.load(kept, at), b.load(ranks, at) + b.index(at[0] * limit_ - 1), b.integer(-1));
    });
    const ir::Type packed{DType::I64, {shape_[0], groups_ * limit_}};
    return c_.add(ir::Scatter{}, {c_.filled(DType::I64, packed.shape, -1), slots, numbers}, packed);
  }

  ValueId merge(ValueId kept) {
    if (groups_ == 1) return kept;
    const Shape shape = c_.shape(kept);
    const ValueId keys = c_.map(DType::F32, shape, [&](BodyBuilder& b, const Index& at) {
      const Expr number = b.as_index(b.load(kept, at));
      const Scalar is_used = b.non_negative(number);
      return select(is_used, b.load(scores_, place_of(at[0], number), is_used), b.constant(DType::F32, kDropped));
    });
    const ValueId order = c_.add(ir::Sort{true}, {keys}, {DType::I64, shape});
    c_.require(groups_ - 1, "the scores have no class");
    return c_.map(DType::I64, {shape[0], limit_}, [&](BodyBuilder& b, const Index& at) {
      return b.load(kept, {at[0], b.as_index(b.load(order, at))});
    });
  }

  Context& c_;
  Expr limit_;
  Shape shape_;  ///< [batch, boxes, classes]
  Expr groups_;  ///< For each image.
  ValueId boxes_ = 0;
  ValueId scores_ = 0;  ///< Before any activation, and `kDropped` for what takes no part.
};

}  // namespace

void add_efficient_nms_ops(Registry& ops) {
  // TensorRT finds a plugin by its name alone, so exporters differ in the domain.
  for (const std::string domain : {"", "TRT.", "trt.", "trt.plugins.", "tensorrt."}) {
    ops.add(domain + "EfficientNMS_TRT", [](Context& c) { return Detector(c).detect(); });
  }
}

}  // namespace smelt::onnx

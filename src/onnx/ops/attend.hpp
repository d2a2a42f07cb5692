#pragma once

#include <functional>
#include <optional>

#include "onnx/context.hpp"

// The steps that the attention operators share. Tensors are [batch, heads, length, size] unless a comment says
// otherwise.
namespace smelt::onnx {

/// From [batch, length, heads * size], and back.
ValueId split_heads(Context& c, ValueId x, std::int64_t heads);
ValueId merge_heads(Context& c, ValueId x);

/// `past`, if there is one, and then `x`.
ValueId after_past(Context& c, std::optional<ValueId> past, ValueId x);

/// `1 / sqrt(size)` in the type of `model`, unless `given` is not 0.
Scalar score_scale(Scalar model, double given, const Expr& size);

/// `scale * q k^T`, with a scale of 0 standing for the usual one. k may have fewer heads than q.
ValueId scaled_scores(Context& c, ValueId q, ValueId k, double scale);
/// `cap * tanh(scores / cap)` if `cap` is positive.
ValueId soft_capped(Context& c, ValueId scores, double cap);
/// The scores with minus infinity wherever `allowed` is false.
ValueId masked(Context& c, ValueId scores, const std::function<Scalar(BodyBuilder&, const Index& at)>& allowed);
/// In FP32 or wider, where adding a mask's fill value neither overflows nor drowns them.
ValueId widened(Context& c, ValueId scores);
/// The scores plus a bias that broadcasts to them, if there is one.
ValueId biased(Context& c, ValueId scores, std::optional<ValueId> bias);
/// The softmax over the keys. A row of nothing but minus infinity gives zeros, and a NaN stays one.
ValueId softmax_or_zeros(Context& c, ValueId scores);
/// The weighted sums of v, which may have fewer heads than the weights.
ValueId mix_values(Context& c, ValueId weights, ValueId v);

struct Rotation {
  ValueId cosines = 0;  ///< Its last axis counts the pairs that turn; the rest of each head stays.
  ValueId sines = 0;
  bool interleaved = false;
  /// The tables' row, on all axes but the last, for a sequence and a place in it.
  std::function<Index(BodyBuilder&, const Expr& sequence, const Expr& place)> row;
};
ValueId rotate(Context& c, ValueId x, const Rotation& rotation);

/// `Rotation::row` for tables of rank 2 and positions [batch, length]. With `may_be_start`, a single position is that
/// of each sequence's first place.
Rotation rotation_by_position(Context& c, ValueId x, Rotation tables, ValueId positions, bool may_be_start);

}  // namespace smelt::onnx

// Random numbers, each a hash of a key and its position, so that they need no state and any order of evaluation works.
#include <bit>
#include <cmath>
#include <numbers>

#include "base/hash.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"
#include "onnx/scope.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

Scalar word(BodyBuilder& b, std::uint64_t value) { return b.integer(static_cast<std::int64_t>(value), DType::U64); }

// The number at `position` of SplitMix64's stream from `start`.
Scalar split_mix(Scalar start, Scalar position) {
  BodyBuilder& b = *start.builder;
  const auto fold = [&](Scalar x, std::uint64_t shift) {
    return apply(Op::Xor, x, apply(Op::ShiftRight, x, word(b, shift)));
  };
  const Scalar x = cast(position, DType::U64) * word(b, 0x9E3779B97F4A7C15) + start;
  return fold(fold(fold(x, 30) * word(b, 0xBF58476D1CE4E5B9), 27) * word(b, 0x94D049BB133111EB), 31);
}

// Differs for each iteration of each loop around the node. Nothing if there is none.
std::optional<ValueId> iteration_key(Context& c, std::uint64_t salt) {
  Region& own = *c.scope().region;
  Values iterations;
  for (Region* region = &own; region != nullptr; region = region->parent) {
    if (region->iteration) iterations.push_back(own.capture(*region, *region->iteration));
  }
  if (iterations.empty()) return std::nullopt;
  return c.map(DType::U64, {}, [&](BodyBuilder& b, const Index&) {
    Scalar key = word(b, salt);
    for (const ValueId iteration : iterations) key = split_mix(key, b.load(iteration, {}));
    return key;
  });
}

class Generator {
 public:
  // A node with a seed gives the same numbers on every run. Any other draws a new key each time.
  explicit Generator(Context& c) {
    if (c.has_attribute("seed")) {
      salt_ = hash_combine(1, std::bit_cast<std::uint64_t>(c.float_attribute("seed")));
      key_ = iteration_key(c, salt_);
    } else {
      salt_ = hash_combine(2, static_cast<std::uint64_t>(c.scope().region->state.random_node_count++));
      key_ = c.add(ir::HostCall{"random_key"}, {}, {DType::U64});
    }
  }

  // In [0, 1), with as many bits as `type` holds.
  Scalar uniform(BodyBuilder& b, const Expr& position, DType type) const {
    const Scalar x = split_mix(key_ ? word(b, salt_) + b.load(*key_, {}) : word(b, salt_), b.index(position));
    const int bits = type == DType::F64 ? 53 : 24;
    const Scalar top = cast(apply(Op::ShiftRight, x, word(b, 64 - bits)), DType::I64);
    return cast(top, type == DType::F64 ? type : DType::F32) * std::ldexp(1, -bits);
  }

  // Box and Muller's transform.
  Scalar normal(BodyBuilder& b, const Expr& position, DType type) const {
    const Scalar radius = sqrt(log(1.0 - uniform(b, 2 * position, type)) * -2.0);
    return radius * apply(Op::Cos, uniform(b, 2 * position + 1, type) * (2 * std::numbers::pi));
  }

 private:
  std::uint64_t salt_ = 0;
  std::optional<ValueId> key_;
};

std::function<ValueId(Context&)> distribution(bool is_normal, bool is_like) {
  return [=](Context& c) {
    Shape shape = is_like ? c.shape(c.input(0)) : ir::to_shape(c.ints_attribute("shape"));
    for (Expr& size : shape) size = c.as_size(size, "a size");
    const DType dtype = c.dtype_attribute("dtype", is_like ? c.dtype(c.input(0)) : DType::F32);
    if (!is_float(dtype)) c.reject("it makes floats, not {}", name_of(dtype));
    const Generator generator(c);
    return c.map(dtype, shape, [&](BodyBuilder& b, const Index& at) {
      const Expr position = flatten(at, shape);
      if (is_normal)
        return generator.normal(b, position, dtype) * c.float_attribute("scale", 1) + c.float_attribute("mean", 0);
      const double low = c.float_attribute("low", 0);
      return generator.uniform(b, position, dtype) * (c.float_attribute("high", 1) - low) + low;
    });
  };
}

ValueId bernoulli(Context& c) {
  const ValueId chances = c.float_input(0);
  const DType dtype = c.dtype_attribute("dtype", c.dtype(chances));
  const Generator generator(c);
  return c.map(dtype, c.shape(chances), [&](BodyBuilder& b, const Index& at) {
    const Scalar chance = b.load(chances, at);
    return cast(generator.uniform(b, flatten(at, c.shape(chances)), chance.type()) < chance, dtype);
  });
}

ValueId multinomial(Context& c) {
  const ValueId logits = c.float_input(0);
  c.expect_rank(logits, 2, "the input");
  const Shape from = c.shape(logits);
  const Shape shape = {from[0], c.as_size(c.int_attribute("sample_size", 1), "sample_size")};
  c.require(from[1] - 1, "it has no class to draw");
  const ValueId chances = c.softmax(c.cast(logits, ir::register_type(c.dtype(logits))), 1);
  const ValueId totals = c.add(ir::PrefixScan{}, {chances}, {c.dtype(chances), from});
  const Generator generator(c);
  const DType dtype = c.dtype_attribute("dtype", DType::I32);
  return c.reduce(dtype, shape, {from[1]}, [&](BodyBuilder& b, const Index& at, const Index& other) {
    const Scalar whole = b.load(totals, {at[0], from[1] - 1});
    const Scalar draw = generator.uniform(b, flatten(at, shape), whole.type()) * whole;
    return cast(min(sum(cast(b.load(totals, {at[0], other[0]}) <= draw, DType::I64)), b.index(from[1] - 1)), dtype);
  });
}

Values dropout(Context& c) {
  const ValueId x = c.float_input(0);
  const Shape shape = c.shape(x);
  const DType mask_type = c.opset() < 10 ? c.dtype(x) : DType::Bool;
  if (c.has_input(2) ? c.known_number(c.input(2)) == 0.0 : c.flag("is_test", true)) {
    dismiss(c, {"ratio", "seed"});
    dismiss_inputs(c, {1});
    return {x, c.filled(mask_type, shape, 1)};
  }
  const DType wide = ir::register_type(c.dtype(x));
  const auto ratio = [&](BodyBuilder& b) {
    const Scalar given =
        c.has_input(1) ? cast(c.load_single(b, c.input(1)), wide) : b.constant(wide, c.float_attribute("ratio", 0.5));
    if (!c.has_input(2)) return given;
    return select(cast(c.load_single(b, c.input(2)), DType::Bool), given, like(given, 0));
  };
  const Generator generator(c);
  const ValueId mask = c.map(DType::Bool, shape, [&](BodyBuilder& b, const Index& at) {
    return generator.uniform(b, flatten(at, shape), wide) >= ratio(b);
  });
  const ValueId y = c.map(c.dtype(x), shape, [&](BodyBuilder& b, const Index& at) {
    return select(b.load(mask, at), b.load(x, at) / (1.0 - ratio(b)), b.constant(wide, 0));
  });
  return {y, c.cast(mask, mask_type)};
}

}  // namespace

void add_random_ops(Registry& ops) {
  ops.add("Bernoulli", bernoulli);
  ops.add("Dropout", dropout);
  ops.add("Multinomial", multinomial);
  ops.add("RandomNormal", distribution(true, false));
  ops.add("RandomNormalLike", distribution(true, true));
  ops.add("RandomUniform", distribution(false, false));
  ops.add("RandomUniformLike", distribution(false, true));
}

}  // namespace smelt::onnx

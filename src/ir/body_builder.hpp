#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::ir {

class BodyBuilder;

/// An instruction's result while its body is being built.
struct Scalar {
  BodyBuilder* builder = nullptr;
  int id = 0;

  DType type() const;
};

/// Builds a Body. Equal instructions are shared, and what is known of indices is folded.
class BodyBuilder {
 public:
  /// `leading` are operands that keep their places even if nothing loads them, as an anchor's factors do.
  /// A load of one gets another place, since a factor may be replaced, or never reach memory.
  explicit BodyBuilder(const Graph& graph, std::vector<ValueId> leading = {});

  /// `value` in the register type of `dtype`.
  Scalar constant(DType dtype, double value);
  Scalar integer(std::int64_t value, DType dtype = DType::I64);
  Scalar boolean(bool value) { return integer(value ? 1 : 0, DType::Bool); }
  Scalar index(const Expr& value);
  Scalar non_negative(const Expr& value);
  /// `0 <= value < extent`
  Scalar in_range(const Expr& value, const Expr& extent);
  /// Whether `index` lies inside `shape`.
  Scalar inside(const Index& index, const Shape& shape);
  /// An I64 scalar as an expression, for a load at a computed index.
  Expr as_index(Scalar value);

  Scalar load(ValueId tensor, Index index, std::optional<Scalar> guard = std::nullopt);
  Scalar accumulator(DType dtype, Accumulated which = Accumulated::Own);
  /// `value`, failing the run where `holds` is false. The run goes on, so a load must still be clamped or guarded.
  Scalar check(Scalar value, Scalar holds, const std::string& message);
  Scalar cast(Scalar value, DType dtype);
  Scalar bitcast(Scalar value, DType dtype);
  Scalar select(Scalar condition, Scalar if_true, Scalar if_false);
  /// A unary operation or a reduction.
  Scalar apply(Op op, Scalar a);
  Scalar apply(Op op, Scalar a, Scalar b);

  /// Returns a replacement for a load, or for its own Accumulator, which arrives as `kAccumulator` at the coordinates.
  using LoadHook = std::function<std::optional<Scalar>(ValueId, const Index&, std::optional<Scalar> guard)>;
  static constexpr ValueId kAccumulator = -1;
  /// Copies `body` in, with coordinate i replaced by `coords[i]`. Where `guard` is false it reads and checks nothing.
  Scalar splice(const Body& body, std::span<const ValueId> operands, const Index& coords,
                std::optional<Scalar> guard = std::nullopt, const LoadHook& hook = {});

  struct Finished {
    Body body;
    std::vector<ValueId> operands;
  };
  /// Keeps what `result` needs, in an order of its own. That in which `a * b + c * d` was added differs between x86 and
  /// Arm.
  Finished finish(Scalar result) const;

  const Instruction& operator[](Scalar value) const { return body_[value.id]; }

 private:
  Scalar add(Instruction instruction);
  Scalar add_simplified(Instruction instruction);
  std::optional<bool> known_truth(Scalar value) const;
  std::optional<Scalar> simplify(Op op, Scalar a, Scalar b);

  const Graph* graph_;
  std::vector<ValueId> operands_;
  std::size_t leading_count_;
  Body body_;
  std::unordered_multimap<std::uint64_t, int> by_hash_;
};

/// A constant of the same type as `model`.
inline Scalar like(Scalar model, double value) { return model.builder->constant(model.type(), value); }
inline Scalar apply(Op op, Scalar a) { return a.builder->apply(op, a); }
inline Scalar apply(Op op, Scalar a, Scalar b) { return a.builder->apply(op, a, b); }
inline Scalar cast(Scalar a, DType dtype) { return a.builder->cast(a, dtype); }
inline Scalar select(Scalar condition, Scalar a, Scalar b) { return a.builder->select(condition, a, b); }
inline Scalar min(Scalar a, Scalar b) { return apply(Op::Min, a, b); }
inline Scalar max(Scalar a, Scalar b) { return apply(Op::Max, a, b); }
inline Scalar equal(Scalar a, Scalar b) { return apply(Op::Equal, a, b); }
inline Scalar operator-(Scalar a) { return apply(Op::Neg, a); }
inline Scalar operator!(Scalar a) { return apply(Op::Not, a); }
inline Scalar operator+(Scalar a, Scalar b) { return apply(Op::Add, a, b); }
inline Scalar operator-(Scalar a, Scalar b) { return apply(Op::Sub, a, b); }
inline Scalar operator*(Scalar a, Scalar b) { return apply(Op::Mul, a, b); }
inline Scalar operator/(Scalar a, Scalar b) { return apply(Op::Div, a, b); }
inline Scalar operator&(Scalar a, Scalar b) { return apply(Op::And, a, b); }
inline Scalar operator|(Scalar a, Scalar b) { return apply(Op::Or, a, b); }
inline Scalar operator<(Scalar a, Scalar b) { return apply(Op::Less, a, b); }
inline Scalar operator<=(Scalar a, Scalar b) { return apply(Op::LessEqual, a, b); }
inline Scalar operator>(Scalar a, Scalar b) { return b < a; }
inline Scalar operator>=(Scalar a, Scalar b) { return b <= a; }
inline Scalar operator+(Scalar a, double b) { return a + like(a, b); }
inline Scalar operator-(Scalar a, double b) { return a - like(a, b); }
inline Scalar operator*(Scalar a, double b) { return a * like(a, b); }
inline Scalar operator/(Scalar a, double b) { return a / like(a, b); }
inline Scalar operator-(double a, Scalar b) { return like(b, a) - b; }
inline Scalar operator/(double a, Scalar b) { return like(b, a) / b; }

}  // namespace smelt::ir

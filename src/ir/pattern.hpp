#pragma once

#include "ir/body.hpp"

// Patterns over a body's instructions. Each is a function of a body and an instruction that says whether it matches:
//
//   int x = 0;
//   if (commutative(Op::Mul, any(x), op(Op::Sigmoid, same(x)))(body, id)) ...
namespace smelt::ir::pattern {

/// Any instruction, which it notes in `id`.
inline auto any(int& id) {
  return [&id](const Body& /*body*/, int at) {
    id = at;
    return true;
  };
}

/// The one that an `any` to its left has noted.
inline auto same(const int& id) {
  return [&id](const Body& /*body*/, int at) { return at == id; };
}

/// A float constant, which it notes in `value`.
inline auto any_constant(double& value) {
  return [&value](const Body& body, int at) {
    if (body[at].op != Op::Constant || !is_float(body[at].type)) return false;
    value = body[at].float_value();
    return true;
  };
}

inline auto constant(double value) {
  return [value](const Body& body, int at) {
    double found = 0;
    return any_constant(found)(body, at) && found == value;
  };
}

/// An operation with these arguments and no others, so `op(Op::Load)` is a load without a guard.
template <class... Arguments>
auto op(Op wanted, Arguments... arguments) {
  return [=](const Body& body, int at) {
    [[maybe_unused]] auto next = body[at].args.begin();
    return body[at].op == wanted && body[at].args.size() == sizeof...(arguments) && (arguments(body, *next++) && ...);
  };
}

/// The same, with its two arguments in either order. `first` is always tried first.
template <class First, class Second>
auto commutative(Op wanted, First first, Second second) {
  return [=](const Body& body, int at) {
    const std::vector<int>& args = body[at].args;
    return body[at].op == wanted &&
           ((first(body, args[0]) && second(body, args[1])) || (first(body, args[1]) && second(body, args[0])));
  };
}

}  // namespace smelt::ir::pattern

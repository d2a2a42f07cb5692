#include <cmath>
#include <limits>

#include "backends/harness.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

SMELT_BACKEND_SUITE(Operations);

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

Tensor edge_values(DType dtype) {
  if (is_float(dtype)) {
    std::vector<double> values{std::nan("")};
    for (const double size : {0.,  1e-40, 1e-20, 1e-4, .3,   .5,   .56,    1.,       1.5, 2.,   2.5,  3.,       3.9,
                              10., 87.,   88.7,  100., 127., 300., 65520., 8388609., 3e9, 1e19, 3e38, kInfinity}) {
      values.insert(values.end(), {size, -size});
    }
    return tensor_of(dtype, {std::ssize(values)}, values);
  }
  const std::vector<std::int64_t> values{0,  1,   -1,   2,     -2,         3,           7,        -7,           63,
                                         64, 255, -129, 65537, 0x7FFFFFFF, 0x100000001, kHighest, -kHighest - 1};
  return integers_of(dtype, {std::ssize(values)}, values);
}

std::vector<Op> ops_between(Op first, Op last) {
  std::vector<Op> ops;
  for (auto op = static_cast<int>(first); op <= static_cast<int>(last); ++op) ops.push_back(static_cast<Op>(op));
  return ops;
}

template <class T>
std::vector<std::string> names_of(const std::vector<T>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const T item : items) names.emplace_back(name_of(item));
  return names;
}

// One row for each item keeps a whole table in one kernel.
template <class T, class Function>
Scalar by_row(BodyBuilder& b, const ir::Expr& row, const std::vector<T>& items, Function function) {
  Scalar result = function(items[0]);
  for (std::int64_t i = 1; i < std::ssize(items); ++i) {
    result = select(b.non_negative(row - i), function(items[i]), result);
  }
  return result;
}

// Each operation on each element of `x`, or on each pair.
ValueId table(ir::Builder& build, ValueId x, const std::vector<Op>& ops) {
  const ir::Expr count = build.shape(x)[0];
  const ir::Shape shape{std::ssize(ops), ir::is_unary(ops[0]) ? 1 : count, count};
  return build.map(
      ir::is_comparison(ops[0]) ? DType::Bool : build.dtype(x), shape, [&](BodyBuilder& b, const Index& at) {
        const Scalar last = b.load(x, {at[2]});
        return by_row(b, at[0], ops,
                      [&](Op op) { return ir::is_unary(op) ? apply(op, last) : apply(op, b.load(x, {at[1]}), last); });
      });
}

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int number = 0; number < 64; ++number) {
    if (const auto dtype = dtype_numbered(number); dtype && dtype != DType::String) dtypes.push_back(*dtype);
  }
  return dtypes;
}

TEST_P(Operations, OnEdgeValuesOfEachRegisterType) {
  for (const DType type : {DType::F32, DType::F64, DType::I64, DType::U64, DType::Bool}) {
    std::vector<Op> unary = ops_between(Op::Neg, Op::Not);
    std::vector<Op> binary = ops_between(Op::Add, Op::ShiftRight);
    if (is_float(type)) {
      unary = ops_between(Op::Neg, Op::Sigmoid);
      std::erase(unary, Op::Not);
      binary = ops_between(Op::Add, Op::Max);
    } else if (type == DType::Bool) {
      unary = {Op::Not};
      binary = ops_between(Op::Min, Op::Xor);
    }
    const ValueId x = given(edge_values(type));
    const Tolerance tolerance = type == DType::F64 ? Tolerance{1e-14, 1e-307} : kElementwise;
    for (const auto& ops : {unary, binary, ops_between(Op::Equal, Op::LessEqual)}) {
      expect(std::string(name_of(type)), table(build, x, ops), tolerance, names_of(ops));
    }
  }
  check();
}

TEST_P(Operations, FunctionsAreAccurateAcrossTheirRange) {
  std::vector<double> values;
  for (int i = -6000; i < 6000; ++i) values.insert(values.end(), {i * 1e-3, i * 0.0181, std::exp2(i * 0.0213)});
  const std::vector ops{Op::Exp, Op::Log, Op::Tanh, Op::Erf, Op::Sigmoid, Op::Sqrt, Op::Round, Op::Floor, Op::Ceil};
  expect("functions", table(build, given(tensor_of(DType::F32, {std::ssize(values)}, values)), ops), kElementwise,
         names_of(ops));
  check();
}

TEST_P(Operations, CastsToEachType) {
  const std::vector<DType> targets = all_dtypes();
  for (const DType type : {DType::F32, DType::F64, DType::I64, DType::U64, DType::Bool}) {
    const ValueId x = given(edge_values(type));
    const ir::Shape shape{std::ssize(targets), build.shape(x)[0]};
    const auto cast_bits = [&](BodyBuilder& b, const Index& at) {
      return by_row(b, at[0], targets, [&](DType target) {
        const Scalar result = cast(b.load(x, {at[1]}), target);
        if (!is_float(target)) return cast(result, DType::U64);
        return select(equal(result, result), b.bitcast(result, DType::U64), b.integer(1, DType::U64));
      });
    };
    expect("from " + std::string(name_of(type)), build.map(DType::U64, shape, cast_bits), kExact, names_of(targets));
  }
  check();
}

TEST_P(Operations, LoadsAndStoresEachType) {
  const std::vector<DType> dtypes = all_dtypes();
  const ValueId floats = given(edge_values(DType::F32));
  std::vector<ValueId> inputs;
  for (const DType dtype : dtypes) {
    inputs.push_back(given(edge_values(dtype)));
    expect("store " + std::string(name_of(dtype)),
           build.map(dtype, build.shape(floats), [&](BodyBuilder& b, const Index& at) { return b.load(floats, at); }));
  }
  const auto load = [&](BodyBuilder& b, const Index& at) {
    return by_row(b, at[0], inputs,
                  [&](ValueId x) { return cast(b.load(x, {at[1]}, b.inside({at[1]}, build.shape(x))), DType::F64); });
  };
  expect("load", build.map(DType::F64, {std::ssize(dtypes), build.shape(floats)[0]}, load), kExact, names_of(dtypes));
  check();
}

TEST_P(Operations, SmallFloatsRoundToEven) {
  std::vector<double> values;
  for (int exponent = -38; exponent < 6; ++exponent) {
    for (int i = 4096 - 40; i < 4096 + 40; ++i) values.push_back(std::ldexp(i % 3 == 0 ? -i : i, exponent));
  }
  const ValueId x = given(tensor_of(DType::F32, {std::ssize(values)}, values));
  for (const DType dtype : {DType::F16, DType::BF16}) expect(std::string(name_of(dtype)), build.cast(x, dtype));
  check();
}

TEST_P(Operations, BitcastsBackToFloats) {
  for (const DType type : {DType::F32, DType::F64}) {
    expect(std::string(name_of(type)), each(given(edge_values(type)), [&](Scalar x) {
             BodyBuilder& b = *x.builder;
             return b.bitcast(apply(Op::Xor, b.bitcast(x, DType::U64), b.integer(0x300, DType::U64)), type);
           }));
  }
  check();
}

TEST_P(Operations, IndexExpressionsRoundDownAndPass32Bits) {
  const ir::Expr n = ir::Expr::symbol(0);
  expect("indices", build.map(DType::I64, {7, 40}, [&](BodyBuilder& b, const Index& at) {
    return b.index((at[1] - 17) / 5 + (at[1] - 9) % (at[0] + 1) * 100 + max(at[0] * at[1], n) * 1000 +
                   min(at[0], at[1]) * 0x123456789 + (at[1] * 0x40000001 - 3) / n);
  }));
  check({{3}, {0}, {std::int64_t{1} << 33}});
}

}  // namespace
}  // namespace smelt::backends

#include "reference/scalar.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace smelt::reference {
namespace {

using ir::Op;

std::int64_t on_integers(Op op, std::int64_t a, std::int64_t b) {
  return apply(op, DType::I64, Register::of_integer(a), Register::of_integer(b)).as_integer();
}

Register from_float(double value, DType to) { return cast(Register::of_float(value), DType::F64, to); }

TEST(Scalar, IntegerOperationsAreTotal) {
  EXPECT_EQ(on_integers(Op::Div, -7, 2), -3);
  EXPECT_EQ(on_integers(Op::Div, 7, 0), 0);
  EXPECT_EQ(on_integers(Op::Div, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(on_integers(Op::Rem, -7, 2), -1);
  EXPECT_EQ(on_integers(Op::Rem, INT64_MIN, -1), 0);
  EXPECT_EQ(on_integers(Op::Pow, -3, 3), -27);
  EXPECT_EQ(on_integers(Op::Pow, -1, -3), -1);
  EXPECT_EQ(on_integers(Op::Pow, 2, -1), 0);
  EXPECT_EQ(on_integers(Op::ShiftLeft, 1, 64), 0);
  EXPECT_EQ(on_integers(Op::ShiftRight, -8, -1), -1);
  EXPECT_FALSE(apply(Op::Less, DType::U64, Register{UINT64_MAX}, Register{1}).as_bool());
}

TEST(Scalar, CastsTruncateSaturateAndThenWrap) {
  EXPECT_EQ(from_float(-2.9, DType::I32).as_integer(), -2);
  EXPECT_EQ(from_float(200, DType::I8).as_integer(), -56);
  EXPECT_EQ(from_float(-1, DType::U4).as_integer(), 15);
  EXPECT_EQ(from_float(1e30, DType::I64).as_integer(), INT64_MAX);
  EXPECT_EQ(from_float(1e30, DType::U64).bits, UINT64_MAX);
  EXPECT_EQ(from_float(NAN, DType::I64).as_integer(), 0);
  EXPECT_TRUE(from_float(NAN, DType::Bool).as_bool());
  EXPECT_EQ(from_float(0.1, DType::F32).as_float(), 0.1F);
  EXPECT_EQ(bitcast(Register::of_float(1), DType::F32, DType::U64).bits, 0x3F800000U);
}

TEST(Scalar, NanWinsInMinAndMax) {
  for (const Op op : {Op::Min, Op::Max}) {
    EXPECT_TRUE(std::isnan(apply(op, DType::F32, Register::of_float(NAN), Register::of_float(1)).as_float()));
    EXPECT_TRUE(std::isnan(apply(op, DType::F32, Register::of_float(1), Register::of_float(NAN)).as_float()));
  }
}

TEST(Scalar, NarrowIntegersKeepToTheLowBits) {
  std::uint8_t byte = 0;
  store(DType::I4, &byte, 0, Register::of_integer(-2), DType::I64);
  EXPECT_EQ(byte, 0x0E);
  EXPECT_EQ(load(DType::I4, &byte, 0).as_integer(), -2);
}

}  // namespace
}  // namespace smelt::reference

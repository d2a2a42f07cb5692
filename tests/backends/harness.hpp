#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "ir/builder.hpp"

namespace smelt::backends {

/// `CpuBaseline` runs without the processor's vector extensions.
enum class Target : std::uint8_t { Cpu, CpuBaseline, Cuda };

/// A float may differ from the reference by `absolute + relative * |reference|`.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};
inline constexpr Tolerance kExact;
/// A few units in the last place of a float; denormal results may be flushed.
inline constexpr Tolerance kElementwise{1e-6, 2e-38};
/// For sums of up to some thousands of terms of about 1 that cancel.
inline constexpr Tolerance kSum{1e-5, 1e-4};

/// Tests build a graph, name the values to compare, and call `check`, which runs it on the back end under test.
class BackendTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// A graph input with these elements.
  ir::ValueId given(const Tensor& tensor);
  /// A graph input of seeded numbers: floats in [-1, 1), integers in [-9, 9] (wrapped, if unsigned).
  ir::ValueId random(const ir::Shape& shape, DType dtype = DType::F32);
  /// A constant of such numbers.
  ir::ValueId weights(const Dims& dims, DType dtype = DType::F32);
  /// `function` of each element of `x`.
  ir::ValueId each(ir::ValueId x, const std::function<ir::Scalar(ir::Scalar)>& function);
  ir::ValueId sum_of(ir::ValueId x, ir::ValueId y);

  /// Makes `value` an output. `rows`, if given, name the positions along its first axis.
  void expect(const std::string& name, ir::ValueId value, Tolerance tolerance = kExact,
              std::vector<std::string> rows = {});
  /// Compiles once, then compares with the reference evaluator at each set of symbols.
  void check(const std::vector<ir::Bindings>& cases = {{}});
  /// Runs on outputs that are poisoned and lie between guard bytes.
  std::vector<Tensor> run(const std::vector<Value>& inputs, const ir::Bindings& symbols);

  ir::Graph graph;
  ir::Builder build{graph};

 private:
  struct Expectation {
    std::string name;
    Tolerance tolerance;
    std::vector<std::string> rows;
  };

  std::vector<std::function<Tensor(const ir::Bindings&)>> feeds_;
  std::vector<Expectation> expectations_;
  std::unique_ptr<Backend> backend_;
  std::shared_ptr<const Program> program_;
  std::unique_ptr<Session> session_;
};

/// Each value is cast to `dtype`.
Tensor tensor_of(DType dtype, const Dims& dims, const std::vector<double>& values);
Tensor integers_of(DType dtype, const Dims& dims, const std::vector<std::int64_t>& values);

std::string target_name(const testing::TestParamInfo<Target>& info);

#define SMELT_BACKEND_SUITE(Suite) \
  using Suite = BackendTest;       \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Target::Cpu, Target::CpuBaseline, Target::Cuda), target_name)

}  // namespace smelt::backends

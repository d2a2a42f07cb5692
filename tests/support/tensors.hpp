#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/error.hpp"

namespace smelt::testing {

/// Uniform in [low, high), cast to `dtype`; Bools are even odds. A seed gives the same values on every machine.
Tensor random_tensor(DType dtype, const Dims& shape, std::uint64_t seed, double low = -1, double high = 1);
Tensor tensor_of(DType dtype, const Dims& shape, const std::vector<double>& values);
std::vector<double> values_of(const Tensor& tensor);

/// Types and shapes are equal, and each element is within `tolerance * max(1, |expected|)`. NaN matches NaN.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);

/// Runs a graph of tensors with the reference evaluator.
std::vector<Tensor> run_reference(const ir::Graph& graph, const std::vector<Tensor>& inputs, ir::Bindings symbols = {});

/// `work` throws an Error of `kind` whose message holds `text`.
::testing::AssertionResult fails_with(ErrorKind kind, const std::string& text, const std::function<void()>& work);

}  // namespace smelt::testing

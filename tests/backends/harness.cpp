#include "backends/harness.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "backends/devices.hpp"
#include "ir/verifier.hpp"
#include "reference/evaluate.hpp"
#include "reference/scalar.hpp"

namespace smelt::backends {
namespace {

using reference::Register;

constexpr std::size_t kGuardBytes = 272;  // A multiple of 16 and no more, as `Arguments` promises.
constexpr std::uint8_t kPoison = 0xE7;

Tensor random_tensor(DType dtype, const Dims& dims, std::size_t seed) {
  std::minstd_rand engine(seed * 7919 + 1);
  engine.discard(4);
  const Tensor tensor(dtype, dims);
  for (std::int64_t i = 0, count = tensor.element_count(); i < count; ++i) {
    const auto bits = static_cast<std::int64_t>(engine() >> 6U);
    if (is_float(dtype)) {
      reference::store(dtype, tensor.data(), i, Register::of_float(static_cast<double>(bits) * 0x1p-24 - 1),
                       DType::F64);
    } else {
      const std::int64_t value = dtype == DType::Bool ? bits % 2 : bits % 19 - 9;
      reference::store(dtype, tensor.data(), i, Register::of_integer(value), DType::I64);
    }
  }
  return tensor;
}

bool agrees(DType dtype, Register actual, Register expected, Tolerance tolerance) {
  if (!is_float(dtype)) return actual.bits == expected.bits;
  const double a = actual.as_float();
  const double e = expected.as_float();
  if (!std::isfinite(e)) return std::isnan(e) ? std::isnan(a) : a == e;
  return std::abs(a - e) <= tolerance.absolute + tolerance.relative * std::abs(e);
}

std::string text_of(DType dtype, Register value) {
  return is_float(dtype) ? testing::PrintToString(value.as_float()) : std::to_string(value.as_integer());
}

void compare(const Tensor& actual, const Tensor& expected, Tolerance tolerance, const std::vector<std::string>& rows) {
  constexpr int kMostReported = 5;
  const DType dtype = expected.dtype();
  const std::int64_t count = expected.element_count();
  int reported = 0;
  for (std::int64_t i = 0; i < count && reported < kMostReported; ++i) {
    const Register a = reference::load(dtype, actual.data(), i);
    const Register e = reference::load(dtype, expected.data(), i);
    if (agrees(dtype, a, e, tolerance)) continue;
    ++reported;
    const std::int64_t row_length = rows.empty() ? count : count / std::ssize(rows);
    ADD_FAILURE() << (rows.empty() ? "" : rows[i / row_length] + ", ") << "element " << i % row_length << " of "
                  << to_string(expected.shape()) << " is " << text_of(dtype, a) << ", not " << text_of(dtype, e);
  }
}

}  // namespace

void BackendTest::SetUp() {
  if (GetParam() == Target::CpuBaseline) hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  if (GetParam() != Target::Cuda) return;
  static const std::optional<std::string> obstacle = cuda_obstacle(0, /*needs_compiler=*/true);
  if (obstacle) GTEST_SKIP() << "no GPU: " << *obstacle;
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

ir::ValueId BackendTest::given(const Tensor& tensor) {
  feeds_.emplace_back([tensor](const ir::Bindings&) { return tensor; });
  return build.input({tensor.dtype(), ir::to_shape(tensor.shape())});
}

ir::ValueId BackendTest::random(const ir::Shape& shape, DType dtype) {
  feeds_.emplace_back([shape, dtype, seed = graph.values.size()](const ir::Bindings& symbols) {
    return random_tensor(dtype, ir::evaluate(shape, symbols), seed);
  });
  return build.input({dtype, shape});
}

ir::ValueId BackendTest::weights(const Dims& dims, DType dtype) {
  return build.constant(random_tensor(dtype, dims, graph.values.size()));
}

ir::ValueId BackendTest::each(ir::ValueId x, const std::function<ir::Scalar(ir::Scalar)>& function) {
  return build.map(build.dtype(x), build.shape(x),
                   [&](ir::BodyBuilder& b, const ir::Index& at) { return function(b.load(x, at)); });
}

ir::ValueId BackendTest::sum_of(ir::ValueId x, ir::ValueId y) {
  const ir::Shape shape = build.shape(x);
  return build.map(build.dtype(x), shape, [&](ir::BodyBuilder& b, const ir::Index& at) {
    return b.load(x, at) + b.load(y, ir::broadcast_index(at, shape, build.shape(y)));
  });
}

void BackendTest::expect(const std::string& name, ir::ValueId value, Tolerance tolerance,
                         std::vector<std::string> rows) {
  graph.outputs.push_back(value);
  expectations_.push_back({name, tolerance, std::move(rows)});
}

void BackendTest::check(const std::vector<ir::Bindings>& cases) {
  ASSERT_FALSE(graph.outputs.empty());
  for (ir::Bindings symbols : cases) {
    SCOPED_TRACE("symbols " + testing::PrintToString(symbols));
    std::vector<Value> inputs;
    inputs.reserve(feeds_.size());
    for (const auto& feed : feeds_) inputs.emplace_back(feed(symbols));
    const std::vector<Tensor> actual = run(inputs, symbols);
    const std::vector<Value> expected = reference::evaluate(graph, inputs, symbols);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      SCOPED_TRACE(expectations_[i].name);
      compare(actual[i], std::get<Tensor>(expected[i]), expectations_[i].tolerance, expectations_[i].rows);
    }
  }
}

std::vector<Tensor> BackendTest::run(const std::vector<Value>& inputs, const ir::Bindings& symbols) {
  if (!session_) {
    ir::verify(graph);
    Settings settings{.hints = symbols, .hint_is_given = std::vector<bool>(symbols.size(), true)};
    settings.options.precision = Precision::Fp32;
    settings.options.cache = false;
    settings.options.threads = GetParam() == Target::Cpu ? 3 : 1;
    backend_ = GetParam() == Target::Cuda ? make_cuda_backend(settings, 0) : make_cpu_backend(settings);
    program_ = backend_->compile(graph);
    backend_->finish();
    session_ = backend_->create_session();
  }

  std::vector<std::shared_ptr<void>> blocks;
  const auto place = [&](const void* data, std::size_t bytes) -> void* {
    std::vector<std::uint8_t> image(bytes + 2 * kGuardBytes, kPoison);
    if (data != nullptr) std::copy_n(static_cast<const std::uint8_t*>(data), bytes, &image[kGuardBytes]);
    blocks.push_back(session_->allocate(image.size()));
    session_->upload(blocks.back().get(), image.data(), image.size());
    return static_cast<std::byte*>(blocks.back().get()) + kGuardBytes;
  };
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const ir::ValueId output : graph.outputs) {
    results.emplace_back(graph.dtype(output), ir::evaluate(graph.shape(output), symbols));
    outputs.push_back(place(nullptr, results.back().byte_count()));
  }
  std::vector<void*> addresses;
  addresses.reserve(inputs.size());
  for (const Value& input : inputs) {
    addresses.push_back(place(std::get<Tensor>(input).data(), std::get<Tensor>(input).byte_count()));
  }

  session_->run(*program_, {addresses, outputs, &symbols});
  session_->synchronize();

  for (std::size_t i = 0; i < results.size(); ++i) {
    std::vector<std::uint8_t> image(results[i].byte_count() + 2 * kGuardBytes);
    session_->download(image.data(), blocks[i].get(), image.size());
    const auto intact = std::count(image.begin(), image.begin() + kGuardBytes, kPoison) +
                        std::count(image.end() - kGuardBytes, image.end(), kPoison);
    EXPECT_EQ(intact, 2 * kGuardBytes) << "a write strayed from " << expectations_[i].name;
    std::copy_n(&image[kGuardBytes], results[i].byte_count(), static_cast<std::uint8_t*>(results[i].data()));
  }
  return results;
}

Tensor tensor_of(DType dtype, const Dims& dims, const std::vector<double>& values) {
  const Tensor tensor(dtype, dims);
  for (std::int64_t i = 0; i < tensor.element_count(); ++i) {
    reference::store(dtype, tensor.data(), i, Register::of_float(values.at(i)), DType::F64);
  }
  return tensor;
}

Tensor integers_of(DType dtype, const Dims& dims, const std::vector<std::int64_t>& values) {
  const Tensor tensor(dtype, dims);
  for (std::int64_t i = 0; i < tensor.element_count(); ++i) {
    reference::store(dtype, tensor.data(), i, Register::of_integer(values.at(i)), DType::I64);
  }
  return tensor;
}

std::string target_name(const testing::TestParamInfo<Target>& info) {
  return info.param == Target::Cpu ? "cpu" : info.param == Target::Cuda ? "cuda" : "cpu_baseline";
}

}  // namespace smelt::backends

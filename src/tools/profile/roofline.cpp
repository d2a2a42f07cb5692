#include "tools/profile/roofline.hpp"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "tools/batch.hpp"
#include "tools/generate.hpp"
#include "tools/timing/timed_runs.hpp"

namespace smelt::tools {
namespace {

constexpr std::int64_t kLargestSide = 4096;
constexpr std::int64_t kSmallestSideOnCpu = 512;
/// A product that takes this long has filled the device.
constexpr double kLongEnoughMs = 10;
/// 128 MiB in and 128 MiB out, which is beyond the caches.
constexpr std::int64_t kCopiedElements = std::int64_t{1} << 25;

/// An ONNX model of one operator, whose inputs and output all have one type and shape. The numbers are ONNX's fields.
std::string model_of(const char* op_type, const std::vector<std::string>& inputs, DType dtype, const Dims& shape) {
  using Writer = protozero::pbf_writer;
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, 8);
  Writer(model, 8).add_int64(2, 17);
  Writer graph(model, 7);
  {
    Writer node(graph, 1);
    for (const std::string& input : inputs) node.add_string(1, input);
    node.add_string(2, "result");
    node.add_string(4, op_type);
  }
  const auto declare = [&](protozero::pbf_tag_type field, const std::string& name) {
    Writer value(graph, field);
    value.add_string(1, name);
    Writer type(value, 2);
    Writer tensor(type, 1);
    tensor.add_int32(1, static_cast<int>(dtype));
    Writer dims(tensor, 2);
    for (const std::int64_t size : shape) Writer(dims, 1).add_int64(1, size);
  };
  for (const std::string& input : inputs) declare(11, input);
  declare(12, "result");
  graph.commit();
  return bytes;
}

/// The inputs repeat one row of random numbers, as zeros would let a GPU run cooler and faster than real data does.
double best_milliseconds(const std::string& model, const BuildOptions& options) {
  const Engine engine = build(std::as_bytes(std::span(model)), options);
  std::vector<Port> rows = engine.inputs();
  const std::int64_t count = std::exchange(rows.front().shape->front().size, -1);
  for (Port& port : rows) port.shape->front().size = -1;
  const Feeds feeds = with_batch(rows, generate_feeds(rows, 0), count);
  const Timing timing = time_runs(engine, feeds, {.warmup_seconds = 0, .seconds = 0.05, .fewest_runs = 3});
  return std::ranges::min(timing.lengths(&TimedRun::compute));
}

std::string main_precision(const Profile& profile) {
  std::map<std::string, double> flops{{"fp32", 0}};
  for (const KernelProfile& kernel : profile.kernels) {
    const std::string& name = kernel.work.precision;
    if (kernel.work.is_product && (name == "fp32" || name == "tf32" || name == "fp16" || name == "bf16")) {
      flops[name] += kernel.work.flops;
    }
  }
  return std::ranges::max_element(flops, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

double Roofline::least_milliseconds(const Work& work) const {
  return 1e3 * std::max(work.bytes / bytes_per_second, work.flops / flops_per_second);
}

Roofline measure_roofline(const Profile& profile, const LoadOptions& options) {
  const bool is_cpu = options.device == "cpu";
  Roofline roofline{.precision = is_cpu ? "fp32" : main_precision(profile)};
  BuildOptions build{options};
  build.on_progress = nullptr;
  build.precision = precision_named(roofline.precision);
  const DType dtype = build.precision == Precision::Fp16   ? DType::F16
                      : build.precision == Precision::Bf16 ? DType::BF16
                                                           : DType::F32;
  double milliseconds = 0;
  for (std::int64_t side = is_cpu ? kSmallestSideOnCpu : kLargestSide;
       side <= kLargestSide && milliseconds < kLongEnoughMs; side *= 2) {
    milliseconds = best_milliseconds(model_of("MatMul", {"a", "b"}, dtype, {side, side}), build);
    const auto flops = static_cast<double>(2 * side * side * side);
    roofline.flops_per_second = std::max(roofline.flops_per_second, 1e3 * flops / milliseconds);
  }
  milliseconds =
      best_milliseconds(model_of("Neg", {"a"}, DType::F32, {kCopiedElements / kLargestSide, kLargestSide}), build);
  roofline.bytes_per_second = 1e3 * 2 * sizeof(float) * kCopiedElements / milliseconds;
  return roofline;
}

}  // namespace smelt::tools

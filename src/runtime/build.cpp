#include <algorithm>
#include <utility>

#include "adapt/port_types.hpp"
#include "adapt/rebatch.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "onnx/import.hpp"
#include "passes/pipeline.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/engine_impl.hpp"
#include "runtime/file/container.hpp"
#include "runtime/file/engine_file.hpp"
#include "runtime/nvtx.hpp"
#include "runtime/plugins/lowering.hpp"
#include "runtime/quantized_build.hpp"

namespace smelt {
namespace {

void report(const LoadOptions& options, std::string_view stage) {
  if (options.on_progress) options.on_progress({.stage = stage});
}

bool is_half(Precision precision) { return precision == Precision::Fp16 || precision == Precision::Bf16; }

void find_mapped(ir::Graph& graph, std::vector<Tensor*>& found) {
  for (ir::ValueInfo& value : graph.values) {
    if (value.constant && is_mapped(value.constant->storage())) found.push_back(&*value.constant);
  }
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph* region : node.regions()) find_mapped(*region, found);
  }
}

/// People export a model again over the file that an engine was built from. Only huge weights stay mapped.
void detach_from_files(ir::Model& model) {
  constexpr std::size_t kMostCopiedBytes = std::size_t{1} << 30U;
  std::vector<Tensor*> mapped;
  find_mapped(model.graph, mapped);
  for (auto& entry : model.defaults) mapped.push_back(&entry.second);
  std::size_t bytes = 0;
  for (const Tensor* tensor : mapped) bytes += tensor->byte_count();
  if (bytes > kMostCopiedBytes) return;
  std::map<std::pair<const void*, std::size_t>, std::shared_ptr<void>> copies;
  for (Tensor* tensor : mapped) {
    std::shared_ptr<void>& copy = copies[{tensor->data(), tensor->byte_count()}];
    if (copy == nullptr) copy = tensor->clone().storage();
    *tensor = Tensor(tensor->dtype(), tensor->shape(), copy);
  }
}

/// Gives the model the inputs and outputs that the caller asks for.
void adapt_ports(ir::Model& model, BuildOptions& options) {
  if (options.rebatch && !adapt::rebatch(model)) runtime::notify(options, "the model's batch is free already");
  if (const auto on_ports = std::exchange(options.on_ports, nullptr)) on_ports(model.inputs, model.outputs, options);
  adapt::set_port_types(model, options.port_types);
}

Engine build_imported(const std::function<ir::Model(const onnx::ImportOptions&)>& import, BuildOptions options) {
  const runtime::NvtxRange range([] { return "build"; });
  quantize::check_calibration_options(options);
  runtime::check_options(options);
  const runtime::DeviceChoice choice = runtime::choose_for_build(options);
  report(options, "reading the model");
  const onnx::Registry operators = runtime::operators_with(runtime::load_plugins(options.plugins));
  ir::Model model = import({&operators, options.shapes});
  report(options, "optimising");
  adapt_ports(model, options);
  passes::optimize(model);
  const quantize::Outcome quantized = runtime::quantize_for(choice.device, model, options);
  detach_from_files(model);
  report(options, "compiling");
  const auto impl = std::make_shared<Engine::Impl>(std::move(model), backends::Settings{options}, choice.device);
  impl->is_timing_only = quantized.is_timing_only;
  if (!choice.obstacle.empty()) runtime::notify(options, "using the CPU: " + choice.obstacle);
  if (choice.device.is_cpu() && is_half(options.precision)) {
    runtime::notify(options,
                    fmt::format("the CPU runs this engine in fp32; {} needs a GPU", name_of(options.precision)));
  }
  return Engine(impl);
}

}  // namespace

Engine build(const std::filesystem::path& onnx_file, const BuildOptions& options) {
  if (is_engine_file(onnx_file)) {
    fail(ErrorKind::File, "'{}' is a Smelt engine, not an ONNX model: load it instead", onnx_file.string());
  }
  return build_imported([&](const auto& settings) { return onnx::import_file(onnx_file, settings); }, options);
}

Engine build(std::span<const std::byte> onnx_bytes, const BuildOptions& options) {
  if (runtime::starts_as_engine(onnx_bytes)) {
    fail(ErrorKind::File, "these bytes are a Smelt engine, not an ONNX model: load its file instead");
  }
  return build_imported([&](const auto& settings) { return onnx::import_bytes(onnx_bytes, settings); }, options);
}

Engine load(const std::filesystem::path& engine_file, const LoadOptions& options) {
  const runtime::NvtxRange range([] { return "load"; });
  backends::Settings settings{.options = {options}};
  runtime::check_options(settings.options);
  report(options, "reading the engine");
  auto [model, built] = runtime::read_engine_file(engine_file);
  if (built.is_timing_only && !options.for_timing) {
    fail(ErrorKind::Unsupported,
         "'{}' is good for timing only, as it was built for int8 with no scales: only 'smelt exec' and 'smelt bench' "
         "run "
         "it. Build it again in fp16, or from a model that is quantised",
         engine_file.string());
  }
  settings.options.precision = built.precision;
  settings.options.shapes = std::move(built.shapes);
  runtime::check_options(settings.options);
  const runtime::DeviceChoice choice = runtime::choose_for_load(options, built.device);
  if (choice.device.kind == built.device) settings.artifacts = std::move(built.artifacts);
  const auto impl = std::make_shared<Engine::Impl>(std::move(model), std::move(settings), choice.device);
  impl->is_timing_only = built.is_timing_only;

  Description now;
  impl->backend->describe(now);
  if (choice.device.kind != built.device || (!choice.device.is_cpu() && now.target != built.target)) {
    runtime::notify(options,
                    fmt::format("'{}' was built for {}, so it was compiled again for {}{}{}{}", engine_file.string(),
                                built.target, now.target, choice.device.is_cpu() ? " (the CPU, in fp32)" : "",
                                choice.obstacle.empty() ? "" : ": ", choice.obstacle));
  }
  return Engine(impl);
}

}  // namespace smelt

#include "compiler/other_targets.hpp"

#include <utility>

#include "backends/devices.hpp"
#include "base/notice.hpp"

namespace smelt::compiler {
namespace {

constexpr int kAbsentGpu = -1;

}  // namespace

void compile_other_targets(Engine::Impl& engine) {
  Description own;
  engine.executable()->backend->describe(own);
  const std::optional<std::string> present = backends::present_architecture(engine.device.index);
  const auto plugins = runtime::load_plugins(engine.settings.options.plugins);
  for (const auto& [name, target] : backends::gpus_named(engine.settings.options.arch)) {
    const auto warning = present != target ? backends::warning_of_newer_code(target) : std::nullopt;
    if (warning) notify(engine.settings.options, *warning);
    if (target == own.target) continue;
    backends::Settings settings = engine.settings;
    settings.options.arch = name;
    settings.options.tuning_seconds = 0;
    const auto backend = backends::make_cuda_backend(settings, kAbsentGpu);
    const runtime::Plan plan = runtime::make_plan(engine.model.graph, *backend, plugins);
    backend->finish();
    engine.other_targets[target] = backend->artifacts();
  }
}

void select_target(io::BuildRecord& record, Device device) {
  const std::optional<std::string> present =
      device.is_cpu() ? std::nullopt : backends::present_architecture(device.index);
  const std::string wanted = present.value_or(record.target);
  if (device.kind == record.device && wanted == record.target) return;
  if (record.device != Device::Kind::Cpu) record.other_targets[record.target] = std::exchange(record.artifacts, {});
  record.artifacts.clear();
  if (auto own = present ? record.other_targets.extract(wanted) : decltype(record.other_targets)::node_type{}) {
    record.device = device.kind;
    record.target = wanted;
    record.artifacts = std::move(own.mapped());
  }
}

void describe_other_targets(const Engine::Impl& engine, Description& description) {
  for (const auto& [name, artifacts] : engine.other_targets) {
    description.stored_targets.push_back({name, backends::oldest_driver_for(artifacts)});
  }
}

}  // namespace smelt::compiler

#include "compiler/saved_engine.hpp"

#include "compiler/device_choice.hpp"

namespace smelt::compiler {

io::BuildRecord record_of(const Engine::Impl& engine) {
  Description description;
  const auto executable = engine.executable();
  executable->backend->describe(description);
  return {.device = engine.device.kind,
          .target = description.target,
          .precision = engine.requested_precision,
          .shapes = engine.settings.options.shapes,
          .artifacts = executable->backend->artifacts(),
          .is_timing_only = engine.is_timing_only,
          .notes = engine.notes,
          .fp32_nodes = engine.settings.options.fp32_nodes,
          .other_targets = engine.other_targets,
          .widened = executable->widened,
          .arch = engine.settings.options.arch,
          .untied = engine.untied ? engine.untied->model() : nullptr};
}

std::shared_ptr<Engine::Impl> restore_engine(io::EngineFile file, BuildOptions options, Device device) {
  io::BuildRecord& built = file.record;
  backends::Settings settings{.options = std::move(options)};
  settings.options.precision = built.precision;
  settings.options.shapes = std::move(built.shapes);
  settings.options.fp32_nodes = std::move(built.fp32_nodes);
  settings.widened = std::move(built.widened);
  if (device.is_cpu() && settings.options.emulate) {
    settings.options.arch = built.arch.empty() && built.device != Device::Kind::Cpu ? built.target : built.arch;
  }
  check_options(settings.options);
  if (device.kind == built.device && !settings.options.graph_only) settings.artifacts = std::move(built.artifacts);
  auto engine = std::make_shared<Engine::Impl>(std::move(file.model), std::move(settings), device);
  engine->is_timing_only = built.is_timing_only;
  engine->notes = std::move(built.notes);
  if (!engine->settings.options.graph_only) engine->other_targets = std::move(built.other_targets);
  if (built.untied) engine->untied = std::make_shared<UntiedVariant>(engine->model, std::move(built.untied));
  return engine;
}

}  // namespace smelt::compiler

#include "runtime/other_targets.hpp"

#include <utility>

#include "backends/cuda/device/discovery.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/target_choice.hpp"
#include "base/fail.hpp"
#include "runtime/device_choice.hpp"
#include "runtime/plugins/lowering.hpp"

namespace smelt::runtime {
namespace {

namespace cuda = backends::cuda;

constexpr int kAbsentGpu = -1;

void warn_of_newer_code(const BuildOptions& options, const cuda::Target& target) {
  const int version = cuda::nvrtc_for(target).major;
  if (target.driver == 0 || version <= std::max(target.driver, cuda::kOldestDriver)) return;
  notify(options,
         fmt::format("the kernels for {} need a driver of CUDA {}, and that board's is usually of CUDA {}: there "
                     "they will be compiled again. To avoid that, build with NVRTC {}. {}",
                     target.name(), version, target.driver, target.driver, cuda::how_to_get_nvrtc(target.driver)));
}

}  // namespace

void compile_other_targets(Engine::Impl& engine) {
  Description own;
  engine.backend->describe(own);
  const std::optional<cuda::Target> present = cuda::present_target(engine.backend->device().index);
  const auto plugins = load_plugins(engine.settings.options.plugins);
  for (const cuda::Target& target : cuda::targets_named(engine.settings.options.arch)) {
    if (!present || present->capability != target.capability) warn_of_newer_code(engine.settings.options, target);
    if (target.name() == own.target) continue;
    backends::Settings settings = engine.settings;
    settings.options.arch = target.name();
    settings.options.tuning_seconds = 0;
    const auto backend = backends::make_cuda_backend(settings, kAbsentGpu);
    const Plan plan = make_plan(engine.model.graph, *backend, plugins);
    backend->finish();
    engine.other_targets[target.name()] = backend->artifacts();
  }
}

void select_target(BuildRecord& record, Device device) {
  const std::optional<cuda::Target> present = device.is_cpu() ? std::nullopt : cuda::present_target(device.index);
  const std::string wanted = present ? present->name() : record.target;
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
    description.stored_targets.push_back({name, cuda::oldest_driver(cuda::recorded_cuda_version(artifacts))});
  }
}

}  // namespace smelt::runtime

#include "backends/devices.hpp"
#include "base/memory_budget.hpp"
#include "compiler/hints.hpp"
#include "compiler/other_targets.hpp"
#include "compiler/precision_choice.hpp"
#include "compiler/saved_engine.hpp"
#include "runtime/describe.hpp"
#include "runtime/engine_impl.hpp"
#include "runtime/footprint.hpp"
#include "runtime/profiler.hpp"

namespace smelt {

Engine::Impl::Impl(ir::Model optimized, backends::Settings build_settings, Device device)
    : model(std::move(optimized)),
      signature(model),
      requested_precision(build_settings.options.precision),
      settings(std::move(build_settings)) {
  compiler::choose_hints(model, settings);
  if (device.is_cpu()) settings.options.precision = compiler::precision_on_cpu(settings.options);
  if (device.is_cpu() && settings.options.emulate && settings.options.precision != Precision::Fp32) {
    settings.emulated_gpu = backends::cuda_arithmetic(settings);
  }
  backend =
      device.is_cpu() ? backends::make_cpu_backend(settings) : backends::make_cuda_backend(settings, device.index);
  plan = runtime::make_plan(model.graph, *backend, runtime::load_plugins(settings.options.plugins));
  backend->finish();
  if (settings.options.memory_limit > 0) {
    Description description;
    runtime::describe_plan(plan, settings.hints, description);
    budget = std::make_shared<MemoryBudget>(settings.options.memory_limit, description.weight_bytes);
  }
}

const std::vector<Port>& Engine::inputs() const { return impl_->model.inputs; }
const std::vector<Port>& Engine::outputs() const { return impl_->model.outputs; }
const Metadata& Engine::metadata() const { return impl_->model.metadata; }
Device Engine::device() const { return impl_->backend->device(); }
Precision Engine::precision() const { return impl_->settings.options.precision; }
const std::map<std::string, Dims>& Engine::tuned_shapes() const { return impl_->settings.options.shapes; }

Description Engine::describe() const {
  Description description;
  impl_->backend->describe(description);
  runtime::describe_plan(impl_->plan, impl_->settings.hints, description);
  description.notes = impl_->notes;
  description.from_cache = impl_->from_cache;
  compiler::describe_other_targets(*impl_, description);
  return description;
}

Profile Engine::outline() const { return runtime::outline_of(impl_->plan, impl_->settings.hints); }

Footprint Engine::footprint(const std::map<std::string, Dims>& shapes) const {
  if (shapes.empty()) return runtime::footprint_of(impl_->plan, impl_->settings.hints);
  return runtime::footprint_of(impl_->plan, compiler::hints_at(impl_->model, impl_->settings.hints, shapes));
}

bool Engine::is_timing_only() const { return impl_->is_timing_only; }

void Engine::save(const std::filesystem::path& path) const {
  io::write_engine_file(path, impl_->model, compiler::record_of(*impl_));
}

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  io::write_engine(impl_->model, compiler::record_of(*impl_), [&](const auto& parts) {
    std::size_t size = 0;
    for (const auto& part : parts) size += part.size();
    bytes.reserve(size);
    for (const auto& part : parts) bytes.insert(bytes.end(), part.begin(), part.end());
  });
  return bytes;
}

std::vector<Finding> diagnose() {
  std::vector<Finding> findings = backends::diagnose_cpu();
  for (Finding& finding : backends::diagnose_cuda()) findings.push_back(std::move(finding));
  return findings;
}

std::string_view version() { return SMELT_VERSION; }

}  // namespace smelt

#include "backends/devices.hpp"
#include "compiler/engine_impl.hpp"
#include "compiler/hints.hpp"
#include "compiler/other_targets.hpp"
#include "compiler/saved_engine.hpp"
#include "runtime/describe.hpp"
#include "runtime/footprint.hpp"
#include "runtime/profiler.hpp"

namespace smelt {

const std::vector<Port>& Engine::inputs() const { return impl_->model.inputs; }
const std::vector<Port>& Engine::outputs() const { return impl_->model.outputs; }
const Metadata& Engine::metadata() const { return impl_->model.metadata; }
Device Engine::device() const { return impl_->device; }
Precision Engine::precision() const { return impl_->settings.options.precision; }
const std::map<std::string, Dims>& Engine::tuned_shapes() const { return impl_->settings.options.shapes; }

Description Engine::describe() const {
  Description description;
  const auto executable = impl_->executable();
  executable->backend->describe(description);
  runtime::describe_plan(executable->plan, impl_->settings.hints, description);
  description.notes = impl_->notes;
  for (const auto& entry : executable->widened)
    description.notes.push_back(entry.first + " overflowed, and is kept in fp32");
  description.from_cache = impl_->from_cache;
  compiler::describe_other_targets(*impl_, description);
  return description;
}

Profile Engine::outline() const { return runtime::outline_of(impl_->executable()->plan, impl_->settings.hints); }

Footprint Engine::footprint(const std::map<std::string, Dims>& shapes) const {
  if (shapes.empty()) return runtime::footprint_of(impl_->executable()->plan, impl_->settings.hints);
  return runtime::footprint_of(impl_->executable()->plan,
                               compiler::hints_at(impl_->model, impl_->settings.hints, shapes));
}

bool Engine::is_timing_only() const { return impl_->is_timing_only; }

Context Engine::create_context() const { return runtime::make_context(impl_); }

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

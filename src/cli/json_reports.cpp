#include "cli/json_reports.hpp"

#include "cli/console.hpp"
#include "tools/json.hpp"

namespace smelt::cli {
namespace {

void print_json(const Json& report) { print_lines(json_text(report)); }

Json to_json(const PortDim& dim) { return dim.size >= 0 ? Json(dim.size) : dim.name.empty() ? Json() : Json(dim.name); }

Json to_json(const KernelInfo& kernel) {
  return {{"name", kernel.name},
          {"place", kernel.place},
          {"precision", kernel.precision},
          {"detail", kernel.detail},
          {"nodes", kernel.nodes}};
}

Json to_json(const Finding& finding) {
  return {{"subject", finding.subject}, {"usable", finding.usable}, {"detail", finding.detail}};
}

Json to_json(const tools::Latency& ms) {
  return {{"min", ms.min}, {"median", ms.median}, {"mean", ms.mean}, {"p90", ms.p90},
          {"p95", ms.p95}, {"p99", ms.p99},       {"max", ms.max}};
}

Json to_json(const Metadata& metadata) {
  return {{"producer_name", metadata.producer_name},
          {"producer_version", metadata.producer_version},
          {"graph_name", metadata.graph_name},
          {"domain", metadata.domain},
          {"description", metadata.description},
          {"model_version", metadata.model_version},
          {"opsets", metadata.opsets},
          {"properties", metadata.properties}};
}

Json to_json(const Footprint& memory) {
  return {{"weights", memory.weights}, {"activations", memory.activations}, {"inputs", memory.inputs},
          {"outputs", memory.outputs}, {"total", memory.total()},           {"is_estimate", memory.is_estimate}};
}

Json to_json(const tools::GpuStatus& gpu) {
  return {{"name", gpu.name},
          {"power_mode", gpu.power_mode},
          {"lowest_clock_mhz", gpu.lowest_clock_mhz},
          {"highest_clock_mhz", gpu.highest_clock_mhz},
          {"clock_limit_mhz", gpu.clock_limit_mhz},
          {"memory_clock_mhz", gpu.memory_clock_mhz},
          {"peak_watts", gpu.peak_watts},
          {"watt_limit", gpu.watt_limit},
          {"peak_celsius", gpu.peak_celsius},
          {"throttling", gpu.throttling}};
}

Json to_json(const tools::Benchmark& result) {
  const std::optional<tools::Copies>& copies = result.copies;
  return {{"batch", result.batch},
          {"runs", result.runs},
          {"latency_ms", to_json(result.latency)},
          {"enqueue_ms", to_json(result.enqueue)},
          {"copy_in_ms", copies ? to_json(copies->upload) : Json()},
          {"copy_out_ms", copies ? to_json(copies->download) : Json()},
          {"runs_per_second", result.runs_per_second},
          {"samples_per_second", result.samples_per_second()},
          {"memory_bytes", to_json(result.memory)},
          {"gpu", result.gpu ? to_json(*result.gpu) : Json()}};
}

Json to_json(const tools::Generation& result) {
  return {{"batch", result.batch},
          {"runs", result.runs},
          {"prompt_tokens", result.prompt_tokens},
          {"new_tokens", result.new_tokens},
          {"prompt_ms", to_json(result.prompt)},
          {"latency_ms", to_json(result.token)},
          {"tokens_per_second", result.tokens_per_second()},
          {"step_bytes", result.step_bytes},
          {"memory_bytes_per_second", result.memory_bytes_per_second},
          {"bandwidth_share", result.bandwidth_share()}};
}

Json to_json(const KernelProfile& entry, const tools::ProfileReport& report) {
  const auto rate = [&](double amount) { return entry.milliseconds > 0 ? 1e3 * amount / entry.milliseconds : 0; };
  const std::optional<double> reached = report.roofline_share(entry);
  Json result = to_json(entry.kernel);
  result.update(
      {{"milliseconds", entry.milliseconds},
       {"share", report.share_of(entry.milliseconds)},
       {"calls", entry.calls},
       {"region", entry.region},
       {"precision", entry.work.precision},
       {"is_product", entry.work.is_product},
       {"flops", entry.work.flops},
       {"bytes", entry.work.bytes},
       {"flops_per_second", rate(entry.work.flops)},
       {"bytes_per_second", rate(entry.work.bytes)},
       {"roofline_share", reached},
       {"bound", reached ? Json(report.roofline->is_memory_bound(entry.work) ? "memory" : "arithmetic") : Json()}});
  return result;
}

Json to_json(const tools::Estimate::Cost& cost) {
  return {{"flops", cost.flops},
          {"bytes", cost.bytes},
          {"activation_bytes", cost.activation_bytes},
          {"milliseconds", cost.milliseconds}};
}

Json to_json(const tools::Estimate& estimate) {
  Json kernels = Json::array();
  for (const tools::Estimate::Kernel& kernel : estimate.kernels) {
    kernels.push_back(to_json(kernel.info));
    kernels.back().update(to_json(kernel));
    kernels.back()["bound"] = kernel.is_memory_bound ? "memory" : "arithmetic";
  }
  Json result = to_json(estimate.total);
  result.update({{"gpu", estimate.gpu.name},
                 {"multiprocessors", estimate.gpu.multiprocessors},
                 {"bytes_per_second", estimate.gpu.bytes_per_second},
                 {"flops_per_second", estimate.gpu.flops_per_second},
                 {"kernels", kernels}});
  return result;
}

Json to_json(const Port& port);

template <class T>
Json list_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(to_json(item));
  return list;
}

Json to_json(const Port& port) {
  return {{"name", port.name},
          {"dtype", name_of(port.dtype)},
          {"shape", port.shape ? list_of(*port.shape) : Json()},
          {"is_sequence", port.is_sequence},
          {"is_optional", port.is_optional},
          {"has_default", port.has_default},
          {"index_limit", port.index_limit}};
}

Json shapes_of(const Feeds& feeds) {
  Json shapes = Json::object();
  for (const auto& [input, value] : feeds) {
    for (const auto& [name, tensor] : tools::tensors_of(input, value)) shapes[name] = tensor.shape();
  }
  return shapes;
}

/// The keys that every report on an engine starts with.
Json engine_facts(const Engine& engine) {
  const Description description = engine.describe();
  Json stored = Json::array();
  for (const StoredTarget& target : description.stored_targets) {
    stored.push_back({{"name", target.name}, {"oldest_driver", target.oldest_driver}});
  }
  return {{"device", to_string(engine.device())},
          {"target", description.target},
          {"stored_targets", stored},
          {"family", description.family},
          {"precision", name_of(engine.precision())},
          {"weight_bytes", description.weight_bytes},
          {"arena_bytes", description.arena_bytes},
          {"live_bytes", description.live_bytes},
          {"workspace_bytes", description.workspace_bytes},
          {"notes", description.notes},
          {"kernels_compiled", description.kernels_compiled},
          {"from_cache", description.from_cache},
          {"timing_only", engine.is_timing_only()}};
}

Json to_json(const ProfiledModel& model) {
  const tools::ProfileReport& report = model.report;
  Json kernels = Json::array();
  for (const KernelProfile& entry : report.profile.kernels) kernels.push_back(to_json(entry, report));
  Json regions = Json::array();
  for (const RegionProfile& region : report.profile.regions) {
    regions.push_back({{"node", region.node},
                       {"role", region.role},
                       {"parent", region.parent},
                       {"runs", region.runs},
                       {"milliseconds", report.region_ms(regions.size())}});
  }
  Json roofline;
  if (const auto& rates = report.roofline) {
    roofline = {{"flops_per_second", rates->flops_per_second},
                {"bytes_per_second", rates->bytes_per_second},
                {"precision", rates->precision}};
  }
  Json result = engine_facts(model.engine);
  result.update({{"model", model.file},
                 {"shapes", shapes_of(model.feeds)},
                 {"total_ms", report.total_ms()},
                 {"whole_run_ms", report.whole_run_ms},
                 {"relation", tools::relate_to_whole_run(report)},
                 {"roofline", roofline},
                 {"advice", tools::advise(report)},
                 {"regions", regions},
                 {"kernels", kernels}});
  return result;
}

}  // namespace

void print_engine_json(const Engine& engine, const std::optional<tools::Estimate>& estimate) {
  Json report = engine_facts(engine);
  report["inputs"] = list_of(engine.inputs());
  report["outputs"] = list_of(engine.outputs());
  report["tuned_shapes"] = engine.tuned_shapes();
  report["metadata"] = to_json(engine.metadata());
  report["kernels"] = list_of(engine.describe().kernels);
  report["estimate"] = estimate ? to_json(*estimate) : Json();
  print_json(report);
}

void print_benchmark_json(const tools::OpenModel& model, const Feeds& feeds, const tools::Benchmark& result) {
  Json report = engine_facts(model.engine);
  report["shapes"] = shapes_of(feeds);
  report.update(to_json(result));
  report["end_to_end_ms"] = to_json(result.copies ? result.copies->end_to_end : result.latency);
  report[model.was_built ? "build_seconds" : "load_seconds"] = model.seconds;
  print_json(report);
}

void print_generation_json(const tools::OpenModel& model, const tools::Generation& result) {
  Json report = engine_facts(model.engine);
  report.update(to_json(result));
  report[model.was_built ? "build_seconds" : "load_seconds"] = model.seconds;
  print_json(report);
}

void print_sweep_json(const tools::OpenModel& model, const tools::Sweep& sweep) {
  Json report = engine_facts(model.engine);
  report.update({{"batches", list_of(sweep.batches)},
                 {"stop_reason", sweep.stop_reason},
                 {"best_batch", sweep.best ? Json(sweep.batches[*sweep.best].batch) : Json()},
                 {"largest_batch", sweep.largest_batch},
                 {"largest_memory_bytes", to_json(sweep.largest_memory)},
                 {"budget_bytes", sweep.budget.bytes},
                 {"budget_source", sweep.budget.source}});
  report[model.was_built ? "build_seconds" : "load_seconds"] = model.seconds;
  print_json(report);
}

std::string profile_json(std::span<const ProfiledModel> models) {
  Json report = to_json(models.front());
  if (const auto& decoder = models.front().decoder) report["generation"] = to_json(decoder->generation);
  if (models.size() > 1) report["beside"] = to_json(models[1]);
  return json_text(report);
}

void print_findings_json(const std::vector<Finding>& findings) {
  print_json({{"version", version()}, {"findings", list_of(findings)}});
}

}  // namespace smelt::cli

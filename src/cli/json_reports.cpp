#include "cli/json_reports.hpp"

#include <nlohmann/json.hpp>

#include "cli/console.hpp"

namespace smelt::cli {
namespace {

using Json = nlohmann::ordered_json;

void print_json(const Json& report) {
  // ASCII with escapes keeps every name exact and harmless to a terminal.
  const std::string text = report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  for (std::size_t start = 0; start < text.size();) {
    const std::string_view line = std::string_view(text).substr(start, text.find('\n', start) - start);
    print(line);
    start += line.size() + 1;
  }
}

Json to_json(const PortDim& dim) { return dim.size >= 0 ? Json(dim.size) : dim.name.empty() ? Json() : Json(dim.name); }

Json to_json(const KernelInfo& kernel) {
  return {{"name", kernel.name}, {"place", kernel.place}, {"detail", kernel.detail}, {"nodes", kernel.nodes}};
}

Json to_json(const KernelTime& time) {
  Json entry = to_json(time.kernel);
  entry["milliseconds"] = time.milliseconds;
  return entry;
}

Json to_json(const Finding& finding) {
  return {{"subject", finding.subject}, {"usable", finding.usable}, {"detail", finding.detail}};
}

Json to_json(const tools::Latency& ms) {
  return {{"min", ms.min}, {"median", ms.median}, {"mean", ms.mean}, {"p90", ms.p90}, {"p99", ms.p99}, {"max", ms.max}};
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
          {"index_limit", port.index_limit ? Json(*port.index_limit) : Json()}};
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
  return {{"device", to_string(engine.device())},
          {"target", description.target},
          {"family", description.family},
          {"precision", name_of(engine.precision())},
          {"weight_bytes", description.weight_bytes},
          {"arena_bytes", description.arena_bytes},
          {"kernels_compiled", description.kernels_compiled}};
}

}  // namespace

void print_engine_json(const Engine& engine) {
  Json report = engine_facts(engine);
  report["inputs"] = list_of(engine.inputs());
  report["outputs"] = list_of(engine.outputs());
  report["tuned_shapes"] = engine.tuned_shapes();
  report["metadata"] = to_json(engine.metadata());
  report["kernels"] = list_of(engine.describe().kernels);
  print_json(report);
}

void print_benchmark_json(const OpenModel& model, const Feeds& feeds, const tools::Benchmark& result) {
  Json report = engine_facts(model.engine);
  report["shapes"] = shapes_of(feeds);
  report["batch"] = result.batch;
  report["runs"] = result.runs;
  report["latency_ms"] = to_json(result.latency);
  report["end_to_end_ms"] = to_json(result.end_to_end.value_or(result.latency));
  report["runs_per_second"] = result.runs_per_second;
  report["samples_per_second"] = result.runs_per_second * static_cast<double>(result.batch);
  report[model.was_built ? "build_seconds" : "load_seconds"] = model.seconds;
  print_json(report);
}

void print_profile_json(const Engine& engine, const Feeds& feeds, const std::vector<KernelTime>& kernels,
                        double total_ms) {
  Json report = engine_facts(engine);
  report["shapes"] = shapes_of(feeds);
  report["total_ms"] = total_ms;
  report["kernels"] = list_of(kernels);
  print_json(report);
}

void print_findings_json(const std::vector<Finding>& findings) {
  print_json({{"version", version()}, {"findings", list_of(findings)}});
}

}  // namespace smelt::cli

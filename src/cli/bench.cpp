#include <fmt/core.h>

#include "cli/console.hpp"
#include "cli/json_reports.hpp"
#include "cli/model.hpp"
#include "cli/verbs.hpp"

namespace smelt::cli {
namespace {

std::string describe(const tools::Latency& ms) {
  return fmt::format("median {:.4f} ms (min {:.4f}, mean {:.4f}, 90% {:.4f}, 99% {:.4f}, max {:.4f})", ms.median,
                     ms.min, ms.mean, ms.p90, ms.p99, ms.max);
}

}  // namespace

void bench_verb(const Arguments& arguments) {
  const OpenModel model = open_model(arguments);
  const Feeds feeds = tools::make_feeds(model.engine, arguments.feeds, notice);
  show_progress({.stage = "timing"});
  const tools::Benchmark result = tools::benchmark(model.engine, feeds, arguments.benchmark);
  clear_progress();
  if (arguments.json) {
    print_benchmark_json(model, feeds, result);
    return;
  }

  const Description description = model.engine.describe();
  std::vector<Row> rows = {{"Inputs", tools::describe_feeds(feeds)}, {"Latency", describe(result.latency)}};
  if (result.end_to_end) rows.push_back({"With copies", describe(*result.end_to_end)});
  rows.push_back({"Throughput", fmt::format("{:.1f} runs/s, {:.1f} samples/s at batch {}", result.runs_per_second,
                                            result.runs_per_second * static_cast<double>(result.batch), result.batch)});
  rows.push_back(
      {"Memory", fmt::format("{} of weights, {} of activations at the tuned shapes",
                             format_bytes(description.weight_bytes), format_bytes(description.arena_bytes))});
  rows.push_back({model.was_built ? "Build" : "Load", fmt::format("{:.2f} s", model.seconds)});
  print(fmt::format("{} runs on {}", result.runs, describe_target(model.engine)));
  print_table(rows, "ll");
}

}  // namespace smelt::cli

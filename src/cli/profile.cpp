#include <fmt/core.h>

#include "cli/console.hpp"
#include "cli/json_reports.hpp"
#include "cli/model.hpp"
#include "cli/verbs.hpp"

namespace smelt::cli {

void profile_verb(const Arguments& arguments) {
  constexpr int kDefaultRuns = 5;
  const Engine engine = open_model(arguments).engine;
  const Feeds feeds = tools::make_feeds(engine, arguments.feeds, notice);
  const std::vector<KernelTime> kernels =
      tools::profile(engine, feeds, arguments.benchmark.runs.value_or(kDefaultRuns));
  double total = 0;
  for (const KernelTime& time : kernels) total += time.milliseconds;
  if (arguments.json) {
    print_profile_json(engine, feeds, kernels, total);
    return;
  }

  std::vector<Row> rows = {{"#", "ms", "Share", "Kernel", "Place", "Detail", "ONNX nodes"}};
  for (const auto& [kernel, ms] : kernels) {
    rows.push_back({std::to_string(rows.size() - 1), fmt::format("{:.4f}", ms),
                    fmt::format("{:.1f}%", total > 0 ? 100 * ms / total : 0), kernel.name, kernel.place, kernel.detail,
                    describe_nodes(kernel)});
  }
  print(fmt::format("Kernels on {}", describe_target(engine)));
  print_table(rows, "rrrllll");
  print(fmt::format("Total {:.4f} ms, with each kernel timed alone; 'smelt bench' times a whole run.", total));
}

}  // namespace smelt::cli

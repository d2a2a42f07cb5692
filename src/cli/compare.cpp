#include "base/fail.hpp"
#include "cli/compare_report.hpp"
#include "cli/console.hpp"
#include "cli/model.hpp"
#include "cli/verbs.hpp"
#include "tools/samples.hpp"

namespace smelt::cli {
namespace {

tools::DataSet data_set_of(const Engine& engine, const Arguments& arguments) {
  if (arguments.feeds.sources.empty()) {
    return {{"the generated inputs"},
            [feeds = tools::make_feeds(engine, arguments.feeds, notice)](std::size_t) { return feeds; }};
  }
  const auto samples = std::make_shared<tools::Samples>(engine.inputs(), arguments.feeds, notice, arguments.labels);
  return {samples->names(), [samples](std::size_t sample) { return samples->read(sample); }};
}

}  // namespace

void compare_verb(const Arguments& arguments) {
  tools::ComparisonOptions options = arguments.comparison;
  options.runs = arguments.benchmark.runs;
  if (const double budget = arguments.build.calibration.max_error; budget > 0 && !options.limits.error) {
    options.limits.error = budget;
  }
  if (!arguments.labels.empty() && arguments.feeds.sources.empty()) {
    fail(ErrorKind::Usage, "--labels needs the samples that they are for; add --input");
  }
  tools::check_options(options, arguments.model);
  const Engine engine = open_model(arguments).engine;
  const tools::DataSet data = data_set_of(engine, arguments);
  const auto scorer =
      arguments.labels.empty() ? nullptr : tools::read_scorer(arguments.labels, data.names, arguments.feeds.image);

  BuildOptions build = arguments.build;
  build.on_notice = notice;
  build.on_progress = show_progress;
  const tools::Comparison comparison = tools::compare(engine, arguments.model, data, scorer.get(), options, build);
  clear_progress();
  (arguments.json ? print_comparison_json : print_comparison)(arguments.model, engine, comparison);
  if (const std::vector<std::string> failures = comparison.failures(); !failures.empty()) {
    std::fflush(stdout);
    fail(ErrorKind::Model, "the engine is beyond tolerance: {}{}", failures.front(),
         failures.size() > 1 ? fmt::format(" (and {} more)", failures.size() - 1) : "");
  }
}

}  // namespace smelt::cli

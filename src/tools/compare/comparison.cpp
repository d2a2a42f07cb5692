#include "tools/compare/comparison.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "tools/stopwatch.hpp"
#include "tools/timing/benchmark.hpp"

namespace smelt::tools {
namespace {

constexpr double kSecondsOfTiming = 0.25;
constexpr std::size_t kMostTimedRuns = 100;

double milliseconds_of(const std::function<void()>& work) {
  const Stopwatch stopwatch;
  work();
  return 1e3 * stopwatch.seconds();
}

/// `first` is the time of a run so far. It stands if it is too long for warming up to matter.
double median_time(const std::function<void()>& work, double first, std::optional<int> runs) {
  constexpr double kLongMilliseconds = 3000;
  if (!runs && first > kLongMilliseconds) return first;
  std::vector<double> times;
  const Stopwatch stopwatch;
  do {
    times.push_back(milliseconds_of(work));
  } while (runs ? std::ssize(times) < *runs : stopwatch.seconds() < kSecondsOfTiming && times.size() < kMostTimedRuns);
  return latency_of(times).median;
}

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

struct Worst {
  double error = -1;
  std::size_t sample = 0;

  void offer(double other_error, std::size_t other_sample) {
    if (other_error > error) *this = {other_error, other_sample};
  }
};

class Comparer {
 public:
  Comparer(const Engine& engine, Reference& reference, const DataSet& data, Scorer* scorer,
           const ComparisonOptions& options)
      : engine_(engine),
        context_(engine.create_context()),
        reference_(reference),
        data_(data),
        scorer_(scorer),
        options_(options) {
    result_.reference = reference.identity();
    result_.samples = data.names;
    result_.precision = coarser(coarsest_precision(engine), result_.reference.precision);
    result_.tolerance = options.limits.error.value_or(default_tolerance(result_.precision));
    for (const std::string& name : reference.outputs()) {
      const auto port = std::ranges::find(engine.outputs(), name, &Port::name);
      positions_.push_back(static_cast<std::size_t>(port - engine.outputs().begin()));
      result_.outputs.push_back({name, port->dtype});
    }
    worst_.resize(positions_.size());
  }

  void add(std::size_t sample) {
    const Feeds feeds = data_.read(sample);
    std::vector<Value> actual;
    std::vector<Value> expected;
    const double own_time = on_side("the engine", sample, [&] { actual = context_.run(feeds); });
    const double other_time = on_side("the reference", sample, [&] { expected = reference_.run(feeds, sample); });
    if (sample == 0) first_times_ = {own_time, other_time};

    Answer own;
    Answer other;
    for (std::size_t i = 0; i < positions_.size(); ++i) {
      OutputComparison& output = result_.outputs[i];
      const Value& value = actual[positions_[i]];
      worst_[i].offer(output.difference.add(value, expected[i], sample, options_.limits.closeness), sample);
      if (const auto* tensor = std::get_if<Tensor>(&value); tensor != nullptr && sample == 0)
        output.shape = tensor->shape();
      std::ranges::move(tensors_of(output.name, value), std::back_inserter(own.outputs));
      std::ranges::move(tensors_of(output.name, expected[i]), std::back_inserter(other.outputs));
    }
    if (sample == 0) find_detector(own, other);
    if (detector_) match(sample, own, other);
    if (scorer_ != nullptr) scorer_->add(sample, feeds, own, other);
  }

  void judge() {
    const Limits& limits = options_.limits;
    if (scorer_ != nullptr) judge_accuracy();
    const auto tolerance_unless = [&](bool is_covered, const std::string& output) {
      is_covered |= limits.accuracy_drop && contains(result_.accuracy->outputs, output);
      const bool applies = !is_covered || limits.error;
      result_.applies_tolerance |= applies;
      return applies ? std::optional(result_.tolerance) : std::nullopt;
    };
    // With nothing to match, a pass would say nothing.
    const bool has_lists = detector_ && detector_->reads_lists() && !result_.detections->matching.is_empty();
    Worst worst = has_lists ? worst_match_ : Worst{};
    if (auto& detections = result_.detections) {
      const auto tolerance =
          has_lists ? tolerance_unless(limits.matched.has_value(), detections->outputs.front()) : std::nullopt;
      detections->breaches = breaches(detections->matching, limits, tolerance);
    }
    for (std::size_t i = 0; i < result_.outputs.size(); ++i) {
      OutputComparison& output = result_.outputs[i];
      const Difference& difference = output.difference;
      const bool holds_detections = detector_ && contains(result_.detections->outputs, output.name);
      output.is_matched = has_lists && holds_detections;
      if (!output.is_matched) {
        const bool is_covered = covers(limits, difference) || (holds_detections && limits.matched);
        output.breaches = breaches(difference, limits, tolerance_unless(is_covered, output.name));
        worst.offer(worst_[i].error, worst_[i].sample);
      } else if (difference.actual_non_finite.total() > difference.expected_non_finite.total()) {
        output.breaches = {"the engine gives more NaN or infinite elements than the reference"};
      }
    }
    result_.worst_sample = worst.sample;
  }

  void time() {
    const Feeds feeds = data_.read(0);
    Latencies& latencies = result_.latencies;
    latencies.engine = median_time([&] { context_.run(feeds); }, first_times_.first, options_.runs);
    if (!engine_.device().is_cpu()) {
      const BenchmarkOptions brief{
          .warmup_seconds = 0.05, .seconds = kSecondsOfTiming, .runs = options_.runs, .times_copies = false};
      latencies.on_device = benchmark(engine_, feeds, brief).latency.median;
    }
    if (!reference_.computes()) return;
    latencies.reference = median_time([&] { reference_.run(feeds, 0); }, first_times_.second, options_.runs);
  }

  void locate(const std::filesystem::path& model, BuildOptions build) {
    const Feeds feeds = data_.read(result_.worst_sample);
    const double tolerance = std::max(result_.tolerance, default_tolerance(result_.precision));
    Location& location =
        result_.location.emplace(tools::locate(context_, reference_, feeds, tolerance, !result_.failures().empty()));
    if (!location.parting || result_.reference.kind == "engine" || model.empty() || is_engine_file(model) ||
        std::filesystem::equivalent(model, result_.reference.file) || !build.plugins.empty()) {
      return;
    }
    build.on_notice = [](std::string_view /*said of the reference already*/) {};
    compare_files(location, *open_reference("", engine_, model, data_.names, build), reference_, feeds);
  }

  Comparison take() { return std::move(result_); }

 private:
  /// Returns the milliseconds that `run` took.
  double on_side(std::string_view side, std::size_t sample, const std::function<void()>& run) const {
    try {
      return milliseconds_of(run);
    } catch (const Error& error) {
      fail(error.kind(), "{} fails on {}: {}", side, data_.names[sample], error.what());
    }
  }

  void find_detector(const Answer& own, const Answer& other) {
    const auto& properties = engine_.metadata().properties;
    const bool is_needed = (scorer_ != nullptr && scorer_->needs_detections()) || options_.limits.matched;
    const bool is_declared = properties.contains("task") && properties.at("task") == "detect";
    detector_ = Detector::of(other.outputs, options_.detections, is_needed || is_declared);
    // Outputs of unlike shapes are a mismatch like any other.
    if (detector_ && !detector_->fits(own.outputs)) detector_.reset();
    if (detector_) {
      result_.detections = {std::string(detector_->format()), detector_->outputs(), options_.detections};
    } else if (is_needed) {
      fail(ErrorKind::Usage,
           "boxes as labels and --min-matched need detections, but the outputs are in no format that "
           "Smelt recognises; name it with --detections");
    }
  }

  void match(std::size_t sample, Answer& own, Answer& other) {
    own.detections = detector_->read(own.outputs);
    other.detections = detector_->read(other.outputs);
    own.detections.resize(std::max(own.detections.size(), other.detections.size()));
    other.detections.resize(own.detections.size());
    for (std::size_t image = 0; image < own.detections.size(); ++image) {
      worst_match_.offer(
          result_.detections->matching.add(own.detections[image], other.detections[image], options_.detections,
                                           std::min(result_.tolerance, kWidestScoreMargin)),
          sample);
    }
  }

  void judge_accuracy() {
    Accuracy& accuracy = result_.accuracy.emplace(scorer_->finish());
    if (scorer_->needs_detections()) accuracy.outputs = result_.detections->outputs;
    const Accuracy::Measure& headline = accuracy.measures.front();
    const std::optional<double> most = options_.limits.accuracy_drop;
    constexpr double kRounding = 1e-12;
    if (most && headline.reference - headline.engine > *most + kRounding) {
      result_.accuracy_breaches.push_back(fmt::format("{} drops from {:.4f} to {:.4f}, by more than {}", headline.title,
                                                      headline.reference, headline.engine, *most));
    }
  }

  static constexpr double kWidestScoreMargin = 0.1;

  const Engine& engine_;
  Context context_;
  Reference& reference_;
  const DataSet& data_;
  Scorer* scorer_;
  const ComparisonOptions& options_;
  Comparison result_;
  std::vector<std::size_t> positions_;  ///< Of the compared outputs, among the engine's.
  std::vector<Worst> worst_;            ///< By output.
  Worst worst_match_;
  std::optional<Detector> detector_;
  std::pair<double, double> first_times_;
};

}  // namespace

std::vector<std::string> Comparison::failures() const {
  std::vector<std::string> all;
  const auto add = [&](const std::string& subject, const std::vector<std::string>& breaches) {
    for (const std::string& breach : breaches) all.push_back(fmt::format("{}: {}", subject, breach));
  };
  for (const OutputComparison& output : outputs) add(fmt::format("output '{}'", output.name), output.breaches);
  if (detections) add("detections", detections->breaches);
  add("accuracy", accuracy_breaches);
  return all;
}

void check_options(const ComparisonOptions& options, const std::filesystem::path& model) {
  check_reference(options.against, model);
  if (options.locates && holds_saved_outputs(options.against)) {
    fail(ErrorKind::Usage,
         "--locate needs the tensors inside the reference, which saved outputs lack; give --against an "
         "ONNX file or an engine");
  }
}

Comparison compare(const Engine& engine, const std::filesystem::path& model, const DataSet& data, Scorer* scorer,
                   const ComparisonOptions& options, const BuildOptions& build) {
  check_options(options, model);
  if (options.limits.accuracy_drop && scorer == nullptr) fail(ErrorKind::Usage, "--max-accuracy-drop needs --labels");
  const auto report = [&](const Progress& progress) {
    if (build.on_progress) build.on_progress(progress);
  };
  report({.stage = "opening the reference"});
  const std::unique_ptr<Reference> reference = open_reference(options.against, engine, model, data.names, build);
  Comparer comparer(engine, *reference, data, scorer, options);
  for (std::size_t sample = 0; sample < data.names.size(); ++sample) {
    report({"comparing", sample, data.names.size()});
    comparer.add(sample);
  }
  comparer.judge();
  report({.stage = "timing"});
  comparer.time();
  if (options.locates) {
    report({.stage = "locating"});
    comparer.locate(model, build);
  }
  Comparison result = comparer.take();
  const auto ranks = [](const OutputComparison& output) {
    return output.difference.rankings > 0 && !output.is_matched;
  };
  if (options.limits.top1 && result.failures().empty() && std::ranges::none_of(result.outputs, ranks)) {
    fail(ErrorKind::Usage, "no output holds scores to rank, so --min-top1 would test nothing; leave it out");
  }
  return result;
}

}  // namespace smelt::tools

#include "compiler/quantize/quantize.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/notice.hpp"
#include "compiler/quantize/calibration/assumed_ranges.hpp"
#include "compiler/quantize/calibration/calibrator.hpp"
#include "compiler/quantize/rewrite.hpp"
#include "compiler/quantize/search.hpp"
#include "compiler/quantize/summary.hpp"
#include "ir/verifier.hpp"
#include "runtime/feeds.hpp"

namespace smelt::quantize {
namespace {

constexpr std::size_t kSamplesForBudget = 32;
constexpr std::size_t kSamplesForSensitivity = 8;

bool is_eight_bit(Precision precision) { return precision == Precision::Int8 || precision == Precision::Fp8; }

/// With a budget and no word on precision, the search starts from the fastest.
Precision starting_precision(const BuildOptions& options) {
  return options.precision == Precision::Tf32 && options.calibration.max_error > 0 ? Precision::Int8
                                                                                   : options.precision;
}

bool has_scales(const ir::Graph& graph) {
  const auto is_quantised = [](std::string_view origin) {
    const std::string_view type = origin.substr(0, origin.find(' '));
    return type.ends_with("uantizeLinear") || type.starts_with("QLinear") || type.ends_with("Integer");
  };
  return std::ranges::any_of(graph.nodes, [&](const ir::Node& node) {
    return (node.anchor() != nullptr && bits_of(graph.dtype(node.inputs[0])) == 8) ||
           std::ranges::any_of(node.origins, is_quantised) ||
           std::ranges::any_of(node.regions(), [](const ir::Graph* region) { return has_scales(*region); });
  });
}

bool has_products_in_regions(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const ir::Node& node) {
    return std::ranges::any_of(node.regions(), [](const ir::Graph* region) {
      return !quantizable_products(*region).empty() || has_products_in_regions(*region);
    });
  });
}

class Job {
 public:
  Job(ir::Model& model, BuildOptions options, const Compile& compile, Products products)
      : model_(model),
        graph_(model.graph),
        options_(std::move(options)),
        given_(options_.calibration),
        compile_(compile),
        products_(std::move(products)),
        labels_(tensor_labels(graph_)),
        tried_(given_.max_error > 0 ? kSamplesForBudget : kSamplesForSensitivity),
        outcome_{options_.precision} {}

  Outcome run(const FullyFolded& fully_folded) {
    if (!given_.file.empty()) load(fully_folded);
    if (given_.samples && (given_.file.empty() || given_.max_error > 0)) read_samples();
    if (!given_.samples && given_.file.empty()) {
      calibration_ = made_up_calibration(graph_, products_);
      outcome_.is_timing_only = true;
      outcome_.notes.emplace_back("the scales are made up, so the engine is good for timing only");
    }
    drop_products_without_range();
    const Products in_float = choose_float_products();
    calibration_.kept_in_float.clear();
    for (const int position : in_float) calibration_.kept_in_float.insert(label(node_at(graph_, position).outputs[0]));
    if (!given_.save_as.empty()) save_calibration(given_.save_as, calibration_);
    products_ = without(products_, in_float);
    if (!in_float.empty()) outcome_.notes.push_back("kept in float for accuracy: " + list(in_float));
    if (is_eight_bit(options_.precision) && has_products_in_regions(graph_)) {
      outcome_.notes.emplace_back("products inside If and Loop stay in float");
    }
    rewrite_products(graph_, products_, calibration_, options_.precision);
    ir::verify(model_);
    return outcome_;
  }

 private:
  const std::string& label(ir::ValueId value) const { return labels_[static_cast<std::size_t>(value)]; }

  std::string list(const Products& products) const {
    std::string text;
    for (const int position : products) text += (text.empty() ? "" : ", ") + label_of(node_at(graph_, position));
    return text;
  }

  void load(const FullyFolded& fully_folded) {
    calibration_ = load_calibration(given_.file, graph_, products_, fully_folded);
    outcome_.notes.push_back(fmt::format("the scales are from '{}' ({})", given_.file.string(), calibration_.method));
  }

  /// A budget is checked on samples that set no range, as those would flatter it.
  void read_samples() {
    std::optional<Calibrator> calibrator;
    if (given_.file.empty() && !products_.empty()) calibrator.emplace(model_, products_, given_, compile_);
    const runtime::Signature signature(model_);
    std::size_t count = 0;
    given_.samples(model_.inputs, [&](const Feeds& sample) {
      if (options_.on_progress) options_.on_progress({.stage = "calibrating", .done = count});
      check_sample(signature, sample, ++count);
      const bool holds_out = calibrator && given_.max_error > 0;
      const std::optional<Feeds> spare = holds_out && count % 2 == 1 ? sample : tried_.offer(sample);
      if (calibrator && !holds_out) calibrator->observe(sample);
      if (holds_out && spare) calibrator->observe(*spare);
    });
    if (count == 0) fail(ErrorKind::Usage, "there are no samples to calibrate with: give some real inputs");
    if (tried_.samples().empty()) {
      fail(ErrorKind::Usage, "a budget of error needs two samples or more, as half of them are kept to check it");
    }
    if (!calibrator) {
      if (given_.file.empty()) calibration_.model = fingerprint(graph_);
      return;
    }
    calibration_ = calibrator->finish();
    work_per_sample_ = calibrator->work_per_sample();
    outcome_.notes.push_back(
        fmt::format("the scales are from {} samples ({})", calibration_.sample_count, calibration_.method));
  }

  void check_sample(const runtime::Signature& signature, const Feeds& sample, std::size_t number) const {
    std::vector<Value> values;
    ir::Bindings symbols(model_.symbol_names.size());
    try {
      signature.bind_feeds(sample, {}, values, symbols);
    } catch (const Error& error) {
      fail(error.kind(), "calibration sample {}: {}", number, error.what());
    }
  }

  void drop_products_without_range() {
    Products lacking;
    std::ranges::copy_if(products_, std::back_inserter(lacking), [&](int position) {
      return !calibration_.ranges.contains(label(node_at(graph_, position).inputs[0]));
    });
    if (lacking.empty()) return;
    const std::string& example = label(node_at(graph_, lacking[0]).inputs[0]);
    if (lacking == products_ && !given_.file.empty()) {
      fail(ErrorKind::Usage,
           "'{}' has no scale for any tensor that is to be quantised, such as '{}': it belongs to another model or "
           "export. Calibrate this one",
           given_.file.string(), example);
    }
    const std::string source = given_.file.empty() ? "the samples give" : fmt::format("'{}' has", given_.file.string());
    smelt::notify(options_,
                  fmt::format("{} no scale for the inputs of {} of {} layers, such as '{}': they stay in float", source,
                              lacking.size(), products_.size(), example));
    outcome_.notes.push_back("kept in float for want of a scale: " + list(lacking));
    products_ = without(products_, lacking);
  }

  Products choose_float_products() {
    if (given_.max_error > 0) return meet_budget();
    if (work_per_sample_ > 0 && options_.precision == Precision::Int8) {
      const Trial trial(model_, tried_.samples(), compile_, Yardstick::Spread);
      return Search(model_, products_, calibration_, trial, options_).find_disproportionate(work_per_sample_);
    }
    Products listed;
    std::ranges::copy_if(products_, std::back_inserter(listed), [&](int position) {
      return calibration_.kept_in_float.contains(label(node_at(graph_, position).outputs[0]));
    });
    return listed;
  }

  Products meet_budget() {
    const Trial trial(model_, tried_.samples(), compile_, Yardstick::Norm);
    const Search::Mix mix = Search(model_, products_, calibration_, trial, options_).meet(given_.max_error);
    outcome_.precision = mix.precision;
    outcome_.notes.push_back(
        fmt::format("the worst relative error on {} samples is {:.3g}, within {:g}; plain {} has {:.3g}", trial.size(),
                    mix.error, given_.max_error, name_of(options_.precision), mix.plain_error));
    if (mix.precision != options_.precision)
      outcome_.notes.emplace_back("16 bits miss that budget: the engine is fp32");
    return mix.in_float;
  }

  ir::Model& model_;
  ir::Graph& graph_;
  BuildOptions options_;
  const CalibrationOptions& given_;
  const Compile& compile_;
  Products products_;
  std::vector<std::string> labels_;
  Calibration calibration_;
  Reservoir tried_;
  double work_per_sample_ = 0;
  Outcome outcome_;
};

}  // namespace

void check_calibration_options(const BuildOptions& options) {
  const CalibrationOptions& given = options.calibration;
  if (!(given.percentile > 0 && given.percentile <= 100)) {
    fail(ErrorKind::Usage, "the percentile is {}, but must be above 0 and at most 100", given.percentile);
  }
  if (!(given.smoothing >= 0 && given.smoothing <= 1)) {
    fail(ErrorKind::Usage, "the smoothing is {}, but must be from 0 to 1", given.smoothing);
  }
  if (!std::isfinite(given.max_error) || given.max_error < 0) {
    fail(ErrorKind::Usage, "the budget of error is {}, but must be positive, such as 0.01", given.max_error);
  }
  if (given.max_error > 0 && !given.samples) {
    fail(ErrorKind::Usage,
         "a budget of error needs real inputs to measure it on: add --calibrate FOLDER, or calibration=");
  }
  if (!given.save_as.empty() && !given.samples && given.file.empty()) {
    fail(ErrorKind::Usage, "there is no calibration to save: add --calibrate FOLDER, or calibration=");
  }
  const bool asks_for_scales = !given.file.empty() || !given.save_as.empty() || (given.samples && given.max_error == 0);
  if (asks_for_scales && !is_eight_bit(starting_precision(options))) {
    fail(ErrorKind::Usage,
         "calibration is for int8 and fp8, but the precision is {}: choose one of those, or leave it out",
         name_of(options.precision));
  }
}

Outcome quantize(ir::Model& model, const BuildOptions& options, const Compile& compile,
                 const std::function<bool(const ir::Node&)>& is_pinned, const FullyFolded& fully_folded) {
  BuildOptions chosen = options;
  chosen.precision = starting_precision(options);
  const bool is_narrow = is_eight_bit(chosen.precision);
  const bool lacks_scales = is_narrow && !options.calibration.is_given() && !has_scales(model.graph);
  if (lacks_scales && !options.for_timing) {
    fail(ErrorKind::Usage,
         "{} needs scales, and the model has none. Give real inputs to calibrate with (--calibrate FOLDER, or "
         "calibration= in Python), a saved calibration or TensorRT's cache (--calibration-file FILE), or a model that "
         "is quantised already; or choose fp16",
         name_of(chosen.precision));
  }
  Outcome outcome{chosen.precision};
  if (lacks_scales || options.calibration.is_given()) {
    Products products = is_narrow ? quantizable_products(model.graph) : Products{};
    std::erase_if(products, [&](int position) { return is_pinned(node_at(model.graph, position)); });
    outcome = Job(model, std::move(chosen), compile, std::move(products)).run(fully_folded);
  }
  const std::string share = share_in_eight_bits(model.graph);
  if (!share.empty() || is_narrow) {
    outcome.notes.insert(outcome.notes.begin(), share.empty() ? "no product is in 8 bits" : share);
  }
  return outcome;
}

}  // namespace smelt::quantize

#include "quantize/search.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "quantize/rewrite.hpp"

namespace smelt::quantize {
namespace {

constexpr std::size_t kMostUnits = 64;
constexpr std::size_t kSamplesForRanking = 8;

double mean_square(const std::vector<double>& errors) {
  return std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0) / static_cast<double>(errors.size());
}

void append(Products& to, const Products& more) {
  to.insert(to.end(), more.begin(), more.end());
  std::ranges::sort(to);
}

}  // namespace

Products without(const Products& all, const Products& some) {
  Products rest;
  std::ranges::set_difference(all, some, std::back_inserter(rest));
  return rest;
}

Search::Search(const ir::Model& model, Products products, const Calibration& calibration, const Trial& trial,
               const BuildOptions& options)
    : model_(model), products_(std::move(products)), calibration_(calibration), trial_(trial), options_(options) {}

std::vector<double> Search::errors(const Products& quantized, Precision rest, std::size_t samples) const {
  ir::Model variant = model_;
  rewrite_products(variant.graph, quantized, calibration_, options_.precision);
  return trial_.errors(std::move(variant), rest, samples);
}

std::vector<Search::Unit> Search::rank_units(std::size_t most, std::size_t samples) const {
  // Products that read one tensor share its rounding, and may be one kernel. A deep model's neighbours are pooled.
  std::map<ir::ValueId, std::size_t> numbers;
  for (const int position : products_) numbers.try_emplace(node_at(model_.graph, position).inputs[0], numbers.size());
  std::vector<Unit> units(std::min(numbers.size(), most));
  for (const int position : products_) {
    const ir::Node& product = node_at(model_.graph, position);
    Unit& unit = units[numbers.at(product.inputs[0]) * units.size() / numbers.size()];
    unit.products.push_back(position);
    unit.work += std::max(work_of(model_.graph, product), 1.0);
  }
  for (std::size_t done = 0; Unit & unit : units) {
    if (options_.on_progress) options_.on_progress({"trying each layer in 8 bits", done++, units.size()});
    unit.squared_error = mean_square(errors(unit.products, Precision::Fp32, samples));
  }
  std::ranges::stable_sort(units, std::greater(), [](const Unit& unit) { return unit.squared_error / unit.work; });
  return units;
}

Products Search::find_disproportionate(double work) const {
  constexpr double kHarmlessError = 0.003;
  constexpr double kMostWorkInFloat = 0.35;  // A transformer's products after its GELUs are a third.
  constexpr double kLeastDisproportion = 2;
  // The multiplications that the search may take: some seconds of a desktop's time.
  constexpr double kAffordableWork = 2e12;
  if (mean_square(errors(products_, Precision::Fp32, kSamplesForRanking)) <= kHarmlessError * kHarmlessError) return {};
  const auto runs = static_cast<std::size_t>(std::clamp(kAffordableWork / work, 8.0, 1e6));
  const std::vector<Unit> units =
      rank_units(std::min(runs, kMostUnits), std::clamp<std::size_t>(runs / kMostUnits, 1, kSamplesForRanking));

  double error_left = 0;
  double work_left = 0;
  for (const Unit& unit : units) {
    error_left += unit.squared_error;
    work_left += unit.work;
  }
  const double least_work_left = work_left * (1 - kMostWorkInFloat);
  Products kept;
  for (const Unit& unit : units) {
    if (error_left <= kHarmlessError * kHarmlessError) break;
    if (unit.squared_error / error_left < kLeastDisproportion * unit.work / work_left) break;
    if (work_left - unit.work < least_work_left) continue;
    append(kept, unit.products);
    error_left -= unit.squared_error;
    work_left -= unit.work;
  }
  return kept;
}

Search::Mix Search::meet(double budget) const {
  // Other samples may do worse than the worst of these, and the more so the fewer these are.
  const double target = budget / (1.05 + 1 / static_cast<double>(trial_.size()));
  const auto attempt = [&](const Products& in_float) {
    if (options_.on_progress) options_.on_progress({.stage = "trying mixes of precisions"});
    return std::ranges::max(errors(without(products_, in_float), options_.precision, trial_.size()));
  };
  const double plain = attempt({});
  if (plain <= target) return {{}, options_.precision, plain, plain};
  Mix best{products_, options_.precision, products_.empty() ? plain : attempt(products_), plain};
  if (best.error > target) return {products_, Precision::Fp32, 0, plain};

  const auto takes = [&](const Products& in_float) {
    const double error = attempt(in_float);
    if (error <= target) best = {in_float, options_.precision, error, plain};
    return error <= target;
  };
  std::vector<Unit> units = rank_units(kMostUnits, kSamplesForRanking);
  std::size_t too_few = 0;
  while (too_few + 1 < units.size()) {
    const std::size_t count = (too_few + units.size()) / 2;
    Products in_float;
    for (const Unit& unit : std::span(units).first(count)) append(in_float, unit.products);
    if (takes(in_float)) {
      units.resize(count);
    } else {
      too_few = count;
    }
  }
  // The last one to move up may have made room for earlier ones to come back.
  constexpr std::size_t kMostReturns = 4;
  units.pop_back();
  std::ranges::stable_sort(units, {}, &Unit::squared_error);
  for (const Unit& unit : std::span(units).first(std::min(units.size(), kMostReturns))) {
    if (!takes(without(best.in_float, unit.products))) break;
  }
  return best;
}

}  // namespace smelt::quantize

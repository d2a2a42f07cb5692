#include "tools/compare/matching.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace smelt::tools {
namespace {

struct Pair {
  double overlap;
  std::size_t actual;
  std::size_t expected;
};

/// Boxes with no area overlap nothing, so their numbers say how alike they are.
double likeness_of(const Box& actual, const Box& expected) {
  if (area_of(actual) > 0 || area_of(expected) > 0) return overlap_of(actual, expected);
  Norms norms;
  for (std::size_t side = 0; side < actual.size(); ++side) norms.add(actual[side], expected[side]);
  return 1 - norms.relative_error();
}

/// The closest first.
std::vector<Pair> possible_pairs(const Detections& actual, const Detections& expected,
                                 const DetectionOptions& options) {
  std::vector<Pair> pairs;
  for (std::size_t own = 0; own < actual.size(); ++own) {
    for (std::size_t other = 0; other < expected.size(); ++other) {
      if (std::max(actual[own].score, expected[other].score) < options.min_score) break;
      if (actual[own].label != expected[other].label) continue;
      const double overlap = likeness_of(actual[own].box, expected[other].box);
      if (overlap >= options.min_overlap) pairs.push_back({overlap, own, other});
    }
  }
  std::ranges::stable_sort(pairs, std::greater{}, &Pair::overlap);
  return pairs;
}

std::int64_t count_unpaired(const Detections& detections, const std::vector<bool>& is_paired, double least_score) {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < detections.size(); ++i)
    count += !is_paired[i] && detections[i].score >= least_score ? 1 : 0;
  return count;
}

}  // namespace

double Matching::add(const Detections& actual, const Detections& expected, const DetectionOptions& options,
                     double margin) {
  Matching image;
  std::vector<bool> actual_is_paired(actual.size());
  std::vector<bool> expected_is_paired(expected.size());
  for (const auto& [overlap, own, other] : possible_pairs(actual, expected, options)) {
    if (actual_is_paired[own] || expected_is_paired[other]) continue;
    actual_is_paired[own] = expected_is_paired[other] = true;
    ++image.matched;
    overlap_sum += overlap;
    for (std::size_t side = 0; side < 4; ++side) image.boxes.add(actual[own].box[side], expected[other].box[side]);
    image.scores.add(actual[own].score, expected[other].score);
  }
  image.missed = count_unpaired(expected, expected_is_paired, options.min_score + margin);
  image.extra = count_unpaired(actual, actual_is_paired, options.min_score + margin);
  matched += image.matched;
  missed += image.missed;
  extra += image.extra;
  boxes.add(image.boxes);
  scores.add(image.scores);
  return image.error();
}

double Matching::matched_share() const {
  return is_empty() ? 1 : static_cast<double>(matched) / static_cast<double>(matched + missed + extra);
}

double Matching::mean_overlap() const { return matched > 0 ? overlap_sum / static_cast<double>(matched) : 0; }

double Matching::error() const {
  return std::max({1 - matched_share(), boxes.relative_error(), scores.relative_error()});
}

std::vector<std::string> breaches(const Matching& matching, const Limits& limits, std::optional<double> tolerance) {
  std::vector<std::string> found;
  const std::optional<double> least = limits.matched ? limits.matched : tolerance ? 1 - *tolerance : tolerance;
  if (least && matching.matched_share() < *least) {
    found.push_back(fmt::format("{} are missed and {} are extra, so the share matched, {:.4g}, is below {:g}",
                                matching.missed, matching.extra, matching.matched_share(), *least));
  }
  for (const auto& [part, norms] : {std::pair{"boxes", matching.boxes}, std::pair{"scores", matching.scores}}) {
    if (!tolerance || norms.relative_error() <= *tolerance) continue;
    found.push_back(fmt::format("the relative error of the matched {}, {:.3g}, is above {:g}", part,
                                norms.relative_error(), *tolerance));
  }
  return found;
}

}  // namespace smelt::tools

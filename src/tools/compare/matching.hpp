#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/compare/detections.hpp"
#include "tools/compare/difference.hpp"
#include "tools/compare/tolerance.hpp"

namespace smelt::tools {

/// How the engine's detections pair with the reference's, over any number of images.
struct Matching {
  /// Pairs each confident detection with the one of its class that overlaps it most, whatever that one's score. One
  /// that is confident by less than `margin` needs no partner, as the model may have cut that off. Returns the image's
  /// own `error`.
  double add(const Detections& actual, const Detections& expected, const DetectionOptions& options, double margin);

  bool is_empty() const { return matched + missed + extra == 0; }
  double matched_share() const;
  double mean_overlap() const;
  /// The greatest of the share unmatched and the relative errors of matched boxes and scores.
  double error() const;

  std::int64_t matched = 0;
  std::int64_t missed = 0;  ///< The reference's alone.
  std::int64_t extra = 0;   ///< The engine's alone.
  double overlap_sum = 0;
  Norms boxes;
  Norms scores;
};

/// As `breaches` of a difference.
std::vector<std::string> breaches(const Matching& matching, const Limits& limits, std::optional<double> tolerance);

}  // namespace smelt::tools

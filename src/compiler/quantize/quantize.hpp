#pragma once

#include <string>
#include <vector>

#include "compiler/quantize/calibration/calibration_file.hpp"
#include "compiler/quantize/trial.hpp"

namespace smelt::quantize {

/// Throws if `options.calibration` is out of range, or has no use at the precision.
void check_calibration_options(const BuildOptions& options);

struct Outcome {
  Precision precision;  ///< To build in. Only a budget of error makes it differ from the one asked for.
  bool is_timing_only = false;
  std::vector<std::string> notes{};
};

/// Rewrites an optimised model for `options.precision` and `options.calibration`, if they ask for anything.
/// `is_pinned` tells the nodes that must stay in float.
Outcome quantize(ir::Model& model, const BuildOptions& options, const Compile& compile,
                 const std::function<bool(const ir::Node&)>& is_pinned, const FullyFolded& fully_folded);

}  // namespace smelt::quantize

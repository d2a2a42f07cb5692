#pragma once

#include <optional>
#include <string>
#include <vector>

#include "smelt/options.hpp"
#include "tools/compare/options.hpp"
#include "tools/feeds.hpp"
#include "tools/profile/roofline.hpp"
#include "tools/timing/sweep.hpp"

namespace smelt::cli {

struct Arguments;
using Verb = void (*)(const Arguments&);

/// Everything that the command line can say. Each verb reads its part.
struct Arguments {
  /// Null if the call asked only for help or the version, which is printed by then.
  Verb verb = nullptr;
  std::string model;
  std::string output;
  BuildOptions build;
  /// Unset unless the user chose one, which a saved engine may contradict.
  std::optional<Precision> precision;
  tools::FeedOptions feeds;
  std::vector<std::string> calibration_sources;
  tools::BenchmarkOptions benchmark;
  bool sweeps_batch = false;
  tools::SweepOptions sweep;
  std::string html;
  std::string trace;
  std::string beside;
  std::optional<tools::Roofline> roofline;
  tools::ComparisonOptions comparison;
  std::optional<int> top;
  std::string labels;
  bool json = false;
};

/// Throws an error of the kind `Usage` for a wrong call.
Arguments parse_arguments(int argc, const char* const* argv);

}  // namespace smelt::cli

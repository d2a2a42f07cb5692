#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/compare/accuracy.hpp"
#include "tools/compare/locate.hpp"
#include "tools/compare/matching.hpp"
#include "tools/compare/options.hpp"
#include "tools/compare/reference.hpp"

namespace smelt::tools {

struct DataSet {
  std::vector<std::string> names;
  std::function<Feeds(std::size_t sample)> read;
};

struct OutputComparison {
  std::string name;
  DType dtype = DType::F32;
  std::optional<Dims> shape;  ///< In the first sample, if it is a tensor.
  Difference difference;
  /// Whether it is judged by its matched detections, and not element by element.
  bool is_matched = false;
  std::vector<std::string> breaches;
};

struct DetectionComparison {
  std::string format;
  std::vector<std::string> outputs;
  DetectionOptions options;
  Matching matching;
  std::vector<std::string> breaches;
};

/// Medians in milliseconds, on the first sample.
struct Latencies {
  /// By the wall clock, from inputs on the host to outputs on the host.
  double engine = 0;
  std::optional<double> reference;
  /// Of an engine on a GPU, with no copies.
  std::optional<double> on_device;
};

struct Comparison {
  Reference::Identity reference;
  std::vector<std::string> samples;
  std::size_t worst_sample = 0;
  /// What the default tolerance is for: the coarsest arithmetic on either side.
  Precision precision = Precision::Fp32;
  double tolerance = 0;
  bool applies_tolerance = false;  ///< False if the user's other limits cover every output.
  std::vector<OutputComparison> outputs;
  std::vector<std::string> missing_outputs;     ///< The reference's alone, which fail the engine.
  std::vector<std::string> uncompared_outputs;  ///< The engine's alone.
  std::optional<DetectionComparison> detections;
  std::optional<Accuracy> accuracy;
  std::vector<std::string> accuracy_breaches;
  Latencies latencies;
  std::optional<Location> location;  ///< On the worst sample.

  /// Every breach, after the name of what it is about. Empty if the engine passes.
  std::vector<std::string> failures() const;
};

/// Runs both sides on each sample in turn. `model` is the file that the engine came from, if there is one. `scorer` may
/// be null. `build` gives the threads, the callbacks and what a reference needs to open.
Comparison compare(const Engine& engine, const std::filesystem::path& model, const DataSet& data, Scorer* scorer,
                   const ComparisonOptions& options, const BuildOptions& build);

/// Throws for options that no engine can satisfy, so that a caller need not build one first.
void check_options(const ComparisonOptions& options, const std::filesystem::path& model);

}  // namespace smelt::tools

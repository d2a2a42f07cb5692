#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "tools/compare/detections.hpp"

namespace smelt::tools {

/// How well each side does on a labelled data set.
struct Accuracy {
  struct Measure {
    std::string key;    ///< Such as "top1".
    std::string title;  ///< Such as "Top-1".
    double engine = 0;
    double reference = 0;
  };

  std::vector<std::string> outputs;
  std::string basis;  ///< Such as "1000 labels".
  std::int64_t label_count = 0;
  std::vector<Measure> measures;  ///< The first is the headline.
};

/// What one side made of a sample.
struct Answer {
  std::vector<NamedTensor> outputs;
  std::vector<Detections> detections{};  ///< By image, if the model is a detector.
};

/// The right answers of a data set, and the tally against them.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual bool needs_detections() const = 0;
  /// Takes the samples in their order.
  virtual void add(std::size_t sample, const Feeds& feeds, const Answer& engine, const Answer& reference) = 0;
  virtual Accuracy finish() const = 0;
};

/// Reads any form of `--labels`, for the samples with these names.
std::unique_ptr<Scorer> read_scorer(const std::filesystem::path& labels, const std::vector<std::string>& samples,
                                    const ImageOptions& image);

}  // namespace smelt::tools

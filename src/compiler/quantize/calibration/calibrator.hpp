#pragma once

#include <optional>

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/calibration/covariance.hpp"
#include "compiler/quantize/calibration/statistics.hpp"
#include "compiler/quantize/placement.hpp"
#include "compiler/quantize/trial.hpp"

namespace smelt::quantize {

/// Runs samples through a model in FP32, and measures the tensors that `products` would have in 8 bits.
class Calibrator {
 public:
  Calibrator(const ir::Model& model, const Products& products, const CalibrationOptions& options,
             const Compile& compile);

  void observe(const Feeds& sample);
  /// The products' multiplications for an average sample.
  double work_per_sample() const;
  Calibration finish() const;

 private:
  struct Watched {
    ir::ValueId value;
    const Group* group;
    Statistics statistics;
    std::vector<const ir::Node*> readers{};
    Covariance covariance{};
  };

  const ir::Graph& graph_;
  const CalibrationOptions& options_;
  std::vector<std::string> labels_;
  Placement placement_;
  std::vector<Watched> watched_;
  std::optional<Context> context_;
  std::int64_t sample_count_ = 0;
};

}  // namespace smelt::quantize

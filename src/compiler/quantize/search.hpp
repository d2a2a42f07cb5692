#pragma once

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/products.hpp"
#include "compiler/quantize/trial.hpp"

namespace smelt::quantize {

/// Chooses, by trying them on samples, which products stay in float.
class Search {
 public:
  /// `options.precision` is int8 or fp8, unless there are no `products`.
  Search(const ir::Model& model, Products products, const Calibration& calibration, const Trial& trial,
         const BuildOptions& options);

  /// The few products that cause far more of the error than they do of the time, unless the whole error is harmless.
  /// `work` is that of one sample.
  Products find_disproportionate(double work) const;

  struct Mix {
    Products in_float;
    Precision precision;     ///< FP32 if the budget leaves no room even for 16 bits.
    double error = 0;        ///< On the worst sample.
    double plain_error = 0;  ///< The same with no product moved up.
  };
  /// The least time in float that keeps each sample's error within `budget`, with a margin for those not seen.
  Mix meet(double budget) const;

 private:
  /// Products that move up together.
  struct Unit {
    Products products;
    double cost = 0;           ///< Of keeping them in float.
    double squared_error = 0;  ///< With these alone in 8 bits.
  };

  std::vector<double> errors(const Products& quantized, Precision rest, std::size_t samples) const;
  /// Those that remove the most error for their cost come first.
  std::vector<Unit> rank_units(std::size_t most, std::size_t samples) const;

  const ir::Model& model_;
  Products products_;
  const Calibration& calibration_;
  const Trial& trial_;
  const BuildOptions& options_;
};

/// Those of `all` that are not in `some`.
Products without(const Products& all, const Products& some);

}  // namespace smelt::quantize

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/engine.hpp"

namespace smelt::quantize {

/// Makes an engine on the CPU that rounds as the engine being built would in that precision.
using Compile = std::function<Engine(ir::Model, Precision)>;

/// A fair choice from a stream of samples, of bounded size.
class Reservoir {
 public:
  explicit Reservoir(std::size_t capacity) : capacity_(capacity) {}

  /// Returns what is not kept, if anything: this sample, or the one that a copy of it replaces.
  std::optional<Feeds> offer(const Feeds& sample);
  const std::vector<Feeds>& samples() const { return samples_; }

 private:
  std::size_t capacity_;
  std::size_t offered_ = 0;
  std::size_t bytes_ = 0;
  std::mt19937_64 random_;  // NOLINT(cert-msc*): builds must repeat
  std::vector<Feeds> samples_;
};

/// What the error of a float output is measured against.
enum class Yardstick : std::uint8_t {
  Norm,
  Spread,  ///< The norm about its mean. An offset, such as logits have, tells nothing and would hide the error.
};

/// Holds variants of a model against its FP32 results on some samples.
class Trial {
 public:
  Trial(const ir::Model& model, std::span<const Feeds> samples, const Compile& compile, Yardstick yardstick);

  /// On each of the first `count` samples, the largest relative error of an output: the norm of its error over the
  /// yardstick or, for whole numbers, the share that differs. Whole numbers count only where no output is a float.
  std::vector<double> errors(ir::Model variant, Precision precision, std::size_t count) const;
  std::size_t size() const { return samples_.size(); }

 private:
  std::span<const Feeds> samples_;
  const Compile& compile_;
  Yardstick yardstick_;
  std::vector<std::vector<Value>> expected_;
  bool has_floats_ = false;
};

}  // namespace smelt::quantize

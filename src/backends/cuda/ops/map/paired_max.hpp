#pragma once

#include "backends/cuda/codegen/body_emitter.hpp"

namespace smelt::backends::cuda {

/// A max pool of 16-bit floats. It compares them two at a time as they lie in memory, where widening each would take
/// six times the instructions.
class PairedMax {
 public:
  /// Nothing unless that is what the reduction is. A thread has an even number of `rows`.
  static std::optional<PairedMax> begin(Code& code, int reduction, std::size_t rows);

  /// Takes the terms at `points`, which lists those of each row in turn.
  void add(std::span<Point> points, const std::function<Operand(int)>& operand) const;
  std::string result(std::size_t row) const;

 private:
  PairedMax(Code& code, int load, std::size_t rows);

  Code& code_;
  const ir::Body& body_;
  int load_;
  std::size_t rows_;
  std::string_view element_;
  std::string name_;
};

}  // namespace smelt::backends::cuda

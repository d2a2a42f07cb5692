#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/compare/reference.hpp"

namespace smelt::tools {

/// An ONNX tensor that lies between two of the engine's kernels. Errors are as `Difference::add` returns them.
struct Boundary {
  std::string tensor;
  DType stored_as = DType::F32;
  KernelInfo kernel;
  /// The ONNX nodes that lead to it from earlier boundaries.
  std::vector<std::string> nodes;
  /// The one of those that does the main work.
  std::string node;
  /// With the reference's values at every earlier boundary: what these nodes add by themselves.
  double own_error = 0;
  /// In an ordinary run, with the errors of all earlier kernels.
  double carried_error = 0;
};

struct Location {
  std::vector<Boundary> boundaries;  ///< In the order of their kernels.
  double tolerance = 0;
  /// The first boundary at which results part, if any does.
  std::optional<std::size_t> parting;
  /// Set if the model's own file computes something else than the reference's there: the first node that does.
  std::optional<std::string> node_in_files;
};

/// Runs the engine's own kernels one by one. If `outputs_fail` but no kernel passes `tolerance`, one whose error stands
/// far above all others' is where results part.
Location locate(Context& context, Reference& reference, const Feeds& feeds, double tolerance, bool outputs_fail);

/// Narrows the parting down to one node, where the engine's ONNX file and the reference's differ. `model` runs the
/// file.
void compare_files(Location& location, Reference& model, Reference& reference, const Feeds& feeds);

}  // namespace smelt::tools

#include "compiler/quantize/summary.hpp"

#include <fmt/core.h>

#include <cmath>

#include "compiler/quantize/products.hpp"

namespace smelt::quantize {
namespace {

struct Tally {
  int count = 0;
  int int8_count = 0;
  int fp8_count = 0;
  double work = 0;
  double narrow_work = 0;

  void add(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes) {
      for (const ir::Graph* region : node.regions()) add(*region);
      if (node.anchor() == nullptr) continue;
      ++count;
      work += work_of(graph, node);
      const DType dtype = graph.dtype(node.inputs[0]);
      if (bits_of(dtype) != 8) continue;
      ++(is_float(dtype) ? fp8_count : int8_count);
      narrow_work += work_of(graph, node);
    }
  }
};

}  // namespace

std::string share_in_eight_bits(const ir::Graph& graph) {
  Tally tally;
  tally.add(graph);
  const int narrow_count = tally.int8_count + tally.fp8_count;
  if (narrow_count == 0) return {};
  const char* const kinds = tally.fp8_count == 0 ? "int8" : tally.int8_count == 0 ? "fp8" : "int8 or fp8";
  return fmt::format("{} of {} products, with {}% of the arithmetic, are in {}", narrow_count, tally.count,
                     tally.work > 0 ? std::floor(tally.narrow_work / tally.work * 100) : 100, kinds);
}

}  // namespace smelt::quantize

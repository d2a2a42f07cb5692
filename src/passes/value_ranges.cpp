#include "passes/value_ranges.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/stop.hpp"
#include "passes/contraction.hpp"
#include "passes/estimate.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
using ir::ValueId;
using Kind = Range::Kind;

// Estimates for trained transformers fall within about this factor of their real peaks.
constexpr double kHeadroom = 4;
// Limits up to this make a gate of what they clamp, as in ReLU6.
constexpr double kWidestGate = 256;

// Every load reads all the weights, so the loop is written in lanes, for the compiler to vectorise.
Range range_of_elements(std::span<const float> elements) {
  constexpr std::size_t kLanes = 16;
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (elements.empty()) return constant_range(0);
  std::array<float, kLanes> lows{};
  std::array<float, kLanes> highs{};
  std::array<float, kLanes> squares{};
  lows.fill(kLargest);
  highs.fill(-kLargest);
  const auto take = [&](std::size_t lane, float element) {
    const float x = std::abs(element) <= kLargest ? element : 0;
    lows[lane] = x < lows[lane] ? x : lows[lane];
    highs[lane] = x > highs[lane] ? x : highs[lane];
    squares[lane] += x * x;
  };
  std::size_t first = 0;
  for (; first + kLanes <= elements.size(); first += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) take(lane, elements[first + lane]);
  }
  for (const float element : elements.subspan(first)) take(0, element);
  Range range{Kind::Constant, std::ranges::min(lows), std::ranges::max(highs)};
  double sum = 0;
  for (const float square : squares) sum += square;
  const auto count = static_cast<double>(elements.size());
  // The squares of extreme numbers leave the range of a float.
  range.root_mean_square = std::clamp(std::sqrt(sum / count), range.peak() / std::sqrt(count), range.peak());
  return range;
}

Range range_of_constant(const Tensor& tensor) {
  check_stop();
  if (tensor.dtype() == DType::F32) return range_of_elements(tensor.elements<const float>());
  Range range = range_of_type(tensor.dtype());
  if (bits_of(tensor.dtype()) == 8 && tensor.dtype() != DType::Bool) range.kind = Kind::Constant;
  return range;
}

class Estimator {
 public:
  explicit Estimator(const ir::Graph& graph) : graph_(graph), is_known_(graph.values.size()) {
    for (const ir::ValueInfo& value : graph.values) ranges_.push_back(range_of_type(value.type.dtype));
  }

  std::vector<Range> run() && {
    for (const ir::Node& node : graph_.nodes) {
      for (const ValueId input : node.inputs) measure(input);
      if (node.outputs.empty() || !node.regions().empty()) continue;
      const ValueId result = node.outputs.front();
      if (bits_of(graph_.dtype(result)) > 8) range(result) = result_of(node);
    }
    return std::move(ranges_);
  }

 private:
  Range& range(ValueId value) { return ranges_[static_cast<std::size_t>(value)]; }

  void measure(ValueId value) {
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr || is_known_[static_cast<std::size_t>(value)]) return;
    range(value) = range_of_constant(*constant);
    is_known_[static_cast<std::size_t>(value)] = true;
  }

  Range result_of(const ir::Node& node) {
    if (node.as<ir::Attention>() != nullptr) return range(node.inputs[2]);
    if (const ir::Anchor* anchor = node.anchor()) {
      Range sum =
          product_range(range(node.inputs[0]), range(node.inputs[1]), typical_count(summed_extents(graph_, node)));
      if (anchor->has_bias) sum = binary_range(Op::Add, sum, range(node.inputs[2]));
      return anchor->epilogue.empty() ? sum : evaluate(node, sum);
    }
    if (node.as<ir::Map>() != nullptr) return evaluate(node, {});
    if (!is_float(graph_.dtype(node.outputs.front()))) return range(node.outputs.front());
    Range result = range(node.inputs.front());
    if (node.as<ir::PrefixScan>() != nullptr) {
      return unary_range(Op::ReduceSum, result, typical_count({graph_.shape(node.inputs.front()).back()}));
    }
    for (const ValueId input : node.inputs) result = either(result, range(input));
    return result;
  }

  Range evaluate(const ir::Node& node, const Range& accumulator) {
    steps_.clear();
    for (const ir::Instruction& instruction : node.body()->instructions) {
      steps_.push_back(instruction.op == Op::Accumulator ? accumulator : step(node, instruction));
    }
    return steps_.back();
  }

  const Range& argument(const ir::Instruction& instruction, std::size_t position) const {
    return steps_[static_cast<std::size_t>(instruction.args[position])];
  }

  Range step(const ir::Node& node, const ir::Instruction& x) {
    if (x.type == DType::Bool) return range_of_type(x.type);
    switch (x.op) {
      case Op::Constant:
        return constant_range(is_float(x.type) ? x.float_value()
                                               : static_cast<double>(static_cast<std::int64_t>(x.bits)));
      case Op::Index:
        if (x.index[0].coord_mask() != 0 || x.index[0].has_refs()) return range_of_type(x.type);
        return constant_range(static_cast<double>(typical_value(x.index[0])));
      case Op::Load: return loaded(node, x);
      case Op::Cast: return bits_of(x.dtype) <= 8 ? range_of_type(x.dtype) : argument(x, 0);
      case Op::Check: return argument(x, 0);
      case Op::Bitcast: return range_of_type(x.type);
      case Op::Select: return either(argument(x, 1), argument(x, 2));
      default: break;
    }
    if (ir::is_reduction(x.op)) return reduced(node, x);
    if (ir::is_unary(x.op)) return unary_range(x.op, argument(x, 0), 1);
    if (x.op == Op::Mul && x.args[0] == x.args[1]) return binary_range(Op::Pow, argument(x, 0), constant_range(2));
    Range result = binary_range(x.op, argument(x, 0), argument(x, 1));
    if (is_gate(*node.body(), x)) result.kind = Kind::Bounded;
    return result;
  }

  Range loaded(const ir::Node& node, const ir::Instruction& load) {
    Range result = range(node.inputs[static_cast<std::size_t>(load.operand)]);
    // Rows that are looked up in a table are data.
    if (result.kind == Kind::Constant && std::ranges::any_of(load.index, &ir::Expr::has_refs)) result.kind = Kind::Data;
    return result;
  }

  Range reduced(const ir::Node& node, const ir::Instruction& reduction) const {
    const double count = typical_count(node.as<ir::Map>()->reduced);
    const ir::Instruction& term = (*node.body())[reduction.args[0]];
    const auto is_weight = [&](std::size_t side) {
      return (*node.body())[term.args[side]].op == Op::Load && argument(term, side).kind == Kind::Constant;
    };
    if (reduction.op == Op::ReduceSum && term.op == Op::Mul && (is_weight(0) || is_weight(1))) {
      return product_range(argument(term, 0), argument(term, 1), count);
    }
    return unary_range(reduction.op, argument(reduction, 0), count);
  }

  // A minimum of a maximum, or the reverse, with small limits.
  bool is_gate(const ir::Body& body, const ir::Instruction& outer) const {
    const auto limited = [&](const ir::Instruction& x) -> const ir::Instruction* {
      for (std::size_t side = 0; side < 2 && (x.op == Op::Min || x.op == Op::Max); ++side) {
        const Range& limit = argument(x, side);
        if (limit.kind == Kind::Constant && limit.peak() <= kWidestGate) return &body[x.args[1 - side]];
      }
      return nullptr;
    };
    const ir::Instruction* inner = limited(outer);
    return inner != nullptr && inner->op != outer.op && limited(*inner) != nullptr;
  }

  const ir::Graph& graph_;
  std::vector<Range> ranges_;
  std::vector<bool> is_known_;
  std::vector<Range> steps_;  // of the body at hand
};

}  // namespace

std::vector<Range> estimate_ranges(const ir::Graph& graph) { return Estimator(graph).run(); }

bool fits(const Range& range, DType narrow) {
  const bool is_half = narrow == DType::F16;
  const double peak = range.peak();
  return peak * kHeadroom <= (is_half ? 65504 : 0x1.FEp127) && (peak == 0 || peak >= (is_half ? 0x1p-14 : 0x1p-126));
}

}  // namespace smelt::passes

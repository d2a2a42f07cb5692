#include "passes/canonical/fold_channel_affine.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/mapped_pages.hpp"
#include "ir/analysis.hpp"
#include "passes/analysis/exact_weights.hpp"
#include "reference/scalar.hpp"

namespace smelt::passes {
namespace {

using ir::Op;
using reference::Register;

// Weights that other nodes read too are copied only up to this size.
constexpr std::size_t kMostDuplicatedBytes = 1 << 16;
// Adding this much rounds a product visibly, as `(x + c) - c` means to, and a bias need not be added last.
constexpr double kLargeShift = 1 << 10;
constexpr double kStrongCancellation = 1 << 8;
// Weights may yet be rounded to FP16. It ends at the first, and loses bits of a channel that peaks below the second.
constexpr double kLargestWeight = 65504;
constexpr double kFaintWeight = 0x1p-11;

/// `scale * x + shift` for each channel, where x is the product without its bias. With no scale it is a constant.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
  bool has_shift = true;

  bool is_constant() const { return scale.empty(); }
};

bool has_large_shift(const Affine& a) {
  return !std::ranges::equal(a.scale, std::span(a.shift).first(a.scale.size()), [](double scale, double shift) {
    return std::abs(shift) < kLargeShift * std::max(std::abs(scale), 1.0);
  });
}

// Whether a step takes away again what was added to every channel, and so leaves the rounding of that sum.
bool cancels(const Affine& before, const Affine& after) {
  return before.scale == after.scale && std::ranges::equal(before.shift, after.shift, [](double was, double is) {
           return std::abs(is) * kStrongCancellation < std::abs(was);
         });
}

std::optional<Affine> combine(Op op, DType type, Affine a, const Affine& b) {
  const bool adds = op == Op::Add || op == Op::Sub;
  if (op == Op::Mul && a.is_constant() && !b.is_constant()) return combine(op, type, b, a);
  const bool scales = (op == Op::Mul || op == Op::Div) && b.is_constant();
  const bool constants = a.is_constant() && b.is_constant();
  if (!adds && !scales && !constants) return std::nullopt;
  const auto apply = [&](double x, double y) {
    return reference::apply(op, constants ? type : DType::F64, Register::of_float(x), Register::of_float(y)).as_float();
  };
  if (!constants) a.scale.resize(a.shift.size());
  for (std::size_t c = 0; c < a.shift.size(); ++c) {
    if (!b.is_constant()) a.scale[c] = apply(a.scale[c], b.scale[c]);
    if (scales && !constants) a.scale[c] = apply(a.scale[c], b.shift[c]);
    a.shift[c] = apply(a.shift[c], b.shift[c]);
  }
  a.has_shift |= adds && b.has_shift;
  return a;
}

/// Follows a Map's body in the algebra of `Affine`, given that of the one input that is no constant.
class BodyReader {
 public:
  BodyReader(const ir::Graph& graph, const ir::Node& node, ir::ValueId source, const Affine& of_source, int axis)
      : graph_(graph), node_(node), source_(source), of_source_(of_source), axis_(static_cast<std::size_t>(axis)) {}

  std::optional<Affine> read() {
    for (const ir::Instruction& instruction : node_.body()->instructions) {
      std::optional<Affine> next = is_float(instruction.type) ? step(instruction) : std::nullopt;
      if (!next) return std::nullopt;
      results_.push_back(*std::move(next));
    }
    const Affine& result = results_.back();
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (result.is_constant() || !std::ranges::all_of(result.scale, is_finite)) return std::nullopt;
    return std::ranges::all_of(result.shift, is_finite) ? std::optional(result) : std::nullopt;
  }

  /// Whether a sum that `read` has followed takes or gives a large shift.
  bool adds_large_shift() const {
    const auto is_large = [&](int id) { return has_large_shift(results_[static_cast<std::size_t>(id)]); };
    const ir::Body& body = *node_.body();
    for (int id = 0; id <= body.result(); ++id) {
      const bool adds = body[id].op == Op::Add || body[id].op == Op::Sub;
      if (adds && (is_large(id) || std::ranges::any_of(body[id].args, is_large))) return true;
    }
    return false;
  }

 private:
  Affine uniform(double value) const { return {{}, std::vector(of_source_.shift.size(), value)}; }

  std::optional<Affine> load(const ir::Instruction& instruction) const {
    const ir::ValueId operand = node_.inputs[static_cast<std::size_t>(instruction.operand)];
    if (!instruction.args.empty()) return std::nullopt;
    if (operand == source_) {
      return instruction.index == ir::coords_of(graph_.shape(source_)) ? std::optional(of_source_) : std::nullopt;
    }
    const Tensor* tensor = graph_.constant(operand);
    if (tensor == nullptr) return std::nullopt;
    const ir::Expr position = ir::flatten(instruction.index, graph_.shape(operand));
    if (position.has_symbols() || (position.coord_mask() & ~(std::uint64_t{1} << axis_)) != 0) return std::nullopt;
    Affine values = uniform(0);
    Dims coords(axis_ + 1);
    for (double& value : values.shift) {
      const std::int64_t at = ir::evaluate(position, {}, coords);
      if (at < 0 || at >= tensor->element_count()) return std::nullopt;
      value = reference::load(tensor->dtype(), tensor->data(), at).as_float();
      ++coords.back();
    }
    return values;
  }

  std::optional<Affine> step(const ir::Instruction& instruction) const {
    const Op op = instruction.op;
    const auto arg = [&](std::size_t i) { return results_[static_cast<std::size_t>(instruction.args[i])]; };
    if (op == Op::Constant) return uniform(instruction.float_value());
    if (op == Op::Load) return load(instruction);
    if (is_binary(op)) return combine(op, instruction.type, arg(0), arg(1));
    if (op == Op::Neg) return combine(Op::Mul, instruction.type, arg(0), uniform(-1));
    if (!is_unary(op) && op != Op::Cast) return std::nullopt;
    Affine values = arg(0);
    if (!values.is_constant()) return std::nullopt;
    for (double& value : values.shift) {
      const Register held = Register::of_float(value);
      value = op == Op::Cast ? reference::cast(held, DType::F64, instruction.dtype).as_float()
                             : reference::apply(op, instruction.type, held).as_float();
    }
    return values;
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  ir::ValueId source_;
  const Affine& of_source_;
  std::size_t axis_;
  std::vector<Affine> results_;
};

// Writes `value`, and tells whether the type can hold it.
bool put(const Tensor& tensor, std::int64_t position, double value) {
  if (tensor.dtype() == DType::F32) {
    return std::isfinite(static_cast<float*>(tensor.data())[position] = static_cast<float>(value));
  }
  reference::store(tensor.dtype(), tensor.data(), position, Register::of_float(value), DType::F64);
  return std::isfinite(reference::load(tensor.dtype(), tensor.data(), position).as_float());
}

// Inside a network, a few faint channels are those that training has switched off. In an output each one counts.
bool fades(const std::vector<double>& peaks, const std::vector<double>& scale, bool is_output) {
  std::size_t faint = 0;
  for (std::size_t c = 0; c < peaks.size(); ++c) {
    faint += peaks[c] > 0 && peaks[c] < kFaintWeight && std::abs(scale[c]) < 1 ? 1 : 0;
  }
  return is_output ? faint > 0 : faint == peaks.size();
}

std::optional<Tensor> scaled_weights(const ir::Node& node, const Tensor& weights, const std::vector<double>& scale,
                                     bool is_output, Folding folding) {
  const Dims& shape = weights.shape();
  const auto* conv = node.as<ir::Conv>();
  // The weights are [groups, repeats, channels of a group, run].
  const bool transposed = conv != nullptr && conv->transposed;
  const std::int64_t groups = transposed ? conv->groups : 1;
  const std::int64_t channels = std::ssize(scale) / groups;
  const std::int64_t run = conv == nullptr ? 1 : element_count(Dims(shape.begin() + (transposed ? 2 : 1), shape.end()));
  const std::int64_t count = weights.element_count();
  const Tensor result(weights.dtype(), shape);
  const bool is_faithful = folding == Folding::Faithful;
  const bool is_exact = is_faithful && has_exact_weights(weights);
  std::vector<double> peaks(scale.size());
  for (std::int64_t i = 0; i < count;) {
    const auto first = static_cast<std::size_t>(i / (count / groups) * channels);
    for (std::size_t channel = first; channel < first + static_cast<std::size_t>(channels); ++channel) {
      for (const std::int64_t end = i + run; i < end; ++i) {
        const double weight = reference::load(weights.dtype(), weights.data(), i).as_float();
        const double scaled = weight * scale[channel];
        if (std::abs(scaled) > std::max(kLargestWeight, std::abs(weight))) return std::nullopt;
        if ((is_exact && !is_exact_weight(scaled)) || !put(result, i, scaled)) return std::nullopt;
        peaks[channel] = std::max(peaks[channel], std::abs(scaled));
      }
    }
  }
  return is_faithful && fades(peaks, scale, is_output) ? std::nullopt : std::optional(result);
}

std::optional<Affine> affine_of_anchor(const ir::Graph& graph, const ir::Node& node, int axis) {
  const ir::Type& type = graph.type(node.outputs[0]);
  const auto channels = type.shape[static_cast<std::size_t>(axis)].as_constant();
  const Tensor* weights = graph.constant(node.inputs[1]);
  if (!node.anchor()->epilogue.empty() || !is_float(type.dtype) || bits_of(type.dtype) < 16) return std::nullopt;
  if (weights == nullptr || weights->dtype() != type.dtype || channels.value_or(0) == 0) return std::nullopt;
  const auto count = static_cast<std::size_t>(*channels);
  Affine affine{std::vector(count, 1.0), std::vector(count, 0.0), node.anchor()->has_bias};
  if (!affine.has_shift) return affine;
  const Tensor* bias = graph.constant(node.inputs[2]);
  if (bias == nullptr || !is_float(bias->dtype())) return std::nullopt;
  std::int64_t channel = 0;
  for (double& shift : affine.shift) shift = reference::load(bias->dtype(), bias->data(), channel++).as_float();
  return affine;
}

bool rewrite_anchor(ir::Graph& graph, ir::Node& node, const Affine& affine, bool is_output, Folding folding) {
  const Tensor bias(graph.dtype(node.outputs[0]), {std::ssize(affine.shift)});
  std::int64_t channel = 0;
  if (!std::ranges::all_of(affine.shift, [&](double shift) { return put(bias, channel++, shift); })) return false;
  if (std::ranges::any_of(affine.scale, [](double scale) { return scale != 1; })) {
    const Tensor& unscaled = *graph.constant(node.inputs[1]);
    const std::optional<Tensor> weights = scaled_weights(node, unscaled, affine.scale, is_output, folding);
    if (!weights) return false;
    drop_mapped_pages({static_cast<const std::byte*>(unscaled.data()), unscaled.byte_count()});
    node.inputs[1] = graph.add_constant(*weights);
  }
  node.inputs.resize(2);
  node.anchor()->has_bias = affine.has_shift;
  if (affine.has_shift) node.inputs.push_back(graph.add_constant(bias));
  return true;
}

// Returns the positions of the Maps that the anchor took in.
std::vector<std::size_t> fold_into(ir::Graph& graph, const ir::UseIndex& uses, ir::Node& node, Folding folding) {
  ir::ValueId result = node.outputs[0];
  const int axis = node.as<ir::Conv>() != nullptr ? 1 : graph.type(result).rank() - 1;
  std::optional<Affine> affine = affine_of_anchor(graph, node, axis);
  if (!affine) return {};
  const bool may_scale =
      uses.sole_user(node.inputs[1]) >= 0 || graph.constant(node.inputs[1])->byte_count() <= kMostDuplicatedBytes;
  std::vector<std::size_t> chain;
  while (uses.sole_user(result) >= 0) {
    const auto position = static_cast<std::size_t>(uses.sole_user(result));
    const ir::Node& user = graph.nodes[position];
    if (user.as<ir::Map>() == nullptr || graph.type(user.outputs[0]) != graph.type(result)) break;
    BodyReader reader(graph, user, result, *affine, axis);
    std::optional<Affine> longer = reader.read();
    if (!longer || (!may_scale && longer->scale != affine->scale)) break;
    if (folding == Folding::Faithful && reader.adds_large_shift()) break;
    if (folding == Folding::Faithful && cancels(*affine, *longer)) return {};
    affine = std::move(longer);
    chain.push_back(position);
    result = user.outputs[0];
  }
  if (chain.empty() || !rewrite_anchor(graph, node, *affine, uses.is_output(result), folding)) return {};
  node.outputs[0] = result;
  return chain;
}

}  // namespace

void fold_channel_affine(ir::Graph& graph, Folding folding) {
  const ir::UseIndex uses(graph);
  std::vector<bool> folded(graph.nodes.size());
  for (ir::Node& node : graph.nodes) {
    for (ir::Graph* region : node.regions()) fold_channel_affine(*region, folding);
    if (node.anchor() == nullptr) continue;
    for (const std::size_t position : fold_into(graph, uses, node, folding)) {
      folded[position] = true;
      for (const std::string& origin : graph.nodes[position].origins) {
        if (std::ranges::count(node.origins, origin) == 0) node.origins.push_back(origin);
      }
    }
  }
  std::size_t position = 0;
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    if (!folded[position++]) graph.nodes.push_back(std::move(node));
  }
}

}  // namespace smelt::passes

#include "backends/cpu/post_ops.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace smelt::backends::cpu {
namespace {

using ir::Op;

struct Product {
  double constant = 1;
  std::vector<int> factors;
  bool has_rounded_reciprocal = false;

  // Exporters round constants to float, so they are compared loosely.
  bool has(double wanted, std::size_t count) const {
    return factors.size() == count && std::abs(constant / wanted - 1) < 2e-7;
  }
};

class Recogniser {
 public:
  Recogniser(const Site& site, const ir::Node& node) : site_(site), node_(node), body_(*node.body()) {}

  std::optional<PostOps> recognise() const {
    if (body_.empty()) return PostOps{};
    if (auto whole = activated(body_.result())) return whole;
    const auto [rest, after] = split_addend(body_.result());
    std::optional<PostOps> ops = after ? activated(rest) : std::nullopt;
    if (ops) ops->after = after;
    return ops;
  }

 private:
  std::optional<double> constant(int id) const {
    return body_[id].op == Op::Constant && body_[id].type == DType::F32 ? std::optional(body_[id].float_value())
                                                                        : std::nullopt;
  }

  /// For `op` of a constant and something else, those two.
  std::optional<std::pair<double, int>> with_constant(int id, Op op) const {
    if (body_[id].op != op) return std::nullopt;
    for (const int side : {0, 1}) {
      if (const auto value = constant(body_[id].args[side])) return std::pair(*value, body_[id].args[1 - side]);
    }
    return std::nullopt;
  }

  /// `id` as a product in which `whole` stays one factor.
  Product product_of(int id, int whole, Product product = {}) const {
    const ir::Instruction& instruction = body_[id];
    if (const auto value = constant(id)) {
      product.constant *= *value;
    } else if (id != whole && instruction.op == Op::Mul) {
      return product_of(instruction.args[1], whole, product_of(instruction.args[0], whole, product));
    } else if (id != whole && instruction.op == Op::Div && constant(instruction.args[1])) {
      const double divisor = body_[instruction.args[1]].float_value();
      product.constant /= divisor;
      product.has_rounded_reciprocal |= std::abs(divisor) != std::exp2(std::logb(divisor));
      return product_of(instruction.args[0], whole, product);
    } else {
      product.factors.insert(std::ranges::upper_bound(product.factors, id), id);
    }
    return product;
  }

  std::pair<int, std::optional<View>> split_addend(int id) const {
    if (body_[id].op != Op::Add) return {id, std::nullopt};
    for (const int side : {0, 1}) {
      std::optional<View> addend = strided_load(site_, node_, body_[body_[id].args[side]]);
      if (addend && addend->dtype == DType::F32) return {body_[id].args[1 - side], std::move(addend)};
    }
    return {id, std::nullopt};
  }

  std::optional<PostOps> linear(int id) const {
    auto [rest, before] = split_addend(id);
    const Product product = product_of(rest, -1);
    if (product.factors.size() != 1 || body_[product.factors[0]].op != Op::Accumulator) return std::nullopt;
    // Constant weights take in a divisor when the model is built, unless that would change an exact quotient.
    if (product.has_rounded_reciprocal && site_.schedule.graph.constant(node_.inputs[1]) != nullptr)
      return std::nullopt;
    const auto scale = static_cast<float>(product.constant);
    return std::isnormal(scale) ? std::optional(PostOps{scale, std::move(before)}) : std::nullopt;
  }

  std::optional<Activation> clamp_of(int id, int x) const {
    Activation clamp{Activation::Kind::Clamp};
    if (const auto upper = with_constant(id, Op::Min)) std::tie(clamp.high, id) = *upper;
    if (const auto lower = with_constant(id, Op::Max)) std::tie(clamp.low, id) = *lower;
    return id == x && clamp.low <= clamp.high ? std::optional(clamp) : std::nullopt;
  }

  bool is_sigmoid_of(int id, int x) const { return body_[id].op == Op::Sigmoid && body_[id].args[0] == x; }

  bool is_hard_sigmoid_of(int id, int x) const {
    const auto upper = with_constant(id, Op::Min);
    const auto lower = upper && upper->first == 1 ? with_constant(upper->second, Op::Max) : std::nullopt;
    const auto sum = lower && lower->first == 0 ? with_constant(lower->second, Op::Add) : std::nullopt;
    if (!sum || sum->first != 0.5) return false;
    const Product slope = product_of(sum->second, x);
    return slope.has(1.0 / 6, 1) && slope.factors[0] == x;
  }

  bool is_one_plus_erf_of(int id, int x) const {
    const auto sum = with_constant(id, Op::Add);
    if (!sum || sum->first != 1 || body_[sum->second].op != Op::Erf) return false;
    const Product argument = product_of(body_[sum->second].args[0], x);
    return argument.has(1 / std::numbers::sqrt2, 1) && argument.factors[0] == x;
  }

  std::optional<Activation> activation_of(int id, int x) const {
    using Kind = Activation::Kind;
    if (id == x) return Activation{};
    if (is_sigmoid_of(id, x)) return Activation{Kind::Sigmoid};
    const Product product = product_of(id, x);
    if (product.factors.size() != 2 || product.factors[0] != x) return clamp_of(id, x);
    if (product.constant == 1 && is_sigmoid_of(product.factors[1], x)) return Activation{Kind::Silu};
    if (product.constant == 1 && is_hard_sigmoid_of(product.factors[1], x)) return Activation{Kind::HardSwish};
    if (product.constant == 0.5 && is_one_plus_erf_of(product.factors[1], x)) return Activation{Kind::Gelu};
    return std::nullopt;
  }

  std::optional<PostOps> activated(int id) const {
    for (int x = id; x >= 0; --x) {
      const std::optional<Activation> activation = activation_of(id, x);
      if (std::optional<PostOps> ops = activation ? linear(x) : std::nullopt) {
        ops->activation = *activation;
        return ops;
      }
    }
    return std::nullopt;
  }

  const Site& site_;
  const ir::Node& node_;
  const ir::Body& body_;
};

}  // namespace

std::optional<View> strided_load(const Site& site, std::span<const ir::ValueId> operands, const Dims& dims,
                                 const ir::Instruction& load) {
  if (load.op != Op::Load || !ir::dependencies_of(load).empty()) return std::nullopt;
  const ir::ValueId source = operands[load.operand];
  View view = site.view(source);
  const ir::Expr address = site.schedule.layout(source).address(load.index);
  view.dims = dims;
  view.offset = ir::evaluate(address, site.symbols, Dims(view.dims.size()));
  view.strides.clear();
  for (int axis = 0; axis < std::ssize(view.dims); ++axis) {
    const std::optional<ir::Expr> stride = ir::stride_of(address, axis);
    if (!stride) return std::nullopt;
    view.strides.push_back(ir::evaluate(*stride, site.symbols));
  }
  return view;
}

std::optional<View> strided_load(const Site& site, const ir::Node& anchor, const ir::Instruction& load) {
  Dims dims = site.view(anchor.outputs[0]).dims;
  if (anchor.as<ir::Attention>() != nullptr) dims.back() = site.view(anchor.inputs[1]).dims[2];
  return strided_load(site, anchor.inputs, dims, load);
}

std::optional<PostOps> recognise_post_ops(const Site& site, const ir::Node& anchor) {
  return Recogniser(site, anchor).recognise();
}

}  // namespace smelt::backends::cpu

#include "onnx/ops/fused_activation.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/any_locale.hpp"
#include "onnx/ops/compose.hpp"
#include "onnx/ops/scalars.hpp"

namespace smelt::onnx {
namespace {

// Each name with its number of parameters.
constexpr std::array<std::pair<std::string_view, int>, 13> kActivations{{
    {"Relu", 0},
    {"Tanh", 0},
    {"Sigmoid", 0},
    {"Softsign", 0},
    {"Softplus", 0},
    {"HardSwish", 0},
    {"LeakyRelu", 1},
    {"ThresholdedRelu", 1},
    {"Elu", 1},
    {"HardSigmoid", 2},
    {"Affine", 2},
    {"ScaledTanh", 2},
    {"Clip", 2},
}};

std::optional<double> take_first(std::vector<double>& list) {
  if (list.empty()) return std::nullopt;
  const double first = list.front();
  list.erase(list.begin());
  return first;
}

}  // namespace

FusedActivation::FusedActivation(const Context& c, const std::string& name, std::vector<double>& alphas,
                                 std::vector<double>& betas) {
  const auto* found = std::ranges::find_if(kActivations, [&](const auto& known) {
    return std::ranges::equal(known.first, name, {}, ascii_lower, ascii_lower);
  });
  if (found == kActivations.end()) c.unsupported("the activation '{}' is not supported", name);
  op_ = found->first;
  if (found->second > 0) alpha_ = take_first(alphas);
  if (found->second > 1) beta_ = take_first(betas);
}

ValueId FusedActivation::operator()(Context& c, ValueId x) const {
  if (op_ == "Affine" || op_ == "ScaledTanh" || op_ == "Clip") {
    return c.elementwise(c.dtype(x), {x}, [&](const Scalars& v) {
      if (op_ == "Affine") return v[0] * alpha_.value_or(1) + beta_.value_or(0);
      if (op_ == "ScaledTanh") return apply(Op::Tanh, v[0] * beta_.value_or(1)) * alpha_.value_or(1);
      return clamp(v[0], alpha_.value_or(-kInfinity), beta_.value_or(kInfinity));
    });
  }
  Attributes attributes;
  if (alpha_) attributes.push_back(with_float("alpha", *alpha_));
  if (beta_) attributes.push_back(with_float("beta", *beta_));
  return lower_as(c, op_, {x}, attributes);
}

}  // namespace smelt::onnx

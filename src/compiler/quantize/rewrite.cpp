#include "compiler/quantize/rewrite.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "compiler/quantize/patterns.hpp"
#include "compiler/quantize/placement.hpp"
#include "compiler/quantize/weights.hpp"
#include "ir/analysis.hpp"
#include "onnx/ops/quantize.hpp"
#include "passes/canonical/remove_dead_code.hpp"
#include "passes/conv/merge_summed_convs.hpp"
#include "passes/origins.hpp"
#include "passes/pipeline.hpp"

namespace smelt::quantize {
namespace {

using ir::Scalar;
using ir::ValueId;

/// A real tensor as a weighted sum of others. Quantising it then costs no more than changing the weights.
struct Sum {
  struct Term {
    ValueId tensor;
    PerChannel factor;
    std::optional<ir::Node> product{};  ///< If set, the term is its result, and `tensor` is its weights.
  };
  std::vector<Term> terms;
  PerChannel bias{};
  int axis = 1;
  bool is_rectified = false;
  std::vector<std::string> origins{};
};

class Rewriter {
 public:
  Rewriter(ir::Graph& graph, const Products& products, const Calibration& calibration, Precision precision)
      : graph_(graph),
        builder_(graph),
        uses_(graph),
        products_(products),
        placement_(place(graph, products, precision == Precision::Int8)) {
    for (ValueId value = 0; const std::string& label : tensor_labels(graph)) {
      if (const auto found = calibration.ranges.find(label); found != calibration.ranges.end()) {
        ranges_[value] = &found->second;
      }
      ++value;
    }
    for (const Group& group : placement_.groups) {
      std::vector<const Range*> ranges;
      for (const ValueId value : group.measured) {
        if (ranges_.contains(value)) ranges.push_back(ranges_.at(value));
      }
      // Only a shortcut can lack a range, and it then stays in float.
      encodings_.push_back(ranges.empty() ? std::nullopt
                                          : std::optional(encoding_for(ranges, precision, group.axis,
                                                                       group.is_by_channel, group.takes_offsets)));
    }
  }

  // Every float value is still computed, and dead code then goes.
  void run() {
    const std::vector<ir::Node> nodes = std::exchange(graph_.nodes, {});
    for (int position = 0; const ir::Node& node : nodes) {
      builder_.set_origins(node.origins);
      if (is_product(position++)) {
        multiply(with_encoded_input(node), std::array{source_of(node)});
      } else if (!multiply_jointly(nodes, node)) {
        copy(node);
      }
      for (const ValueId output : node.outputs) {
        if (const Site* site = site_of(output)) encode_result(node, output, *site);
      }
    }
    passes::remove_dead_code(graph_);
  }

 private:
  bool is_product(int position) const { return std::ranges::binary_search(products_, position); }

  const Site* site_of(ValueId value) const {
    const auto found = placement_.sites.find(value);
    if (found == placement_.sites.end()) return nullptr;
    return encodings_[static_cast<std::size_t>(found->second.group)] ? &found->second : nullptr;
  }

  const Encoding& encoding_of(int group) const { return encodings_[static_cast<std::size_t>(group)].value(); }

  ValueId vector_of(const PerChannel& numbers, std::int64_t count) {
    Tensor vector(DType::F32, {count});
    for (std::size_t i = 0; float& number : vector.elements<float>()) number = static_cast<float>(numbers[i++]);
    return builder_.constant(std::move(vector));
  }

  Scalar load(ir::BodyBuilder& b, const PerChannel& numbers, const ir::Expr& channel) {
    if (numbers.is_all(numbers[0])) return b.constant(DType::F32, static_cast<float>(numbers[0]));
    return b.load(vector_of(numbers, std::ssize(numbers.values)), {channel});
  }

  /// A product of dequantised factors, as a Q/DQ model has them.
  ValueId dequantized_product(const Sum::Term& term, const PerChannel& bias, const ir::Shape& shape) {
    ir::Node product = term.product.value();
    const ir::Shape filter = builder_.shape(term.tensor);
    const std::size_t axis = product.as<ir::Conv>() != nullptr ? 0 : filter.size() - 1;
    std::vector<ValueId> inputs{builder_.cast(product.inputs[0], DType::F32),
                                builder_.map(DType::F32, filter, [&](ir::BodyBuilder& b, const ir::Index& at) {
                                  // The lowering looks for the elements in the first operand.
                                  const Scalar element = cast(b.load(term.tensor, at), DType::F32);
                                  return element * load(b, term.factor, at[axis]);
                                })};
    product.anchor()->has_bias = !bias.is_all(0);
    if (product.anchor()->has_bias) inputs.push_back(vector_of(bias, filter[axis].constant()));
    const ValueId result = builder_.add(product.primitive, inputs, {DType::F32, shape});
    graph_.nodes.back().origins = product.origins;
    return result;
  }

  ValueId evaluate(Sum sum, DType dtype, const ir::Shape& shape) {
    for (Sum::Term& term : sum.terms) {
      if (!term.product) continue;
      term = {dequantized_product(term, std::exchange(sum.bias, {}), shape), {{1.0}}};
      if (sum.terms.size() == 1 && dtype == DType::F32 && !sum.is_rectified) return term.tensor;
    }
    return builder_.map(dtype, shape, [&](ir::BodyBuilder& b, const ir::Index& at) {
      const ir::Expr& channel = at[static_cast<std::size_t>(sum.axis)];
      std::optional<Scalar> total;
      if (!sum.bias.is_all(0)) total = load(b, sum.bias, channel);
      for (const Sum::Term& term : sum.terms) {
        Scalar part = cast(b.load(term.tensor, at), DType::F32);
        if (!term.factor.is_all(1)) part = part * load(b, term.factor, channel);
        total = total ? part + *total : part;
      }
      const bool rectifies = sum.is_rectified && dtype != DType::U8;
      const Scalar value = rectifies ? max(total.value(), b.constant(DType::F32, 0)) : total.value();
      return bits_of(dtype) == 8 ? onnx::round_and_saturate(value, std::nullopt, dtype) : value;
    });
  }

  ValueId encode(Sum sum, const Encoding& encoding, const ir::Shape& shape) {
    for (Sum::Term& term : sum.terms) term.factor = term.factor / encoding.step;
    sum.bias = sum.bias / encoding.step + encoding.zero;
    sum.axis = encoding.axis;
    return evaluate(std::move(sum), encoding.dtype, shape);
  }

  /// `value` in a group's encoding, made from its float form if it is not there yet.
  ValueId encoded(ValueId value, int group) {
    const auto [entry, is_new] = encoded_.try_emplace({value, group});
    if (is_new) entry->second = encode({{{value, {{1.0}}}}}, encoding_of(group), builder_.shape(value));
    return entry->second;
  }

  /// So that `compare --locate` can hold it against the ONNX tensor.
  void name_after(ValueId real, ValueId elements, const Encoding& encoding) {
    const std::string& name = graph_.values[static_cast<std::size_t>(real)].name;
    if (name.empty()) return;
    const auto floats = [](const PerChannel& numbers) {
      return std::vector<float>(numbers.values.begin(), numbers.values.end());
    };
    ir::ValueInfo& value = graph_.values[static_cast<std::size_t>(elements)];
    value.name = name;
    value.quantization = std::make_shared<ir::Quantization>(
        ir::Quantization{encoding.axis, floats(encoding.step), floats(encoding.zero)});
  }

  void encode_result(const ir::Node& node, ValueId value, const Site& site) {
    const Encoding& encoding = encoding_of(site.group);
    const auto sum = sums_.find(value);
    if (site.is_selected) {
      std::vector<ValueId> inputs;
      for (const ValueId input : node.inputs) inputs.push_back(encoded(input, site.group));
      encoded_[{value, site.group}] = select_from(builder_, node, inputs);
    } else if (site.has_no_float && sum != sums_.end() && sum->second.axis == encoding.axis) {
      builder_.set_origins(sum->second.origins);
      encoded_[{value, site.group}] = encode(sum->second, encoding, builder_.shape(value));
    }
    name_after(value, encoded(value, site.group), encoding);
  }

  /// What a reader of `value` may compute it from, so that it need not be stored in float.
  std::optional<Sum> sum_for(ValueId value) const {
    if (const Site* site = site_of(value); site != nullptr && site->has_no_float) {
      const Encoding& encoding = encoding_of(site->group);
      return Sum{{{encoded_.at({value, site->group}), encoding.step}},
                 PerChannel{{-1.0}} * encoding.zero * encoding.step};
    }
    const auto found = sums_.find(value);
    return found != sums_.end() && uses_.sole_user(value) >= 0 ? std::optional(found->second) : std::nullopt;
  }

  void extend_sum(const ir::Node& node) {
    const bool rectifies = is_relu(graph_, node);
    if (!rectifies && !is_sum(graph_, node)) return;
    std::optional<Sum> sum = sum_for(node.inputs[0]);
    if (!sum || sum->is_rectified) return;
    if (!rectifies) {
      const std::optional<Sum> other = sum_for(node.inputs[1]);
      if (!other || other->is_rectified || other->axis != sum->axis) return;
      std::ranges::copy(other->terms, std::back_inserter(sum->terms));
      std::ranges::copy(other->origins, std::back_inserter(sum->origins));
      sum->bias = sum->bias + other->bias;
    }
    sum->is_rectified = rectifies;
    std::ranges::copy(node.origins, std::back_inserter(sum->origins));
    sums_[node.outputs[0]] = *std::move(sum);
  }

  void copy(const ir::Node& node) {
    extend_sum(node);
    ir::Node reader = node;
    // Each reader has a dequantising Map of its own, which then fuses into it.
    for (ValueId& input : reader.inputs) {
      const Site* site = site_of(input);
      if (site == nullptr || !site->has_no_float) continue;
      input = evaluate(sum_for(input).value(), builder_.dtype(input), builder_.shape(input));
    }
    graph_.nodes.push_back(std::move(reader));
  }

  Source source_of(const ir::Node& product) const {
    const ValueId x = product.inputs[0];
    return {WeightWalk(graph_, product).inputs(), &encoding_of(placement_.sites.at(x).group), ranges_.at(x)};
  }

  ir::Node with_encoded_input(ir::Node product) {
    product.inputs[0] = encoded(product.inputs[0], placement_.sites.at(product.inputs[0]).group);
    return product;
  }

  /// A block's last convolution and its shortcut's become one, so that the shortcut is neither stored nor rounded.
  bool multiply_jointly(std::span<const ir::Node> nodes, const ir::Node& sum) {
    const auto terms = passes::summed_convs(graph_, uses_, nodes, sum);
    if (!terms || !is_product(terms->front()) || !is_product(terms->back())) return false;
    const ir::Node& first = nodes[static_cast<std::size_t>(terms->front())];
    const ir::Node& second = nodes[static_cast<std::size_t>(terms->back())];
    const std::array sources{source_of(first), source_of(second)};
    if (sources[0].encoding->dtype != sources[1].encoding->dtype) return false;
    ir::Node product = passes::joined_conv(builder_, with_encoded_input(first), with_encoded_input(second));
    passes::add_origins(product, sum);
    product.outputs = sum.outputs;
    builder_.set_origins(product.origins);
    multiply(product, sources);
    return true;
  }

  void multiply(const ir::Node& node, std::span<const Source> sources) {
    const ValueId result = node.outputs[0];
    QuantizedWeights weights = quantize_weights(graph_, node, sources);
    const Sum& sum = sums_[result] = {{{builder_.constant(weights.elements), std::move(weights.scale), node}},
                                      std::move(weights.bias),
                                      channel_axis(graph_, node),
                                      false,
                                      node.origins};
    evaluate(sum, builder_.dtype(result), builder_.shape(result));
    graph_.nodes.back().outputs = {result};
  }

  ir::Graph& graph_;
  ir::Builder builder_;
  ir::UseIndex uses_;
  const Products& products_;
  Placement placement_;
  std::map<ValueId, const Range*> ranges_;
  std::vector<std::optional<Encoding>> encodings_;  ///< By group.
  std::map<std::pair<ValueId, int>, ValueId> encoded_;
  std::map<ValueId, Sum> sums_;
};

}  // namespace

void rewrite_products(ir::Graph& graph, const Products& products, const Calibration& calibration, Precision precision) {
  Rewriter(graph, products, calibration, precision).run();
  passes::lower_to_eight_bits(graph);
}

}  // namespace smelt::quantize

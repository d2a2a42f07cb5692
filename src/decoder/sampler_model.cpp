#include "decoder/sampler_model.hpp"

#include <limits>

#include "api/onnx_writer.hpp"
#include "base/text.hpp"
#include "smelt/tensor.hpp"

namespace smelt::decoder {
namespace {

namespace w = api::onnx_writer;
using Name = std::string;
using Attributes = std::initializer_list<std::pair<const char*, std::int64_t>>;

// The vocabulary is cut into groups, which a GPU searches side by side.
constexpr std::int64_t kGroup = 256;
// Top-p's threshold is searched this far below the best logit, in eighths, down to a float's last bit.
constexpr float kSearchedRange = 32;
constexpr int kSearchRounds = 8;
constexpr int kSearchWays = 8;

std::int64_t group_count(std::int64_t vocabulary) { return (vocabulary + kGroup - 1) / kGroup; }

class Writer {
 public:
  explicit Writer(w::Message<w::Graph>& graph) : graph_(graph) {}

  void declare(w::Graph role, const Name& name, DType dtype, const std::vector<PortDim>& shape) {
    w::Message<w::ValueInfo> value(graph_, role);
    value.add_string(w::ValueInfo::Name, name);
    w::Message<w::Type> type(value, w::ValueInfo::Type);
    w::tensor_type(type, static_cast<int>(dtype), shape);
  }

  template <class T>
  Name constant(DType dtype, const Dims& shape, const std::vector<T>& elements) {
    w::Message<w::Tensor> tensor(graph_, w::Graph::Initializer);
    for (const std::int64_t size : shape) tensor.add_int64(w::Tensor::Dims, size);
    tensor.add_int32(w::Tensor::DataType, static_cast<int>(dtype));
    Name name = new_name();
    tensor.add_string(w::Tensor::Name, name);
    tensor.add_bytes(w::Tensor::RawData, std::string(as_text(std::as_bytes(std::span(elements)))));
    return name;
  }
  Name list(const Dims& numbers) { return constant(DType::I64, {std::ssize(numbers)}, numbers); }
  Name number(float value) { return constant(DType::F32, {}, std::vector{value}); }

  void add(const char* type, const std::vector<Name>& inputs, const std::vector<Name>& outputs, Attributes attributes) {
    // The number of an attribute's field "type", and its value for an integer.
    constexpr auto kType = static_cast<w::Attribute>(20);  // NOLINT(*EnumCastOutOfRange)
    constexpr int kInteger = 2;
    w::Message<w::Node> node(graph_, w::Graph::Node);
    for (const Name& input : inputs) node.add_string(w::Node::Input, input);
    for (const Name& output : outputs) node.add_string(w::Node::Output, output);
    node.add_string(w::Node::OpType, type);
    for (const auto& [name, value] : attributes) {
      w::Message<w::Attribute> attribute(node, w::Node::Attribute);
      attribute.add_string(w::Attribute::Name, name);
      attribute.add_int64(w::Attribute::Int, value);
      attribute.add_int32(kType, kInteger);
    }
  }
  Name operator()(const char* type, const std::vector<Name>& inputs, Attributes attributes = {}) {
    Name result = new_name();
    add(type, inputs, {result}, attributes);
    return result;
  }

  Name reduce(const char* type, const Name& x, std::int64_t axis) { return (*this)(type, {x, list({axis})}); }
  Name reshape(const Name& x, const Dims& shape) { return (*this)("Reshape", {x, list(shape)}); }
  Name slice(const Name& x, std::int64_t first, std::int64_t end) {
    return (*this)("Slice", {x, list({first}), list({end}), list({-1})});
  }

 private:
  Name new_name() { return "t" + std::to_string(count_++); }

  w::Message<w::Graph>& graph_;
  int count_ = 0;
};

/// The greatest of weight / wait is each one's with a chance in proportion to its weight, and never a zero's.
Name exponential_waits(Writer& g) { return g("Neg", {g("Log", {"noise"})}); }

/// From logits to the logarithms of their weights, of which the best is 0.
Name tempered(Writer& g, const Name& logits, const Name& best) {
  return g("Div", {g("Sub", {logits, best}), g.slice("settings", 0, 1)});
}

Name draw_among_top_k(Writer& g, const Name& logits, const SamplerForm& form) {
  g.add("TopK", {logits, g.list({form.top_k})}, {"best", "places"}, {});
  Name weights = g("Exp", {tempered(g, "best", g.slice("best", 0, 1))});
  if (form.has_top_p) {
    const Name before = g("CumSum", {weights, g.constant(DType::I64, {}, Dims{1})}, {{"exclusive", 1}});
    const Name needed = g("Mul", {g.reduce("ReduceSum", weights, 1), g.slice("settings", 1, 2)});
    weights = g("Where", {g("Less", {before, needed}), weights, g.number(0)});
  }
  const Name winner = g("ArgMax", {g("Div", {weights, exponential_waits(g)})}, {{"axis", 1}});
  return g("GatherElements", {"places", winner}, {{"axis", 1}});
}

/// The highest threshold above which lies enough of the weight. A search costs far less than sorting the vocabulary.
Name top_p_threshold(Writer& g, const Name& exponents, const Name& weights) {
  const Name all_exponents = g.reshape(exponents, {0, 1, -1});
  const Name all_weights = g.reshape(weights, {0, 1, -1});
  const Name needed = g("Mul", {g.reduce("ReduceSum", all_weights, 2), g.slice("settings", 1, 2)});
  Name low = g.number(-kSearchedRange);
  float stride = kSearchedRange;
  for (int round = 0; round < kSearchRounds; ++round) {
    stride /= kSearchWays;
    std::vector<float> offsets;
    for (int way = 1; way < kSearchWays; ++way) offsets.push_back(stride * static_cast<float>(way));
    const Name trials = g("Add", {low, g.constant(DType::F32, {1, kSearchWays - 1, 1}, offsets)});
    const Name above = g("Where", {g("GreaterOrEqual", {all_exponents, trials}), all_weights, g.number(0)});
    const Name suffices = g("GreaterOrEqual", {g.reduce("ReduceSum", above, 2), needed});
    low = g("Add", {low, g.reduce("ReduceSum", g("Where", {suffices, g.number(stride), g.number(0)}), 1)});
  }
  return low;
}

Name choose_by_groups(Writer& g, const Name& logits, const SamplerForm& form) {
  const std::int64_t groups = group_count(form.vocabulary);
  const Name padding = g.list({0, 0, 0, groups * kGroup - form.vocabulary});
  Name scores =
      g.reshape(g("Pad", {logits, padding, g.number(-std::numeric_limits<float>::infinity())}), {0, groups, kGroup});
  Name of_groups = g.reduce("ReduceMax", scores, 2);
  if (form.draws) {
    const Name exponents = tempered(g, scores, g.reduce("ReduceMax", of_groups, 1));
    Name weights = g("Exp", {exponents});
    if (form.has_top_p) {
      weights = g("Where", {g("Less", {exponents, top_p_threshold(g, exponents, weights)}), g.number(0), weights});
    }
    const Name waits = exponential_waits(g);
    scores = g("Div", {weights, g.reshape(g.slice(waits, groups, groups + kGroup), {0, 1, kGroup})});
    of_groups = g("Div", {g.reduce("ReduceSum", weights, 2), g.reshape(g.slice(waits, 0, groups), {0, groups, 1})});
  }
  const Name group = g("ArgMax", {of_groups}, {{"axis", 1}, {"keepdims", 0}});
  const Name within = g("ArgMax", {scores}, {{"axis", 2}, {"keepdims", 0}});
  return g("Add", {g("Mul", {group, g.list({kGroup})}), g("GatherElements", {within, group}, {{"axis", 1}})});
}

}  // namespace

std::int64_t SamplerForm::noise_count() const { return top_k > 0 ? top_k : group_count(vocabulary) + kGroup; }

std::string sampler_model(const SamplerForm& form) {
  return w::model({{"", 18}}, [&](w::Message<w::Graph> graph) {
    Writer g(graph);
    const PortDim batch{.name = "batch"};
    g.declare(w::Graph::Input, "logits", form.logits, {batch, {form.vocabulary}});
    if (form.draws) {
      g.declare(w::Graph::Input, "settings", DType::F32, {{2}});
      g.declare(w::Graph::Input, "noise", DType::F32, {batch, {form.noise_count()}});
    }
    const Name logits = g("Cast", {"logits"}, {{"to", static_cast<int>(DType::F32)}});
    const Name tokens = form.top_k > 0 ? draw_among_top_k(g, logits, form) : choose_by_groups(g, logits, form);
    g.add("Cast", {tokens}, {"tokens"}, {{"to", static_cast<int>(form.tokens)}});
    g.declare(w::Graph::Output, "tokens", form.tokens, {batch, {1}});
  });
}

}  // namespace smelt::decoder

#include "ir/verifier.hpp"

#include "ir/builder.hpp"
#include "ir/printer.hpp"
#include "support/tensors.hpp"

namespace smelt::ir {
namespace {

// v0 input, v1 weights; node 0 is a Conv and node 1 a softmax.
Model valid_model() {
  Model model{.symbol_names = {"n"}, .inputs{{}}, .outputs{{}}};
  Builder b(model.graph);
  model.graph.defines = {0};
  const ValueId x = b.input({DType::F32, {Expr::symbol(0), 2, 5}});
  const ValueId w = b.constant(testing::random_tensor(DType::F32, {4, 2, 3}, 0));
  b.set_origins({"Conv 'stem'"});
  const ValueId y = b.add(Conv{{}, {1}, {1}, {0}}, {x, w}, {DType::F32, {Expr::symbol(0), 4, 3}});
  model.graph.outputs = {b.softmax(y, 2)};
  return model;
}

TEST(Verifier, NamesEachKindOfDamage) {
  const auto first = [](Graph& g) -> Instruction& { return g.nodes[1].body()->instructions.front(); };
  const auto last = [](Graph& g) -> Instruction& { return g.nodes[1].body()->instructions.back(); };
  const std::vector<std::pair<std::string, std::function<void(Graph&)>>> damages{
      {"Conv 'stem'): v99 is used", [](Graph& g) { g.nodes[0].inputs[0] = 99; }},
      {"v-1 is used", [](Graph& g) { g.outputs[0] = -1; }},
      {"v2 is used", [](Graph& g) { std::swap(g.nodes[0], g.nodes[1]); }},
      {"defined twice", [](Graph& g) { g.nodes[0].outputs[0] = 1; }},
      {"s0 is used", [](Graph& g) { g.defines.clear(); }},
      {"s7 is unknown", [](Graph& g) { g.defines = {7}; }},
      {"no known type", [](Graph& g) { g.values[0].type.dtype = DType{14}; }},
      {"a constant does not", [](Graph& g) { g.values[1].type.shape[0] = 8; }},
      {"a size depends", [](Graph& g) { g.values[0].type.shape[2] = Expr::coord(0, 5); }},
      {"number of inputs", [](Graph& g) { g.nodes[0].anchor()->has_bias = true; }},
      {"not positive", [](Graph& g) { g.nodes[0].as<Conv>()->groups = 0; }},
      {"channels", [](Graph& g) { g.nodes[0].as<Conv>()->groups = 2; }},
      {"wrong rank", [](Graph& g) { g.nodes[0].as<Conv>()->pads.clear(); }},
      {"number of inputs", [](Graph& g) { g.nodes[0].primitive = Nms{}; }},
      {"condition", [](Graph& g) { g.nodes[0].primitive = If{}; }},
      {"number of values", [](Graph& g) { g.nodes[0].primitive = Loop{{}, -1}; }},
      {"no known operation", [&](Graph& g) { last(g).op = Op{200}; }},
      {"come before", [&](Graph& g) { last(g).args[0] = 50; }},
      {"wrong types", [&](Graph& g) { last(g).type = DType::I64; }},
      {"reduced coordinate", [&](Graph& g) { last(g).args[0] = 1; }},
      {"no operand", [&](Graph& g) { first(g).operand = 1; }},
      {"tensor's rank", [&](Graph& g) { first(g).index.pop_back(); }},
      {"no axis", [&](Graph& g) { first(g).index[0] = Expr::coord(9, 4); }},
  };
  verify(valid_model());
  for (const auto& [message, damage] : damages) {
    Model model = valid_model();
    damage(model.graph);
    EXPECT_TRUE(testing::fails_with(ErrorKind::Internal, message, [&] { verify(model); })) << message;
  }
}

TEST(Printer, ShowsTypesAttributesOriginsAndBodies) {
  const std::string text = to_string(valid_model().graph);
  for (const char* part : {"graph(v0: float32[s0, 2, 5]) defines s0\n", "v1: float32[4, 2, 3] = constant\n",
                           "= conv(v0, v1) strides [1] dilations [1] pads [0] groups 1  # Conv 'stem'\n",
                           "%1 = load in0[i0, i1, i3] : float32\n", "return v3\n"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " is not in\n" << text;
  }
}

TEST(Printer, ShowsOneBodyInWhicheverOrderItWasBuilt) {
  const auto difference = [](bool from_the_left) {
    Graph graph;
    Builder builder(graph);
    const std::array terms{builder.input({DType::F32, {4}}), builder.input({DType::F32, {4}})};
    graph.outputs = {builder.map(DType::F32, {4}, [&](BodyBuilder& b, const Index& at) {
      const Scalar earlier = b.load(terms[from_the_left ? 0 : 1], at);
      const Scalar later = b.load(terms[from_the_left ? 1 : 0], at);
      return from_the_left ? earlier - later : later - earlier;
    })};
    return to_string(graph);
  };
  EXPECT_EQ(difference(true), difference(false));
}

}  // namespace
}  // namespace smelt::ir

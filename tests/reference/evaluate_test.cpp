#include <algorithm>
#include <cmath>

#include "ir/builder.hpp"
#include "ir/verifier.hpp"
#include "support/tensors.hpp"

namespace smelt::testing {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::ValueId;
using Values = std::vector<double>;

class Evaluate : public ::testing::Test {
 protected:
  ValueId given(const Dims& shape, const Values& values, DType dtype = DType::F32) {
    return b.constant(tensor_of(dtype, shape, values));
  }
  Tensor tensor(ValueId output) {
    graph.outputs = {output};
    ir::verify(graph);
    return run_reference(graph, {})[0];
  }
  Values values(ValueId output) { return values_of(tensor(output)); }

  ir::Graph graph;
  ir::Builder b{graph};
};

TEST_F(Evaluate, StridedCopiesMatchTheInterpreter) {
  const ValueId x = b.constant(random_tensor(DType::F16, {3, 37, 2, 45}, 1));
  for (const ValueId moved : {b.transpose(x, {3, 0, 2, 1}), b.transpose(x, {1, 0, 2, 3}), b.slice(x, 1, 30, 9, -3),
                              b.slice(x, 0, 1, 2), b.broadcast(x, {2, 3, 37, 2, 45})}) {
    // A cast to another type takes the element-by-element path.
    ir::Node node = *std::ranges::find(graph.nodes, std::vector{moved}, &ir::Node::outputs);
    EXPECT_EQ(values(moved), values(b.add(node.primitive, node.inputs, {DType::F32, b.shape(moved)})));
  }
  EXPECT_EQ(tensor(b.reshape(x, {111, 9, 10})).data(), tensor(x).data());
}

TEST_F(Evaluate, StringsMoveAndJoin) {
  const Tensor words(DType::String, {2});
  words.elements<std::string>()[0] = "left";
  words.elements<std::string>()[1] = "right";
  const ValueId x = b.constant(words);
  const ValueId shifted = b.map(DType::String, {2}, [&](BodyBuilder& body, const Index& at) {
    return body.load(x, {at[0] + 1}, body.in_range(at[0] + 1, 2));
  });
  const Tensor joined = tensor(b.concat({b.slice(x, 0, 1, 2, -1), shifted}, 0));
  EXPECT_TRUE(std::ranges::equal(joined.elements<std::string>(), std::vector{"right", "left", "right", ""}));
}

TEST_F(Evaluate, ReductionsFeedEachOtherAndMayBeEmpty) {
  EXPECT_TRUE(is_close(tensor(b.softmax(given({2, 2}, {0, 1000, std::log(3), 1000}), 0)),
                       tensor_of(DType::F32, {2, 2}, {0.25, 0.5, 0.75, 0.5})));
  const ValueId empty = given({0}, {});
  EXPECT_EQ(values(b.reduce(DType::F32, {}, {0},
                            [&](BodyBuilder& body, const Index&, const Index& reduced) {
                              return apply(Op::ReduceMax, body.load(empty, reduced));
                            })),
            Values{-INFINITY});
}

TEST_F(Evaluate, AFailedCheckOrRequireNamesItsNode) {
  b.set_origins({"Gather 'pick'"});
  const ValueId x = given({2}, {1, -1});
  const ValueId checked = b.map(DType::F32, {2}, [&](BodyBuilder& body, const Index& at) {
    const ir::Scalar value = body.load(x, at);
    return body.check(value, value > like(value, 0), "out of range");
  });
  EXPECT_TRUE(fails_with(ErrorKind::Input, "Gather 'pick': out of range", [&] { tensor(checked); }));
  graph.nodes.clear();
  b.add_node(ir::Require{Expr::symbol(0) - 4, "{} is under {}", {Expr::symbol(0), 4}}, {}, {});
  EXPECT_TRUE(fails_with(ErrorKind::Input, "Gather 'pick': 3 is under 4", [&] { run_reference(graph, {}, {3}); }));
}

TEST_F(Evaluate, MatMulAddsItsBiasBeforeItsEpilogue) {
  const std::vector inputs{given({2, 1, 2}, {1, 2, -3, 4}, DType::I8), given({2, 2}, {1, -2, 3, -4}, DType::I8),
                           given({2}, {100, 200}, DType::I32)};
  BodyBuilder body(graph, inputs);
  const ir::Body epilogue = body.finish(cast(body.accumulator(DType::I32), DType::F32) * -0.5).body;
  EXPECT_EQ(values(b.add(ir::MatMul{{true, epilogue}}, inputs, {DType::F32, {2, 1, 2}})),
            (Values{-53.5, -95, -54.5, -95}));
}

TEST_F(Evaluate, ConvolutionsStrideDilatePadAndGroup) {
  const ValueId x = given({1, 2, 3}, {1, 2, 3, 4, 5, 6});
  const ValueId w = given({2, 1, 2}, {1, 10, 100, 1000});
  EXPECT_EQ(values(b.add(ir::Conv{{}, {2}, {2}, {1}, 2}, {x, w}, {DType::F32, {1, 2, 2}})), (Values{20, 2, 5000, 500}));
  EXPECT_EQ(values(b.add(ir::Conv{{}, {2}, {1}, {1}, 1, true}, {x, w}, {DType::F32, {1, 1, 4}})),
            (Values{4010, 502, 5020, 603}));
}

TEST_F(Evaluate, AttentionMasksScores) {
  const std::vector inputs{given({1, 1, 3, 1}, {1, 1, std::log(3)}), given({1, 1, 2, 1}, {0, 1}),
                           given({1, 1, 2, 1}, {4, 8})};
  const Index at = ir::coords_of({1, 1, 3, 2});
  BodyBuilder body(graph, inputs);
  const ir::Scalar score =
      select(body.non_negative(at[2] - at[3] - 1), body.accumulator(DType::F32), body.constant(DType::F32, -INFINITY));
  EXPECT_TRUE(is_close(tensor(b.add(ir::Attention{body.finish(score).body, true}, inputs, {DType::F32, {1, 1, 3, 1}})),
                       tensor_of(DType::F32, {1, 1, 3, 1}, {0, 4, 7})));
}

TEST_F(Evaluate, ScansScattersAndSorts) {
  const ValueId x = given({2, 2}, {1, 2, 3, 4});
  const ValueId positions = given({2, 2}, {3, 3, -1, 4}, DType::I64);
  EXPECT_EQ(values(b.add(ir::PrefixScan{Op::Mul}, {x}, graph.type(x))), (Values{1, 2, 3, 12}));
  EXPECT_EQ(values(b.add(ir::Scatter{}, {x, positions, x}, graph.type(x))), (Values{1, 2, 3, 2}));
  EXPECT_EQ(values(b.add(ir::Scatter{Op::Add}, {x, positions, x}, graph.type(x))), (Values{1, 2, 3, 7}));
  const ValueId keys = given({4}, {2, NAN, 2, INFINITY});
  EXPECT_EQ(values(b.add(ir::Sort{}, {keys}, {DType::I64, {4}})), (Values{0, 2, 3, 1}));
  EXPECT_EQ(values(b.add(ir::Sort{true}, {keys}, {DType::I64, {4}})), (Values{1, 3, 0, 2}));
}

TEST_F(Evaluate, SuppressionHonoursThresholdCountAndLimit) {
  const ValueId boxes = given({1, 4, 4}, {0, 0, 2, 2, 0, 0, 2, 1.5, 0, 0, 2, 1, 5, 5, 6, 6});
  const auto kept = [&](double candidates, double limit) {
    return values(b.add(ir::Nms{},
                        {boxes, given({1}, {candidates}, DType::I64), given({}, {0.5}), given({}, {limit}, DType::I64)},
                        {DType::Bool, {1, 4}}));
  };
  EXPECT_EQ(kept(4, 9), (Values{1, 0, 1, 1}));
  EXPECT_EQ(kept(2, 9), (Values{1, 0, 0, 0}));
  EXPECT_EQ(kept(4, 2), (Values{1, 0, 1, 0}));
}

TEST_F(Evaluate, ALoopGrowsWhatItCarriesAndStacksWhatItScans) {
  ir::Loop loop{.carried_count = 1};
  ir::Builder body(loop.body);
  const ValueId iteration = body.input({DType::I64});
  const ValueId condition = body.input({DType::Bool});
  const ValueId carried = body.input({DType::I64, {Expr::symbol(0)}});
  const ValueId scanned = body.reshape(iteration, {1});
  loop.body.defines = {0};
  loop.body.outputs = {condition, body.concat({carried, scanned}, 0), scanned};
  graph.outputs = b.add_node(loop, {b.input({DType::I64}), given({}, {1}, DType::Bool), given({1}, {7}, DType::I64)},
                             {{DType::I64, {Expr::symbol(1)}}, {DType::I64, {Expr::symbol(2), 1}}}, {1, 2});
  ir::verify(graph);
  const std::vector<Tensor> thrice = run_reference(graph, {tensor_of(DType::I64, {}, {3})});
  EXPECT_EQ(values_of(thrice[0]), (Values{7, 0, 1, 2}));
  EXPECT_TRUE(is_close(thrice[1], tensor_of(DType::I64, {3, 1}, {0, 1, 2})));
  const std::vector<Tensor> never = run_reference(graph, {tensor_of(DType::I64, {}, {0})});
  EXPECT_EQ(values_of(never[0]), Values{7});
  EXPECT_EQ(never[1].shape(), (Dims{0, 1}));
}

}  // namespace
}  // namespace smelt::testing

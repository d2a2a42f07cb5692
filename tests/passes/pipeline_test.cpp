#include "passes/pipeline.hpp"

#include "ir/builder.hpp"
#include "support/tensors.hpp"

namespace smelt::testing {
namespace {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

ValueId binary(ir::Builder& b, Op op, ValueId x, ValueId y) {
  const ir::Shape shape = b.shape(x);
  return b.map(b.dtype(x), shape, [&](BodyBuilder& body, const Index& at) {
    return apply(op, body.load(x, at), body.load(y, ir::broadcast_index(at, shape, b.shape(y))));
  });
}

class Pipeline : public ::testing::Test {
 protected:
  ValueId input(const Dims& shape, DType dtype = DType::F32) {
    feeds.push_back(random_tensor(dtype, shape, ++seed));
    return b.input({dtype, ir::to_shape(shape)});
  }
  ValueId weights(const Dims& shape) { return b.constant(random_tensor(DType::F32, shape, ++seed, 0.5, 1.5)); }

  void optimize(std::vector<ValueId> outputs) {
    graph.outputs = std::move(outputs);
    model.inputs.resize(graph.inputs.size());
    model.outputs.resize(graph.outputs.size());
    passes::optimize(model);
  }

  // Checks that optimising keeps the results, and returns the primitives that are left.
  std::string optimized(const std::vector<ValueId>& outputs) {
    graph.outputs = outputs;
    const std::vector<Tensor> expected = run_reference(graph, feeds);
    optimize(outputs);
    const std::vector<Tensor> actual = run_reference(graph, feeds);
    for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(is_close(actual[i], expected[i]));
    return primitives_of(graph);
  }

  static std::string primitives_of(const ir::Graph& region) {
    std::string text;
    for (const ir::Node& node : region.nodes) text += (text.empty() ? "" : " ") + std::string(name_of(node.primitive));
    return text;
  }

  ValueId padded(ValueId x, std::int64_t near, std::int64_t length, double fill) {
    return b.map(DType::F32, {1, 2, length}, [&](BodyBuilder& body, const Index& at) {
      const Index source{at[0], at[1], at[2] - near};
      const Scalar inside = body.inside(source, b.shape(x));
      return select(inside, body.load(x, source, inside), body.constant(DType::F32, fill));
    });
  }
  ValueId convolved(ValueId x) { return b.add(ir::Conv{{}, {1}, {1}, {1}}, {x, weights({2, 2, 3})}, graph.type(x)); }

  // Gives `x + 2 * w` or the first two elements of x, so the If defines its output's size.
  ValueId branch(ValueId condition, ValueId x) {
    ir::If branches;
    ir::Builder yes(branches.then_branch);
    ir::Builder no(branches.else_branch);
    for (ir::Builder* side : {&yes, &no, &yes, &no}) side->input({DType::F32, {4}});
    branches.then_branch.outputs = {binary(yes, Op::Add, 0, binary(yes, Op::Add, 1, 1))};
    branches.else_branch.outputs = {no.slice(0, 0, 0, 2)};
    return b.add_node(branches, {condition, x, weights({4})}, {{DType::F32, {Expr::symbol(0)}}}, {0})[0];
  }

  ir::Model model{.symbol_names = {""}};
  ir::Graph& graph = model.graph;
  ir::Builder b{graph};
  std::vector<Tensor> feeds;
  std::uint64_t seed = 0;
};

TEST_F(Pipeline, FoldsConstantsAndDropsWhatIsUnused) {
  const ValueId x = input({2, 100});
  b.softmax(x, 1);
  EXPECT_EQ(optimized({b.matmul(x, b.transpose(weights({90, 100}), {1, 0}))}), "matmul");
  EXPECT_EQ(graph.values.size(), 3U);
}

TEST_F(Pipeline, DoesNotExpandABroadcast) { EXPECT_EQ(optimized({b.broadcast(weights({100}), {100, 100})}), "map"); }

TEST_F(Pipeline, LeavesAFailingCheckToTheRun) {
  optimize({b.map(DType::I64, {2}, [](BodyBuilder& body, const Index& at) {
    return body.check(body.index(at[0]), body.non_negative(-at[0]), "too far");
  })});
  EXPECT_TRUE(fails_with(ErrorKind::Input, "too far", [&] { run_reference(graph, {}); }));
}

TEST_F(Pipeline, KeepsARequirementAndTheSymbolThatItNeeds) {
  b.add_node(ir::ReadScalars{}, {input({}, DType::Bool)}, {}, {0});
  for (int repeat = 0; repeat < 2; ++repeat) b.add_node(ir::Require{1 - Expr::symbol(0), "too large"}, {}, {});
  EXPECT_EQ(optimized({}), "read_scalars require");
}

TEST_F(Pipeline, ASizeReadFromAConstantBecomesStatic) {
  b.add_node(ir::ReadScalars{}, {b.constant(tensor_of(DType::I64, {}, {3}))}, {}, {0});
  EXPECT_EQ(optimized({b.slice(input({5}), 0, 1, Expr::symbol(0))}), "map");
  EXPECT_EQ(graph.shape(graph.outputs[0]), ir::Shape{3});
}

TEST_F(Pipeline, InlinesAnIfOnAConstant) {
  const ValueId result = branch(b.constant(tensor_of(DType::Bool, {}, {1})), input({4}));
  EXPECT_EQ(optimized({b.softmax(result, 0)}), "map map");
  EXPECT_EQ(graph.shape(graph.outputs[0]), ir::Shape{4});
}

TEST_F(Pipeline, SinksConstantsIntoTheBranchThatReadsThem) {
  const ValueId condition = input({}, DType::Bool);
  ASSERT_EQ(optimized({branch(condition, input({4}))}), "if");
  EXPECT_EQ(graph.nodes[0].inputs.size(), 2U);
  EXPECT_EQ(primitives_of(graph.nodes[0].as<ir::If>()->then_branch), "map");
  EXPECT_EQ(graph.nodes[0].as<ir::If>()->else_branch.values.size(), 2U);
}

TEST_F(Pipeline, InlinesScalarsAndMergesEqualNodes) {
  const ValueId x = input({3});
  const auto times = [&](double factor) {
    return binary(b, Op::Mul, x, b.constant(tensor_of(DType::F32, {1}, {factor})));
  };
  EXPECT_EQ(optimized({times(2), times(2), times(3), times(1)}), "map map");
  EXPECT_EQ(graph.nodes[0].inputs.size(), 1U);
}

TEST_F(Pipeline, FoldsBatchNormIntoGroupedConvolutions) {
  const ValueId x = input({2, 4, 5});
  std::vector<ValueId> outputs;
  for (const bool transposed : {false, true}) {
    const ValueId w = weights(transposed ? Dims{4, 3, 3} : Dims{6, 2, 3});
    const ValueId y =
        b.add(ir::Conv{{true}, {1}, {1}, {1}, 2, transposed}, {x, w, weights({6})}, {DType::F32, {2, 6, 5}});
    const ValueId statistics = weights({3, 6});
    const ValueId normal = b.map(DType::F32, b.shape(y), [&](BodyBuilder& body, const Index& at) {
      const auto row = [&](int which) { return body.load(statistics, {which, at[1]}); };
      return row(0) * (body.load(y, at) - row(1)) / apply(Op::Sqrt, row(2) + 1e-5);
    });
    outputs.push_back(binary(b, Op::Add, normal, weights({6, 1})));
  }
  EXPECT_EQ(optimized(outputs), "conv conv");
}

TEST_F(Pipeline, ABiasLeavesTheWeightsInPlace) {
  const ValueId w = weights({3, 4});
  const void* data = graph.constant(w)->data();
  ASSERT_EQ(optimized({binary(b, Op::Sub, b.matmul(input({2, 3}), w), weights({4}))}), "matmul");
  EXPECT_EQ(graph.constant(graph.nodes[0].inputs[1])->data(), data);
}

TEST_F(Pipeline, KeepsMapsThatAreNotAffineByChannel) {
  const ValueId x = input({3, 3});
  const auto product = [&] { return b.matmul(x, weights({3, 3})); };
  const ValueId by_row = binary(b, Op::Mul, product(), weights({3, 1}));
  const ValueId squared = product();
  const ValueId shared = product();
  EXPECT_EQ(optimized({by_row, binary(b, Op::Mul, squared, squared), shared, binary(b, Op::Add, shared, weights({3}))}),
            "matmul map matmul matmul map map");
}

TEST_F(Pipeline, FoldsZeroPaddingIntoAConvolution) {
  EXPECT_EQ(optimized({convolved(padded(input({1, 2, 5}), 1, 8, 0))}), "conv");
}

TEST_F(Pipeline, KeepsPaddingThatCropsOrIsNotZero) {
  const ValueId x = input({1, 2, 5});
  EXPECT_EQ(optimized({convolved(padded(x, 1, 8, 2)), convolved(padded(x, 1, 5, 0))}), "map conv map conv");
}

}  // namespace
}  // namespace smelt::testing

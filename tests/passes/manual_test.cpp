// The C++ examples of docs/extending.md, which the build copies out of that page.
#include <protozero/pbf_writer.hpp>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "ir/analysis.hpp"
#include "ir/pattern.hpp"
#include "onnx/import.hpp"
#include "onnx/registry.hpp"
#include "passes/rewrite.hpp"
#include "support/tensors.hpp"

namespace smelt::onnx {
namespace {

#include "extending_0.inc"

Registry with_roll() {
  Registry ops;
#include "extending_1.inc"
  return ops;
}

}  // namespace
}  // namespace smelt::onnx

namespace smelt::backends::cuda {
namespace {

#include "extending_3.inc"

}  // namespace
}  // namespace smelt::backends::cuda

namespace smelt::testing {
namespace {

using passes::rewrite;

#include "extending_2.inc"

/// y = com.example.Roll(x), for three floats. The field numbers are those of onnx.proto.
std::string rolling_model() {
  using Writer = protozero::pbf_writer;
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, 10);
  for (const char* domain : {"", "com.example"}) {
    Writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, 18);
  }
  {
    Writer graph(model, 7);
    {
      Writer node(graph, 1);
      node.add_string(1, "x");
      node.add_string(2, "y");
      node.add_string(4, "Roll");
      node.add_string(7, "com.example");
    }
    Writer(graph, 12).add_string(1, "y");
    Writer input(graph, 11);
    input.add_string(1, "x");
    Writer type(input, 2);
    Writer tensor(type, 1);
    tensor.add_int32(1, static_cast<int>(DType::F32));
    Writer shape(tensor, 2);
    Writer(shape, 1).add_int64(1, 3);
  }
  return bytes;
}

TEST(Manual, TheOperatorRolls) {
  const onnx::Registry operators = onnx::with_roll();
  const std::string bytes = rolling_model();
  const ir::Model model = onnx::import_bytes(std::as_bytes(std::span(bytes)), {&operators});
  const std::vector<Tensor> rolled = run_reference(model.graph, {tensor_of(DType::F32, {3}, {1, 2, 3})});
  EXPECT_EQ(values_of(rolled.at(0)), (std::vector<double>{3, 1, 2}));
}

TEST(Manual, TheGeneratorGivesEachRowAThread) {
  namespace cuda = backends::cuda;
  ir::Graph graph;
  ir::Builder builder(graph);
  const ir::Type type{DType::F32, ir::to_shape({300, 5})};
  graph.outputs = {builder.add(ir::PrefixScan{}, {builder.input(type)}, type)};
  const schedule::Schedule schedule = schedule::assign_layouts(std::move(graph), {});
  cuda::Compilation compilation{cuda::target_named("sm_87")};
  const cuda::Generator generator = cuda::short_scan_generator();
  ASSERT_TRUE(generator.accepts(compilation, schedule.graph, schedule.graph.nodes.at(0)));
  const cuda::Kernel kernel = generator.launches({compilation, schedule, schedule.graph.nodes.at(0)}).at(0);
  EXPECT_EQ(kernel.blocks, 3);
  EXPECT_NE(kernel.source.find("short_scan(a.p0, a.p1, 300, 5);"), std::string::npos);
}

TEST(Manual, ThePassCancelsNegations) {
  ir::Graph graph;
  ir::Builder builder(graph);
  ir::ValueId value = builder.input({DType::F32, ir::to_shape({2})});
  for (int i = 0; i < 2; ++i) {
    value = builder.map(DType::F32, builder.shape(value),
                        [&](ir::BodyBuilder& b, const ir::Index& at) { return -b.load(value, at); });
  }
  graph.outputs = {value};
  cancel_negations(graph);
  EXPECT_TRUE(std::ranges::none_of(graph.nodes, is_negation));
  EXPECT_EQ(values_of(run_reference(graph, {tensor_of(DType::F32, {2}, {1, -2})}).at(0)), (std::vector<double>{1, -2}));
}

}  // namespace
}  // namespace smelt::testing

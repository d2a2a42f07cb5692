#include "backends/cuda/codegen/load_hook.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "passes/fusion/inline_maps.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kChunkElements = 8;
// A thread holds the loads of several chunks at once.
constexpr std::int64_t kMostLoads = 5;
constexpr int kMostInstructions = 48;

}  // namespace

bool suits_chunk_hook(const Lowering& product, const ir::Node& map, int axis) {
  const ir::Graph& graph = product.graph();
  const ir::ValueId value = map.outputs.front();
  const ir::Body& body = *map.body();
  const ir::Shape& shape = graph.shape(value);
  if (!is_float(graph.dtype(value)) || size_of(graph.dtype(value)) != 2 || passes::has_reduction(body) ||
      !body.messages.empty() || body.result() >= kMostInstructions ||
      std::ranges::count(body.instructions, ir::Op::Load, &ir::Instruction::op) > kMostLoads ||
      !ir::is_multiple(shape[static_cast<std::size_t>(axis)], kChunkElements)) {
    return false;
  }
  // Padding is read at the nearest element, so there must be one whenever the product has work.
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (shape[other].bounds().low <= 0 && shape[other] != graph.shape(product.result())[other]) return false;
  }
  const auto is_vector = [&](const ir::Instruction& load) {
    if (load.op != ir::Op::Load) return true;
    const Expr address =
        product.schedule.layout(map.inputs[static_cast<std::size_t>(load.operand)]).address(load.index);
    const std::optional<Expr> stride = ir::stride_of(address, axis);
    return stride == 0 || stride == 1;
  };
  const auto is_alike = [&](ir::ValueId input) {
    return product.schedule.layout(input).buffer == product.schedule.layout(value).buffer;
  };
  std::int64_t readers = 0;
  for (const ir::Node& node : graph.nodes) readers += std::ranges::count_if(node.inputs, is_alike);
  return readers == 1 && std::ranges::all_of(body.instructions, is_vector);
}

std::string compute_chunk(Code& code, const ir::Node& map, ir::Index first, std::size_t axis, bool watches) {
  KernelWriter& writer = code.writer();
  const ir::Graph& graph = writer.lowering().graph();
  const ir::Shape& shape = graph.shape(map.outputs.front());
  // A branch would keep one chunk's loads from passing the next one's.
  std::string inside = "true";
  for (std::size_t i = 0; i < first.size(); ++i) {
    const int width = i == axis ? kChunkElements : 1;
    const Expr place = first[i] / width;
    const Expr extent = shape[i] / width;
    if (ir::provably_non_negative(place) && ir::provably_non_negative(extent - 1 - place)) continue;
    inside += " && " + code.non_negative(place);
    inside += " && " + code.non_negative(extent - 1 - place);
    first[i] = code.coordinate(code.index(max(min(place, extent - 1), 0)), extent) * width;
  }
  std::vector<Point> points(kChunkElements, {first});
  for (int i = 0; i < kChunkElements; ++i) points[static_cast<std::size_t>(i)].coords[axis] += i;
  BodyEmitter emitter(code, *map.body(),
                      [&](int slot) { return writer.operand(map.inputs[static_cast<std::size_t>(slot)]); });
  const std::vector<std::string> values = emitter.evaluate(map.body()->result(), points);
  for (const std::string& value : values) {
    if (watches) code.line(fmt::format("watch.see({});", value));
  }
  const std::string word = code.let(
      "auto", fmt::format("pack<{}>({})", element_name(graph.dtype(map.outputs.front())), fmt::join(values, ", ")));
  return fmt::format("{} ? {} : Word<16>{{}}", inside, word);
}

}  // namespace smelt::backends::cuda

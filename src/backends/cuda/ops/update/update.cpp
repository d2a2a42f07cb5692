#include <fmt/ranges.h>
#include <algorithm>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"
#include "passes/fusion/inline_maps.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using enum ir::Update::Input;

constexpr int kThreads = 128;  // as in update.cuh
constexpr std::int64_t kMostBlocksOfLine = 32;

// The axes before the update's make its lines, and those after it a row.
struct Geometry {
  Geometry(const ir::Shape& shape, int axis)
      : lines(shape.begin(), shape.begin() + axis), row(shape.begin() + axis + 1, shape.end()) {}

  ir::Shape lines;
  ir::Shape row;
};

std::string write_hook(KernelWriter& writer, const ir::Node* map, std::int64_t width) {
  const Lowering& lowering = writer.lowering();
  const int axis = lowering.node.as<ir::Update>()->axis;
  const ir::Shape& shape = lowering.graph().shape(lowering.input(kRows));
  const Geometry parts(shape, axis);
  Code code(writer);
  ir::Index start = ir::unflatten(code.coordinate("line", ir::product(parts.lines)), parts.lines);
  start.push_back(code.coordinate("row", shape[static_cast<std::size_t>(axis)]));
  const Expr first = code.coordinate("unit", ir::product(parts.row) / width) * width;
  std::vector<Point> points(static_cast<std::size_t>(width), {start});
  for (std::int64_t lane = 0; lane < width; ++lane) {
    std::ranges::copy(ir::unflatten(first + lane, parts.row),
                      std::back_inserter(points[static_cast<std::size_t>(lane)].coords));
  }
  if (map != nullptr) {
    BodyEmitter emitter(code, *map->body(),
                        [&](int slot) { return writer.operand(map->inputs[static_cast<std::size_t>(slot)]); });
    code.line(fmt::format("store(to, {});", fmt::join(emitter.evaluate(map->body()->result(), points), ", ")));
  } else {
    const Operand rows = writer.operand(lowering.input(kRows));
    const std::string offset = code.index(ir::dot(points.front().coords, rows.strides));
    code.line(fmt::format("*reinterpret_cast<Unit*>(to) = *reinterpret_cast<const Unit*>({} + {});",
                          writer.pointer(rows), offset));
  }
  return code.function("void write(const Args& a, I line, I row, I unit, Element* to)");
}

std::vector<Shortcut> shortcuts_of(const Lowering& lowering, const HookableMaps& hookable) {
  const ir::Graph& graph = lowering.graph();
  const auto& update = std::get<ir::Update>(lowering.node.primitive);
  const auto axis = static_cast<std::size_t>(update.axis);
  const ir::Shape& shape = graph.shape(lowering.result());
  const Geometry parts(shape, update.axis);
  const ir::Node* map = hookable(kRows);
  if (map != nullptr && passes::has_reduction(*map->body())) map = nullptr;

  KernelWriter writer(lowering, "update");
  const auto element = static_cast<std::int64_t>(size_of(lowering.result_dtype()));
  std::int64_t width = parts.row.empty() ? 1 : 16 / element;
  for (const ir::ValueId value : {lowering.input(kCache), lowering.input(kRows), lowering.result()}) {
    while (width > 1 &&
           !(ir::is_multiple(shape.back(), width) && ir::is_multiple(lowering.schedule.layout(value).offset, width)))
      width /= 2;
  }
  const Expr lines = ir::product(parts.lines);
  const std::int64_t blocks = std::clamp<std::int64_t>(
      lowering.compilation.target.multiprocessors / std::max<std::int64_t>(lowering.likely(lines), 1), 1,
      kMostBlocksOfLine);
  // No kernel of this run writes an input, or has a use for an output's memory.
  using enum schedule::Buffer::Kind;
  const bool copies_early = lowering.schedule.buffer_of(lowering.input(kCache)).kind == Input &&
                            lowering.schedule.buffer_of(lowering.result()).kind == Output;
  std::string problem =
      fmt::format("template <class I>\nstruct Problem {{\nusing Element = {};\nusing Unit = Word<{}>;\n",
                  element_name(lowering.result_dtype()), width * element);
  problem += constants({{"kBlocks", blocks}, {"kSpan", graph.shape(lowering.input(kSpans))[1].constant()}});
  problem += flags({{"kWraps", update.wraps}, {"kCopiesEarly", copies_early}});
  problem += getter("const Element*", "cache", writer.pointer(writer.operand(lowering.input(kCache))));
  problem += getter("Element*", "result", writer.pointer(writer.operand(lowering.result())));
  problem += getter("const i64*", "spans", writer.pointer(writer.operand(lowering.input(kSpans))));
  problem += getter("I", "past", writer.scalar(graph.shape(lowering.input(kCache))[axis]));
  problem += getter("I", "rows", writer.scalar(graph.shape(lowering.input(kRows))[axis]));
  problem += getter("I", "room", writer.scalar(shape[axis]));
  problem += getter("I", "row_units", writer.scalar(ir::product(parts.row) / width));
  problem += getter("u32", "lines_of_sequence", writer.scalar(ir::product(std::span(parts.lines).subspan(1))));
  problem += write_hook(writer, map, width);
  writer.define(problem + "};\n");
  Shortcut shortcut{
      writer.finish(
          "update.cuh", "update_cache<Problem<I>, I>(a);\n",
          {.blocks = lines * blocks * min(ir::product(shape), 1), .threads = kThreads, .takes_newer_arguments = true},
          describe(graph, lowering.result()) + (map != nullptr ? " with a load hook" : "")),
      1};
  if (map != nullptr) shortcut.hooks.push_back({kRows, 1});
  return {std::move(shortcut)};
}

}  // namespace

Generator update_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph&,
                        const ir::Node& node) { return node.as<ir::Update>() != nullptr; },
          .shortcuts = shortcuts_of};
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/ops/attention/split_attention.hpp"

#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/attention/masks.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kWarps = 8;  // as in split_attention.cuh

// A lane holds its share of each head's query and result in registers.
constexpr std::int64_t kWidestKeys = 256;
constexpr std::int64_t kMostHeads = 8;
constexpr std::int64_t kMostResults = 512;
constexpr std::int64_t kLargestCluster = 8;
constexpr std::int64_t kFewestKeysOfBlock = 64;

std::string row_locator(KernelWriter& writer, const char* name, ir::ValueId value) {
  const Operand tensor = writer.operand(value);
  const std::array texts{writer.pointer(tensor), writer.scalar(tensor.strides[0]), writer.scalar(tensor.strides[1]),
                         writer.scalar(tensor.strides[2])};
  return fmt::format(
      "static SMELT_DEVICE Element* {}(const Args& a, i64 batch, i64 head, i64 row) {{\nreturn {} + batch * {} + head "
      "* {} + row * {};\n}}\n",
      name, texts[0], texts[1], texts[2], texts[3]);
}

// Keys or values as a Map would narrow them from whole, aligned rows of F32, such as those of a model's cache.
bool narrows_rows(const Lowering& lowering, const ir::Node* map) {
  constexpr std::int64_t kWidth = 4;
  if (map == nullptr || map->body()->result() != 0 || (*map->body())[0].op != ir::Op::Load) return false;
  const ir::Graph& graph = lowering.graph();
  const ir::ValueId source = map->inputs.front();
  const ir::Shape& shape = graph.shape(map->outputs.front());
  if (graph.dtype(source) != DType::F32 || size_of(graph.dtype(map->outputs.front())) != 2 ||
      graph.constant(source) != nullptr || shape[3].bounds().high > 32 * kWidth) {
    return false;
  }
  const schedule::Layout& layout = lowering.schedule.layout(source);
  const ir::Index at = ir::coords_of(shape);
  const Expr address = ir::dot((*map->body())[0].index, layout.strides);
  const Expr row = ir::substitute_coords(address, ir::Index{at[0], at[1], at[2], 0});
  return address == row + at[3] && ir::is_multiple(row, kWidth) && ir::is_multiple(layout.offset, kWidth);
}

std::string wide_row_locator(KernelWriter& writer, const char* name, const ir::Node& map) {
  const ir::Shape& shape = writer.lowering().graph().shape(map.outputs.front());
  const Operand source = writer.operand(map.inputs.front());
  Code code(writer);
  const ir::Index at{code.coordinate("batch", shape[0]), code.coordinate("head", shape[1]),
                     code.coordinate("row", shape[2]), 0};
  const std::string offset = code.index(ir::substitute_coords(ir::dot((*map.body())[0].index, source.strides), at));
  return code.function(fmt::format("const float* {}(const Args& a, I batch, I head, I row)", name),
                       writer.pointer(source) + " + " + offset);
}

std::string score_hook(KernelWriter& writer, const ir::Shape& queries, const Expr& keys, std::int64_t heads) {
  Code code(writer);
  const Expr batch = code.coordinate("batch", queries[0]);
  const Expr first = code.coordinate("run", queries[1] / heads) * heads;
  std::vector<Point> points;
  std::vector<std::string> products;
  for (std::int64_t head = 0; head < heads; ++head) {
    points.push_back({{batch, first + head, code.coordinate("query", queries[2]), code.coordinate("key", keys)}});
    products.push_back(fmt::format("x[{}]", head));
  }
  const std::vector<std::string> scores = emit_epilogue(code, points, products);
  for (std::size_t i = 0; i < scores.size(); ++i) code.line(products[i] + " = " + scores[i] + ";");
  return code.function("void score(const Args& a, int batch, int run, int query, int key, float (&x)[kHeads])");
}

}  // namespace

std::vector<Shortcut> split_attention_shortcuts(const Lowering& lowering, const HookableMaps& hookable) {
  const ir::Graph& graph = lowering.graph();
  const Target& target = lowering.compilation.target;
  const auto& attention = std::get<ir::Attention>(lowering.node.primitive);
  const ir::Shape& queries = graph.shape(lowering.input(0));
  const ir::Shape& keys = graph.shape(lowering.input(1));
  const ir::Shape& values = graph.shape(lowering.input(2));
  const DType dtype = graph.dtype(lowering.input(0));
  // Narrowing a cache in F32 would move all of it again for each token.
  const ir::Node* key_map = hookable(1);
  const ir::Node* value_map = hookable(2);
  const bool reads_wide = narrows_rows(lowering, key_map) && narrows_rows(lowering, value_map);
  const DType stored = reads_wide ? DType::F32 : dtype;
  const auto width = static_cast<std::int64_t>(16 / size_of(stored));
  const Expr applies = ir::is_non_negative(kMostQueriesOfStep - queries[2]);
  if (applies == 0 || !(lowering.compilation.decodes || lowering.likely(applies) != 0) ||
      lowering.result_dtype() != dtype || !queries[1].is_constant() || !keys[1].is_constant() || keys[1] != values[1] ||
      !ir::is_multiple(keys[3], width) || !ir::is_multiple(values[3], width) || keys[3].constant() > kWidestKeys) {
    return {};
  }

  // A block reads a head of keys once for as many heads of queries as it can, unless that leaves the GPU idle.
  const std::int64_t group = queries[1].constant() / keys[1].constant();
  const std::int64_t value_size = values[3].constant();
  const std::int64_t most_split =
      target.has(kWgmma) ? std::clamp<std::int64_t>(keys[2].bounds().high / kFewestKeysOfBlock, 1, kLargestCluster) : 1;
  const auto runs_of = [&](std::int64_t heads) {
    return std::max<std::int64_t>(lowering.likely(queries[0]), 1) * queries[1].constant() / heads;
  };
  std::int64_t heads = std::min({group, kMostHeads, kMostResults / value_size});
  while (group % heads != 0 || (heads > 1 && 2 * runs_of(heads) * most_split < target.multiprocessors)) --heads;

  const auto split = static_cast<int>(std::bit_floor(
      static_cast<std::uint64_t>(std::clamp<std::int64_t>(target.multiprocessors / runs_of(heads), 1, most_split))));
  const auto lanes =
      static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max(keys[3].constant(), value_size) / width)));

  KernelWriter writer(lowering, "attention");
  const std::optional<LinearScore> linear = as_linear(attention.score);
  std::string problem = fmt::format("template <class I>\nstruct Problem {{\nusing Element = {};\nusing Stored = {};\n",
                                    element_name(dtype), element_name(stored));
  problem += constants({{"kHeads", heads},
                        {"kRuns", queries[1].constant() / heads},
                        {"kGroup", group},
                        {"kKeySize", keys[3].constant()},
                        {"kValueSize", value_size},
                        {"kLanes", lanes},
                        {"kSplit", split}});
  problem += flags({{"kZeroMaskedRows", attention.zero_masked_rows},
                    {"kZeroNanRows", attention.zero_nan_rows},
                    {"kSkipsHiddenKeys", lowering.compilation.decodes && linear && linear->has_mask}});
  problem += size_hook(writer, "queries", queries[2]);
  problem += size_hook(writer, "keys", keys[2]);
  problem += row_locator(writer, "query_row", lowering.input(0));
  problem +=
      reads_wide ? wide_row_locator(writer, "key_row", *key_map) : row_locator(writer, "key_row", lowering.input(1));
  problem += reads_wide ? wide_row_locator(writer, "value_row", *value_map)
                        : row_locator(writer, "value_row", lowering.input(2));
  // A result can overflow only if the values would have.
  const std::string watch = reads_wide ? writer.watch_of(*value_map) : "";
  problem += member("void check(const Args& a, const float (&results)[4])",
                    watch.empty() ? "" : "auto watch = " + watch + ";\nfor (const float x : results) watch.see(x);\n");
  problem += row_locator(writer, "result_row", lowering.result());
  problem += score_hook(writer, queries, keys[2], heads);
  writer.define(problem + "};\n");
  const auto shared = static_cast<int>(16 + heads * (kWarps * (value_size + 4) * 4 + (split - 1) * value_size * 8));
  Shortcut shortcut{writer.finish("split_attention.cuh", "SplitAttention<Problem<I>, Args>(a).run();\n",
                                  {.blocks = queries[0] * queries[2] * (queries[1] / heads) * split,
                                   .threads = 32 * kWarps,
                                   .shared_bytes = shared,
                                   .cluster = split,
                                   .takes_newer_arguments = lowering.compilation.decodes},
                                  fmt::format("{} over {} keys, {} heads at once, keys split {}{}",
                                              describe(graph, lowering.result()), ir::to_string(keys[2]), heads, split,
                                              reads_wide ? ", with load hooks" : "")),
                    applies};
  if (reads_wide) shortcut.hooks = {{1, applies}, {2, applies}};
  // It asks the mask itself.
  if (const std::optional<int> kinds = tile_kinds_slot(graph, lowering.node))
    shortcut.hooks.push_back({*kinds, applies});
  return {std::move(shortcut)};
}

}  // namespace smelt::backends::cuda

#include <algorithm>

#include "backends/cuda/codegen/hopper_text.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kPanel = 64;
constexpr int kQueries = 64;
constexpr int kStages = 2;

// The tile of keys that pads the sequence least. Its scores share the registers with the results.
int choose_key_tile(std::int64_t keys, int value_panels) {
  const int most = value_panels > 2 ? 64 : 128;
  const auto cost = [&](int tile) { return (keys + tile - 1) / tile * (tile + 16); };
  int best = 32;
  for (int tile = 48; tile <= most; tile += 16) best = cost(tile) <= cost(best) ? tile : best;
  return best;
}

std::string move_hook(KernelWriter& writer, const char* name, ir::ValueId value, int box_rows, bool stores) {
  const Operand tensor = writer.operand(value);
  const ir::Shape& shape = writer.lowering().graph().shape(value);
  const Expr& heads = writer.lowering().graph().shape(writer.lowering().result())[1];
  const std::string run = heads == shape[1] ? "" : " / " + writer.scalar(heads / shape[1]);
  const std::string map = writer.tensor_map({tensor.base,
                                             tensor.dtype,
                                             {shape.rbegin(), shape.rend()},
                                             {tensor.strides.rbegin() + 1, tensor.strides.rend()},
                                             kPanel,
                                             box_rows});
  return fmt::format(
      "static SMELT_DEVICE void {}(const Args& a, u32 tile, {}int batch, int head, int row, int column) {{\n"
      "{}, {}, column, row, head{}, batch);\n}}\n",
      name, stores ? "" : "u32 ready, ", stores ? "tma_store(tile" : "tma_load(tile, ready", map, run);
}

std::string score_hook(KernelWriter& writer, const ir::Shape& queries, const Expr& keys, int key_tile) {
  Code code(writer);
  const ir::Index row{code.coordinate("batch", queries[0]), code.coordinate("head", queries[1]),
                      code.coordinate("query", queries[2])};
  std::vector<Point> points;
  for (const Expr& key : run_columns(code, keys, 2, key_tile)) points.emplace_back(Point{row}).coords.push_back(key);
  const std::vector<std::string> values = emit_epilogue(code, points, std::array<std::string, 2>{"x0", "x1"});
  return fmt::format(
      "static SMELT_DEVICE Array<float, 2> score(const Args& a, int batch, int head, int query, int run, float x0, "
      "float x1) {{\n{}return {{{}, {}}};\n}}\n",
      code.text(), values[0], values[1]);
}

}  // namespace

Kernel attention_kernel(const Lowering& lowering) {
  const ir::Graph& graph = lowering.graph();
  const auto& attention = std::get<ir::Attention>(lowering.node.primitive);
  const ir::Shape& queries = graph.shape(lowering.input(0));
  const ir::Shape& values = graph.shape(lowering.input(2));
  const DType dtype = graph.dtype(lowering.input(0));
  const auto pieces = [](const Expr& size, int piece) {
    return static_cast<int>(ir::ceil_div(size, piece).constant());
  };
  const int key_panels = pieces(queries[3], kPanel);
  const int value_panels = pieces(values[3], kPanel);
  const int key_tile = values[2].is_constant() ? choose_key_tile(values[2].constant(), value_panels) : 64;
  const int stages = values[2].is_constant() ? std::clamp(pieces(values[2], key_tile), 1, kStages) : kStages;
  const int shared_bytes =
      (std::max(key_panels, value_panels) * kQueries + stages * (key_panels + value_panels) * key_tile) * 128 +
      16 * stages;

  KernelWriter writer(lowering, "attention");
  writer.define(define_mma("mma_keys", key_tile, dtype, dtype, false) +
                define_mma("mma_values", kPanel, dtype, dtype, true));
  std::string problem = fmt::format(
      "template <class I>\nstruct Problem {{\nusing Element = {};\nusing Result = {};\n"
      "static constexpr int kKeys = {}, kStages = {}, kKeyPanels = {}, kValuePanels = {}, kDepthSteps = {};\n"
      "static constexpr int kSharedBytes = {};\nstatic constexpr bool kZeroMaskedRows = {};\n"
      "static constexpr float kResultScale = {:a};\n"
      "static SMELT_DEVICE void multiply_keys(float (&sum)[kKeys / 2], u64 x, u64 y) {{ mma_keys(sum, x, y); }}\n"
      "static SMELT_DEVICE void multiply_values(float (&sum)[32], const u32 (&x)[4], u64 y) {{ mma_values(sum, x, y); "
      "}}\n",
      element_name(dtype), element_name(graph.dtype(lowering.result())), key_tile, stages, key_panels, value_panels,
      pieces(queries[3], 16), shared_bytes, attention.zero_masked_rows, attention.result_scale);
  for (const auto& [name, size] : {std::pair{"heads", queries[1]}, {"queries", queries[2]}, {"keys", values[2]}}) {
    problem += size_hook(writer, name, size);
  }
  problem += move_hook(writer, "load_queries", lowering.input(0), kQueries, false);
  problem += move_hook(writer, "load_keys", lowering.input(1), key_tile, false);
  problem += move_hook(writer, "load_values", lowering.input(2), key_tile, false);
  problem += move_hook(writer, "store_results", lowering.result(), 16, true);
  problem += score_hook(writer, queries, values[2], key_tile);
  writer.define(problem + writer.prefetch_maps_hook() + "};\n");
  return writer.finish(
      "hopper_attention.cuh", "hopper_attention<Problem<I>>(a);\n",
      {queries[0] * queries[1] * ir::ceil_div(queries[2], kQueries), 128, shared_bytes, value_panels > 1 ? 1 : 3},
      fmt::format("{} over {} keys in tiles of {}", describe(graph, lowering.result()), ir::to_string(values[2]),
                  key_tile));
}

}  // namespace smelt::backends::cuda

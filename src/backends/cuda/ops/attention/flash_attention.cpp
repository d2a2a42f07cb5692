#include <algorithm>

#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/codegen/tma.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kPanel = 64;
constexpr int kQueries = 64;
constexpr int kStages = 2;

// The tile of keys, of at most `most`, that pads the sequence least.
int choose_key_tile(const Expr& keys, int most) {
  if (!keys.is_constant()) return std::min(most, 64);
  const auto cost = [&](int tile) { return (keys.constant() + tile - 1) / tile * (tile + 16); };
  int best = std::min(most, 32);
  for (int tile = 48; tile <= most; tile += 16) best = cost(tile) <= cost(best) ? tile : best;
  return best;
}

int pieces(const Expr& size, int piece) { return static_cast<int>(ir::ceil_div(size, piece).constant()); }

// The text of the head of `value` that serves the result's `head`.
std::string own_head(KernelWriter& writer, ir::ValueId value) {
  const ir::Graph& graph = writer.lowering().graph();
  const Expr& heads = graph.shape(writer.lowering().result())[1];
  return heads == graph.shape(value)[1] ? "head" : "head / " + writer.scalar(heads / graph.shape(value)[1]);
}

std::string rows_hook(KernelWriter& writer, const char* name, ir::ValueId value) {
  const Operand tensor = writer.operand(value);
  const std::array texts{writer.pointer(tensor), writer.scalar(tensor.strides[0]), own_head(writer, value),
                         writer.scalar(tensor.strides[1]), writer.scalar(tensor.strides[2])};
  return fmt::format(
      "static SMELT_DEVICE HeadRows<{}> {}(const Args& a, int batch, int head) {{\n"
      "return {{{} + i64(batch) * {} + i64({}) * {}, {}}};\n}}\n",
      element_name(tensor.dtype), name, texts[0], texts[1], texts[2], texts[3], texts[4]);
}

std::string move_hook(KernelWriter& writer, const char* name, ir::ValueId value, int box_rows, bool stores) {
  const Operand tensor = writer.operand(value);
  const ir::Shape& shape = writer.lowering().graph().shape(value);
  if (stores) note_tma_store(writer, 3, shape[3]);
  const std::string map = writer.tensor_map({tensor.base,
                                             tensor.dtype,
                                             {shape.rbegin(), shape.rend()},
                                             {tensor.strides.rbegin() + 1, tensor.strides.rend()},
                                             kPanel,
                                             box_rows});
  return fmt::format(
      "static SMELT_DEVICE void {}(const Args& a, u32 tile, {}int batch, int head, int row, int column) {{\n"
      "{}, {}, column, row, {}, batch);\n}}\n",
      name, stores ? "" : "u32 ready, ", stores ? "tma_store(tile" : "tma_load(tile, ready", map,
      own_head(writer, value));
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

// Whether a mask may hide whole tiles of keys from some queries, as a causal one does, and there are enough to gain.
bool may_hide_tiles(const ir::Body& score, std::int64_t keys, int key_tile) {
  constexpr std::uint64_t kQueryAndKey = 0b1100;
  const std::vector<std::uint64_t> masks = ir::coord_masks(score, 4);
  bool has_mask = false;
  for (int id = 0; id <= score.result(); ++id) {
    const ir::Op op = score[id].op;
    const bool may_mask = op == ir::Op::Load || score[id].type == DType::Bool;
    has_mask |= may_mask && (masks[static_cast<std::size_t>(id)] & kQueryAndKey) == kQueryAndKey;
  }
  return has_mask && keys > std::int64_t{2} * key_tile;
}

// What one family of kernels adds to the common members of `Problem`.
struct Form {
  const char* header;
  const char* call;
  int key_tile;
  int shared_bytes;
  int resident_blocks;
  std::string members;
};

Form hopper_form(KernelWriter& writer) {
  const Lowering& lowering = writer.lowering();
  const Expr& key_size = lowering.graph().shape(lowering.input(0))[3];
  const ir::Shape& values = lowering.graph().shape(lowering.input(2));
  const DType dtype = lowering.graph().dtype(lowering.input(0));
  const int key_panels = pieces(key_size, kPanel);
  const int value_panels = pieces(values[3], kPanel);
  // The scores share the registers with the results.
  const int key_tile = choose_key_tile(values[2], value_panels > 2 ? 64 : 128);
  const int stages = values[2].is_constant() ? std::clamp(pieces(values[2], key_tile), 1, kStages) : kStages;
  writer.define(define_mma("mma_keys", key_tile, dtype, dtype, false) +
                define_mma("mma_values", kPanel, dtype, dtype, true));
  std::string members = constants({{"kStages", stages},
                                   {"kKeyPanels", key_panels},
                                   {"kValuePanels", value_panels},
                                   {"kDepthSteps", pieces(key_size, 16)}});
  members +=
      "static SMELT_DEVICE void multiply_keys(float (&sum)[kKeys / 2], u64 x, u64 y) { mma_keys(sum, x, y); }\n"
      "static SMELT_DEVICE void multiply_values(float (&sum)[32], const u32 (&x)[4], u64 y) { mma_values(sum, x, y); "
      "}\n";
  members += move_hook(writer, "load_queries", lowering.input(0), kQueries, false);
  members += move_hook(writer, "load_keys", lowering.input(1), key_tile, false);
  members += move_hook(writer, "load_values", lowering.input(2), key_tile, false);
  members += move_hook(writer, "store_results", lowering.result(), 16, true);
  const int rows = std::max(key_panels, value_panels) * kQueries + stages * (key_panels + value_panels) * key_tile;
  return {"hopper_attention.cuh",   "hopper_attention<Problem<I>>(a);\n", key_tile, rows * 128 + 16 * stages,
          value_panels > 1 ? 1 : 3, members + writer.prefetch_maps_hook()};
}

Form ampere_form(KernelWriter& writer) {
  const Lowering& lowering = writer.lowering();
  const Target& target = lowering.compilation.target;
  const Expr& key_size = lowering.graph().shape(lowering.input(0))[3];
  const ir::Shape& values = lowering.graph().shape(lowering.input(2));
  const auto element = static_cast<int>(size_of(lowering.graph().dtype(lowering.input(0))));
  const int key_pitch = 32 * pieces(key_size * element, 32) + 16;
  const int value_pitch = 16 * pieces(values[3], 16) * element + 16;
  const int fitting_keys = (target.shared_bytes - 1024 - kQueries * key_pitch) / (key_pitch + value_pitch);
  const int key_tile =
      choose_key_tile(values[2], std::min(fitting_keys / 16 * 16, values[3].constant() > 128 ? 32 : 64));
  std::string members = constants({{"kKeySize", key_size.constant()}, {"kValueSize", values[3].constant()}}) +
                        flags({{"kTuring", !target.has(kAsyncCopy)}});
  members += rows_hook(writer, "query_rows", lowering.input(0));
  members += rows_hook(writer, "key_rows", lowering.input(1));
  members += rows_hook(writer, "value_rows", lowering.input(2));
  members += rows_hook(writer, "result_rows", lowering.result());
  return {"ampere_attention.cuh",
          "AmpereAttention<Problem<I>, Args>(a).run();\n",
          key_tile,
          kQueries * key_pitch + key_tile * (key_pitch + value_pitch),
          values[3].constant() > 64 ? 1 : 3,
          members};
}

std::optional<schedule::Demand> demand_of(const ir::Graph& graph, const ir::Node& node, int slot) {
  if (slot > 2) return std::nullopt;
  return tma_demand(schedule::row_major(4),
                    graph.dtype(slot == schedule::kResultSlot ? node.outputs.front() : node.inputs.front()));
}

std::vector<Kernel> launches_of(const Lowering& lowering) {
  const ir::Graph& graph = lowering.graph();
  const auto& attention = std::get<ir::Attention>(lowering.node.primitive);
  const ir::Shape& queries = graph.shape(lowering.input(0));
  const Expr& keys = graph.shape(lowering.input(2))[2];
  const DType dtype = graph.dtype(lowering.input(0));
  KernelWriter writer(lowering, "attention");
  writer.multiplies_on_tensor_cores();
  // Hopper's own instructions cannot transpose TF32 values.
  const bool is_hopper = lowering.compilation.target.has(kWgmma) && dtype != DType::F32 &&
                         tma_may_store(lowering, 3, graph.shape(lowering.result())[3]);
  const Form form = is_hopper ? hopper_form(writer) : ampere_form(writer);
  std::string problem = fmt::format("template <class I>\nstruct Problem {{\nusing Element = {};\nusing Result = {};\n",
                                    element_name(dtype), element_name(lowering.result_dtype()));
  problem += constants({{"kKeys", form.key_tile}, {"kSharedBytes", form.shared_bytes}});
  problem +=
      flags({{"kZeroMaskedRows", attention.zero_masked_rows},
             {"kSkipsHiddenTiles", may_hide_tiles(attention.score, lowering.compilation.likely(keys), form.key_tile)}});
  problem += fmt::format("static constexpr float kResultScale = {:a};\n", attention.result_scale);
  for (const auto& [name, size] : {std::pair{"heads", queries[1]}, {"queries", queries[2]}, {"keys", keys}}) {
    problem += size_hook(writer, name, size);
  }
  problem += score_hook(writer, queries, keys, form.key_tile);
  writer.define(problem + form.members + "};\n");
  return {writer.finish(
      form.header, form.call,
      {queries[0] * queries[1] * ir::ceil_div(queries[2], kQueries), 128, form.shared_bytes, form.resident_blocks},
      fmt::format("{} over {} keys in tiles of {}", describe(graph, lowering.result()), ir::to_string(keys),
                  form.key_tile))};
}

}  // namespace

Generator flash_attention_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph&,
                        const ir::Node& node) { return node.as<ir::Attention>() != nullptr; },
          .demand = demand_of,
          .launches = launches_of};
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/ops/attention/flash_attention.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/codegen/tma.hpp"
#include "backends/cuda/ops/attention/masks.hpp"
#include "backends/cuda/ops/attention/split_attention.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr int kPanel = 64;

// The tile of keys, of at most `most`, that pads the sequence least. Each tile costs `overhead` keys more.
int choose_key_tile(const Expr& keys, int most, int overhead = 16) {
  if (!keys.is_constant()) return std::min(most, 64);
  const auto cost = [&](int tile) { return (keys.constant() + tile - 1) / tile * (tile + overhead); };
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

// The keys of a thread's pair of scores number `pair` in a tile. Where the tiles are whole, they stay expressions of
// the tile, so that what does not change along it is loaded once.
ir::Index keys_of_pair(Code& code, const Expr& keys, int key_tile, int pair) {
  const Expr quad = code.coordinate("quad", 4);
  const Expr run = code.coordinate("tile", ir::ceil_div(keys, key_tile)) * (key_tile / 2) + quad + 4 * pair;
  if (ir::is_multiple(keys, key_tile)) return {2 * run, 2 * run + 1};
  const Expr runs = ir::ceil_div(keys, 2);
  const Expr first = 2 * code.coordinate(code.index(min(run, runs - 1)), runs);
  return {first, min(first + 1, keys - 1)};
}

std::string score_hook(KernelWriter& writer, const ir::Shape& queries, const Expr& keys, int key_tile, bool is_needed) {
  Code code(writer);
  const ir::Index row{code.coordinate("batch", queries[0]), code.coordinate("head", queries[1]),
                      code.coordinate("query", queries[2])};
  std::vector<Point> points;
  std::vector<std::string> products;
  for (int pair = 0; is_needed && pair < key_tile / 8; ++pair) {
    for (const Expr& key : keys_of_pair(code, keys, key_tile, pair)) {
      products.push_back(fmt::format("x[SumFragment::in_row(kRow, {})]", points.size()));
      points.emplace_back(Point{row}).coords.push_back(key);
    }
  }
  const std::vector<std::string> scores = is_needed ? emit_epilogue(code, points, products) : products;
  for (std::size_t i = 0; i < scores.size(); ++i) code.line(products[i] + " = " + scores[i] + ";");
  return "template <int kRow>\n" +
         code.function(
             "void score(const Args& a, int batch, int head, int query, int tile, int quad, float (&x)[kKeys / 2])");
}

// `middle` is the text of the second coordinate.
std::string tile_hook(KernelWriter& writer, const char* signature, ir::ValueId table, const std::string& middle) {
  const Operand tensor = writer.operand(table);
  const ir::Shape& shape = writer.lowering().graph().shape(table);
  Code code(writer);
  const ir::Index at{code.coordinate("batch", shape[0]), code.coordinate(code.let("int", middle), shape[1]),
                     code.coordinate("tile", shape[2])};
  const std::string offset = code.index(ir::dot(at, tensor.strides));
  return code.function(signature, fmt::format("{}[{}]", writer.pointer(tensor), offset));
}

std::string tile_hooks(KernelWriter& writer, int kinds_slot) {
  const Lowering& lowering = writer.lowering();
  const std::string kind =
      tile_hook(writer, "u8 tile_kind(const Args& a, int batch, int row, int tile)", lowering.input(kinds_slot), "row");
  if (lowering.compilation.decodes) return kind + flags({{"kHasUnusualTiles", false}});
  const ir::ValueId unusual = lowering.input(kinds_slot + 1);
  return kind + flags({{"kHasUnusualTiles", true}}) +
         tile_hook(writer, "u8 is_unusual(const Args& a, int batch, int head, int tile)", unusual,
                   own_head(writer, unusual));
}

// What one family of kernels adds to the common members of `Problem`.
struct Form {
  const char* header;
  const char* call;
  int shared_bytes;
  int resident_blocks;
  int threads;
  std::string members;
};

struct Heads {
  Heads(const ir::Graph& graph, const ir::Node& node)
      : dtype(graph.dtype(node.inputs[0])),
        keys(graph.shape(node.inputs[2])[2]),
        key_size(graph.shape(node.inputs[0])[3]),
        value_size(graph.shape(node.inputs[2])[3]),
        has_loads(std::ranges::count(node.body()->instructions, ir::Op::Load, &ir::Instruction::op) > 0) {}

  int ampere_key_pitch() const { return 32 * pieces(key_size * static_cast<int>(size_of(dtype)), 32) + 16; }
  int ampere_value_pitch() const { return 16 * pieces(value_size, 16) * static_cast<int>(size_of(dtype)) + 16; }

  DType dtype;
  Expr keys;
  Expr key_size;
  Expr value_size;
  bool has_loads;
};

// Hopper's own instructions cannot transpose TF32 values, and its stores spill past a row that does not fill 16 bytes.
bool suits_hopper(const Compilation& compilation, const Heads& heads) {
  return compilation.target.has(kWgmma) && heads.dtype != DType::F32 && ir::is_multiple(heads.value_size, 8);
}

bool fits_two_slabs(const Target& target, const Heads& heads) {
  return target.has(kAsyncCopy) && size_of(heads.dtype) == 2 &&
         std::max(heads.key_size.constant(), heads.value_size.constant()) <= 64;
}

// With plain scores and at most this many keys at a time, the registers hold three blocks of two slabs, not two.
constexpr int kKeysOfThreeBlocks = 48;

// The third block fills the others' waits, which pays only where each multiprocessor has one.
bool wants_three_blocks(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node) {
  const std::optional<LinearScore> linear = as_linear(std::get<ir::Attention>(node.primitive).score);
  const ir::Shape& queries = graph.shape(node.inputs[0]);
  return linear && !linear->has_mask && fits_two_slabs(compilation.target, Heads(graph, node)) &&
         graph.likely(queries[0] * queries[1] * ir::ceil_div(queries[2], 2 * kQueryTile)) >
             2 * compilation.target.multiprocessors;
}

// How hopper_attention.cuh is instantiated.
struct HopperPlan {
  int groups = 1;
  int stages = 2;
  int shared_bytes = 0;
  int resident_blocks = 0;  // 0 if not even one fits
};

HopperPlan hopper_plan(const Target& target, const Heads& heads, int key_tile, int groups) {
  const int key_panels = pieces(heads.key_size, kPanel);
  const int value_panels = pieces(heads.value_size, kPanel);
  const int most_stages = heads.keys.is_constant() ? std::max(pieces(heads.keys, key_tile), 1) : INT32_MAX;
  const auto bytes = [&](int stages) {
    return (groups * std::max(key_panels, value_panels) * kQueryTile +
            stages * (key_panels + value_panels) * key_tile) *
               128 +
           32 * stages + 8;
  };
  // Scores, their weights and the results, some 40 more, and what a mask or a bias loads while products are under way.
  const int loaded = heads.has_loads && most_stages > 1 ? key_tile / 2 : 0;
  const int registers = std::min(3 * key_tile / 4 + 4 * pieces(heads.value_size, 8) + 40 + loaded, 255);
  const int most_blocks = std::min(512 / registers, 4) / groups;
  const auto blocks = [&](int stages) { return std::min(most_blocks, target.shared_bytes / (bytes(stages) + 1024)); };
  const int stages = std::min(groups > 1 && blocks(3) == blocks(2) ? 3 : 2, most_stages);
  return {groups, stages, bytes(stages), blocks(stages)};
}

// How Hopper multiplies and stores.
std::string hopper_members(KernelWriter& writer, const Heads& heads, int key_tile, bool has_queries_in_registers) {
  const int value_panels = pieces(heads.value_size, kPanel);
  const int value_columns = 8 * pieces(heads.value_size, 8);
  const auto define = [&](const char* name, int columns, MmaForm form) {
    writer.define(define_mma(name, columns, heads.dtype, heads.dtype, form));
  };
  define("mma_first_keys", key_tile,
         has_queries_in_registers ? MmaForm::OverwritingFromRegisters : MmaForm::Overwriting);
  define("mma_keys", key_tile, has_queries_in_registers ? MmaForm::LeftInRegisters : MmaForm::Accumulating);
  define("mma_values", kPanel, MmaForm::RightTransposed);
  define("mma_last_values", value_columns - (value_panels - 1) * kPanel, MmaForm::RightTransposed);

  std::string members = constants({{"kKeyPanels", pieces(heads.key_size, kPanel)},
                                   {"kValuePanels", value_panels},
                                   {"kValueColumns", value_columns},
                                   {"kDepthSteps", pieces(heads.key_size, 16)}});
  members +=
      "template <class Queries>\n"
      "static SMELT_DEVICE void multiply_keys(bool is_first, float* sum, const Queries& x, u64 y) {\n"
      "is_first ? mma_first_keys(sum, x, y) : mma_keys(sum, x, y);\n}\n"
      "static SMELT_DEVICE void multiply_values(bool is_last, float* sum, const u32 (&x)[4], u64 y) {\n"
      "is_last ? mma_last_values(sum, x, y) : mma_values(sum, x, y);\n}\n";
  return members + move_hook(writer, "store_results", writer.lowering().result(), 16, true);
}

Form hopper_form(KernelWriter& writer, const Heads& heads, int key_tile, int groups) {
  const Lowering& lowering = writer.lowering();
  const HopperPlan plan = hopper_plan(lowering.compilation.target, heads, key_tile, groups);
  std::string members = constants({{"kStages", plan.stages}}) + hopper_members(writer, heads, key_tile, false);
  members += move_hook(writer, "load_queries", lowering.input(0), kQueryTile, false);
  members += move_hook(writer, "load_keys", lowering.input(1), key_tile, false);
  members += move_hook(writer, "load_values", lowering.input(2), key_tile, false);
  // Few blocks need not share a multiprocessor's registers so tightly. One of the next kernel's may join them.
  const ir::Shape& queries = lowering.graph().shape(lowering.input(0));
  const Expr blocks = queries[0] * queries[1] * ir::ceil_div(queries[2], kQueryTile * groups);
  const Expr sharers = min(ir::ceil_div(blocks, lowering.compilation.target.multiprocessors) + 1, plan.resident_blocks);
  return {"hopper_attention.cuh", "HopperAttention<Problem<I>, Args>(a).run();\n",
          plan.shared_bytes,      static_cast<int>(sharers.bounds().high),
          128 * groups,           members + writer.prefetch_maps_hook()};
}

Form ampere_form(KernelWriter& writer, const Heads& heads, int key_tile, int slabs) {
  const Lowering& lowering = writer.lowering();
  std::string members =
      constants({{"kKeySize", heads.key_size.constant()}, {"kValueSize", heads.value_size.constant()}}) +
      flags({{"kTuring", !lowering.compilation.target.has(kAsyncCopy)}});
  members += rows_hook(writer, "query_rows", lowering.input(0));
  members += rows_hook(writer, "key_rows", lowering.input(1));
  members += rows_hook(writer, "value_rows", lowering.input(2));
  members += rows_hook(writer, "result_rows", lowering.result());
  return {"ampere_attention.cuh",
          "AmpereAttention<Problem<I>, Args>(a).run();\n",
          (slabs * kQueryTile + key_tile) * heads.ampere_key_pitch() + key_tile * heads.ampere_value_pitch(),
          heads.value_size.constant() > 64 || key_tile > 64                                         ? 1
          : slabs > 1 && !wants_three_blocks(lowering.compilation, lowering.graph(), lowering.node) ? 2
                                                                                                    : 3,
          128,
          members};
}

std::optional<schedule::Demand> demand_of(const ir::Graph& graph, const ir::Node& node, int slot) {
  if (slot > 2) return std::nullopt;
  return tma_demand(schedule::row_major(4),
                    graph.dtype(slot == schedule::kResultSlot ? node.outputs.front() : node.inputs.front()));
}

// `members` are those of one kind of kernel.
void define_problem(KernelWriter& writer, int query_tile, int key_tile, std::optional<int> kinds,
                    const std::string& members) {
  const Lowering& lowering = writer.lowering();
  const auto& attention = std::get<ir::Attention>(lowering.node.primitive);
  const ir::Shape& queries = lowering.graph().shape(lowering.input(0));
  const Heads heads(lowering.graph(), lowering.node);
  const std::optional<LinearScore> linear = as_linear(attention.score);
  const bool is_always_plain = linear && !linear->has_mask;
  std::string problem = fmt::format("template <class I>\nstruct Problem {{\nusing Element = {};\nusing Result = {};\n",
                                    element_name(heads.dtype), element_name(lowering.result_dtype()));
  problem += constants({{"kQueries", query_tile}, {"kKeys", key_tile}});
  problem += flags({{"kZeroMaskedRows", attention.zero_masked_rows},
                    {"kZeroNanRows", attention.zero_nan_rows},
                    {"kIsAlwaysPlain", is_always_plain},
                    {"kHasTileKinds", kinds.has_value()},
                    {"kSkipsFaintTiles",
                     has_pairwise_mask(attention.score) && lowering.likely(heads.keys) > std::int64_t{2} * key_tile}});
  problem += fmt::format("static constexpr float kScale = {:a}, kResultScale = {:a};\n", linear ? linear->scale : 1,
                         attention.result_scale);
  for (const auto& [member, size] : {std::pair{"heads", queries[1]}, {"queries", queries[2]}, {"keys", heads.keys}}) {
    problem += size_hook(writer, member, size);
  }
  problem += score_hook(writer, queries, heads.keys, key_tile, !is_always_plain);
  if (kinds) problem += tile_hooks(writer, *kinds);
  writer.define(problem + members + "};\n");
}

// A block takes `slabs` tiles of queries. On Hopper each has a warpgroup of its own.
Kernel kernel_of(const Lowering& lowering, bool is_hoppers, int slabs, const std::string& name) {
  const ir::Graph& graph = lowering.graph();
  const ir::Shape& queries = graph.shape(lowering.input(0));
  const Heads heads(graph, lowering.node);
  const int key_tile = key_tile_of(lowering.compilation, graph, lowering.node);
  const int query_tile = kQueryTile * slabs;
  const std::optional<int> kinds = tile_kinds_slot(graph, lowering.node);
  KernelWriter writer(lowering, "attention");
  writer.multiplies_on_tensor_cores();
  const Form form =
      is_hoppers ? hopper_form(writer, heads, key_tile, slabs) : ampere_form(writer, heads, key_tile, slabs);

  define_problem(writer, query_tile, key_tile, kinds, constants({{"kSharedBytes", form.shared_bytes}}) + form.members);
  return writer.finish(form.header, form.call,
                       {queries[0] * queries[1] * ir::ceil_div(queries[2], query_tile), form.threads, form.shared_bytes,
                        form.resident_blocks},
                       fmt::format("{} over {} keys{}, {}", describe(graph, lowering.result()),
                                   ir::to_string(heads.keys), kinds ? " with hidden tiles" : "", name));
}

// For the busiest multiprocessor. A step is bound by its exponentials, by the L2 cache, or by its own latency.
double predicted_cycles(const Lowering& lowering, const HopperPlan& plan, int key_tile, const ir::Bindings& symbols) {
  constexpr double kCyclesOfScore = 0.1;
  constexpr double kLoneSlowdown = 1.7;
  constexpr double kLoadRate = 36;
  constexpr double kPartialRow = 8;
  constexpr double kStartAndEnd = 2500;
  const Heads heads(lowering.graph(), lowering.node);
  const ir::Shape& queries = lowering.graph().shape(lowering.input(0));
  const auto real = [&](const Expr& size) { return std::max(static_cast<double>(ir::evaluate(size, symbols)), 1.0); };
  const double blocks = real(queries[0] * queries[1] * ir::ceil_div(queries[2], kQueryTile * plan.groups));
  const double each = std::ceil(blocks / lowering.compilation.target.multiprocessors);
  const double together = std::min<double>(each, plan.resident_blocks);
  const double width = real(heads.key_size + heads.value_size);
  const double busy = kQueryTile * key_tile * kCyclesOfScore * std::max(width / 160, 1.0);
  // The TMA is slow to fill a panel's rows up with zeros.
  const auto row_cycles = [&](const Expr& size) {
    return 2 * real(size / kPanel * kPanel) / kLoadRate + (ir::is_multiple(size, kPanel) ? 0 : kPartialRow);
  };
  const double load = key_tile * (row_cycles(heads.key_size) + row_cycles(heads.value_size));
  const double step = std::max({plan.groups * busy, load, kLoneSlowdown * busy / together});
  return each * (real(ir::ceil_div(heads.keys, key_tile)) * step + kStartAndEnd / together);
}

// For the busiest multiprocessor, in blocks of one slab.
double ampere_rounds(const Lowering& lowering, int slabs, const ir::Bindings& symbols) {
  constexpr double kSecondSlab = 0.55;
  const ir::Shape& queries = lowering.graph().shape(lowering.input(0));
  const Expr blocks = queries[0] * queries[1] * ir::ceil_div(queries[2], kQueryTile * slabs);
  const std::int64_t each =
      ir::evaluate(ir::ceil_div(max(blocks, 1), lowering.compilation.target.multiprocessors), symbols);
  return static_cast<double>(each) * (1 + kSecondSlab * (slabs - 1));
}

std::vector<Tactic> tactics_of(const Lowering& lowering, const ir::Bindings& symbols) {
  const Heads heads(lowering.graph(), lowering.node);
  const int key_tile = key_tile_of(lowering.compilation, lowering.graph(), lowering.node);
  const bool is_hoppers = suits_hopper(lowering.compilation, heads) && tma_may_store(lowering, 3, heads.value_size);
  std::vector<Tactic> tactics;
  const auto add = [&](int slabs, std::function<double(const ir::Bindings&)> cycles) {
    const std::string name = fmt::format("tile {}x{}", kQueryTile * slabs, key_tile);
    tactics.push_back({name, [=] { return kernel_of(lowering, is_hoppers, slabs, name); }, std::move(cycles)});
  };
  const Target& target = lowering.compilation.target;
  for (const int slabs : {1, 2, 3}) {
    const HopperPlan plan = hopper_plan(target, heads, key_tile, slabs);
    if (is_hoppers && plan.resident_blocks > 0) {
      add(slabs, [=](const ir::Bindings& at) { return predicted_cycles(lowering, plan, key_tile, at); });
    } else if (!is_hoppers && slabs <= (fits_two_slabs(target, heads) ? 2 : 1)) {
      add(slabs, [=](const ir::Bindings& at) { return ampere_rounds(lowering, slabs, at); });
    }
  }
  std::ranges::stable_sort(tactics, {}, [&](const Tactic& choice) { return choice.cycles(symbols); });
  return tactics;
}

}  // namespace

bool can_follow_projection(const Lowering& attention) {
  const Heads heads(attention.graph(), attention.node);
  return suits_hopper(attention.compilation, heads) && tma_may_store(attention, 3, heads.value_size);
}

void define_attention_follower(KernelWriter& writer, int most_tokens, int shared_at, int shared_bytes) {
  const Heads heads(writer.lowering().graph(), writer.lowering().node);
  const int key_tile = 16 * pieces(min(heads.keys, most_tokens).bounds().high, 16);
  define_problem(writer, kQueryTile, key_tile, std::nullopt,
                 constants({{"kSharedAt", shared_at}, {"kSharedBytes", shared_bytes}}) +
                     hopper_members(writer, heads, key_tile, true));
}

int key_tile_of(const Compilation& compilation, const ir::Graph& graph, const ir::Node& attention) {
  const Heads heads(graph, attention);
  // The scores share the registers with the results.
  const bool is_wide = heads.value_size.constant() > 128;
  if (suits_hopper(compilation, heads))
    return choose_key_tile(heads.keys, heads.key_size.constant() > 256 ? 48 : is_wide ? 64 : 128);
  if (wants_three_blocks(compilation, graph, attention)) return choose_key_tile(heads.keys, kKeysOfThreeBlocks, 4);
  const int room = compilation.target.shared_bytes - 1024 - kQueryTile * heads.ampere_key_pitch();
  const int fitting_keys = room / (heads.ampere_key_pitch() + heads.ampere_value_pitch());
  return choose_key_tile(heads.keys, std::min(fitting_keys / 16 * 16, is_wide ? 32 : 64));
}

Generator flash_attention_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph&,
                        const ir::Node& node) { return node.as<ir::Attention>() != nullptr; },
          .demand = demand_of,
          .tactics = tactics_of,
          .shortcuts = split_attention_shortcuts};
}

}  // namespace smelt::backends::cuda

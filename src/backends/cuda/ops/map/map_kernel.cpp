#include "backends/cuda/ops/map/map_kernel.hpp"

#include <fmt/ranges.h>
#include <algorithm>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/codegen/operations.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "backends/cuda/ops/map/map_strategy.hpp"
#include "backends/cuda/ops/map/paired_max.hpp"
#include "base/fail.hpp"
#include "passes/analysis/indices.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

constexpr std::int64_t kMostEarlyWeights = 96;

class MapEmitter {
 public:
  /// Without `operands`, they are all in memory.
  MapEmitter(const Lowering& lowering, MapStrategy strategy, Code& code,
             const std::function<Operand(int)>& operands = {})
      : lowering_(lowering),
        body_(*lowering.node.body()),
        strategy_(std::move(strategy)),
        writer_(code.writer()),
        code_(code),
        operands_(operands ? operands : [this](int slot) { return operand(slot); }),
        emitter_(code_, body_, operands_) {}

  Kernel run() && {
    const Expr row_tiles = strategy_.rows.tile_count();
    code_.line("Watch watch = a.watch();");
    locate_thread(row_tiles);
    // One wave of blocks has registers to spare, and nothing else to hide the latency of its weights behind.
    const std::int64_t threads = lowering_.likely(row_tiles) * strategy_.team;
    const bool is_one_wave = threads <= std::int64_t{256} * lowering_.compilation.target.multiprocessors;
    if (is_one_wave) load_weights_early();
    // A norm of few rows is over too soon for the product after it to fetch its weights meanwhile.
    const bool is_brief_norm = is_one_wave && !strategy_.rest.axes.empty();
    code_.line(is_brief_norm ? "release_next_kernel();\nwait_for_earlier_kernels();" : "take_turn();");
    if (strategy_.team == 1) code_.line("if (!active) return;");
    for (const std::vector<int>& loop : reductions_by_loop()) reduce(loop);
    if (strategy_.team > 1) code_.line("if (!active) return;");
    for_each_tile(strategy_.rest, [&](std::vector<Point>& points) { store(points); });
    const Expr has_work = min(ir::product(lowering_.graph().shape(lowering_.result())), 1);
    const Expr blocks = ir::ceil_div(row_tiles, strategy_.threads / strategy_.team) * has_work;
    return writer_.finish("scalar.cuh", code_.text(), {blocks, strategy_.threads},
                          describe(lowering_.graph(), lowering_.result()) + ", " + to_string(strategy_));
  }

  std::string compute_row() && {
    const ir::Shape& shape = lowering_.graph().shape(lowering_.result());
    const ir::Shape row_shape(shape.begin(), shape.end() - 1);
    ir::Index coords = ir::unflatten(code_.coordinate("row", ir::product(row_shape)), row_shape);
    coords.resize(shape.size() + std::get<ir::Map>(lowering_.node.primitive).reduced.size());
    rows_.push_back({std::move(coords)});
    const std::string watch = writer_.watch_of(lowering_.node);
    if (!watch.empty()) code_.line(fmt::format("auto watch = {};", watch));
    code_.line("const int member = threadIdx.x;");
    for (const std::vector<int>& loop : reductions_by_loop()) reduce(loop);
    for_each_tile(strategy_.rest, [&](std::vector<Point>& points) {
      const std::vector<std::string> values = emitter_.evaluate(body_.result(), points);
      for (const std::string& value : values) {
        if (!watch.empty()) code_.line(fmt::format("watch.see({});", value));
      }
      const auto width = static_cast<std::size_t>(strategy_.rest.tile_size());
      for (std::size_t first = 0; first < points.size(); first += width) {
        const std::string place = code_.index(points[first].coords[row_shape.size()]);
        code_.line(fmt::format("store(to + {}, {});", place, fmt::join(std::span(values).subspan(first, width), ", ")));
      }
    });
    return code_.text();
  }

  std::vector<std::string> evaluate(std::vector<ir::Index> indices) && {
    for (ir::Index& index : indices) {
      index.resize(index.size() + strategy_.reduced.axes.size());
      rows_.push_back({std::move(index)});
    }
    for (const std::vector<int>& loop : reductions_by_loop()) reduce(loop);
    return emitter_.result(rows_);
  }

 private:
  // A constant table is stored with the axis that neighbouring lanes walk innermost.
  Operand operand(int slot) const {
    const ir::ValueId value = lowering_.input(slot);
    const Tensor* constant = lowering_.graph().constant(value);
    if (constant == nullptr || !WeightTable::can_repack(*constant) || strategy_.rows.axes.empty() ||
        strategy_.reduced.axes.empty() || (strategy_.team > 1 && strategy_.team_stride == 1)) {
      return writer_.operand(value);
    }
    const auto load = std::ranges::find_if(
        body_.instructions, [&](const ir::Instruction& i) { return i.op == ir::Op::Load && i.operand == slot; });
    const ir::Shape& shape = lowering_.graph().shape(value);
    schedule::AxisOrder order = schedule::row_major(static_cast<int>(shape.size()));
    std::ranges::stable_sort(order, {}, [&](int axis) {
      return load->index[static_cast<std::size_t>(axis)].coord_mask() >> strategy_.rows.axes.back().id & 1U;
    });
    return writer_.repacked(value, constant->dtype(), schedule::strides_in_order(shape, order), ir::product(shape));
  }

  void locate_thread(const Expr& row_tiles) {
    const int team = strategy_.team;
    const int stride = strategy_.team_stride;
    writer_.note_range(row_tiles);
    code_.line(fmt::format("I row = I(block_in_order(a.backwards)) * {} + threadIdx.x / {} * {} + threadIdx.x % {};",
                           strategy_.threads / team, team * stride, stride, stride));
    code_.line(fmt::format("const bool active = row < {};", code_.index(row_tiles)));
    // The members of an idle team must still reach the block's barriers.
    code_.line("if (!active) row = 0;");
    if (team > 1) code_.line(fmt::format("const int member = threadIdx.x / {} % {};", stride, team));
    const std::size_t axes =
        lowering_.graph().shape(lowering_.result()).size() + std::get<ir::Map>(lowering_.node.primitive).reduced.size();
    for (ir::Index& coords : strategy_.rows.points(ir::Index(axes), code_.coordinate("row", row_tiles))) {
      rows_.push_back({std::move(coords)});
    }
  }

  bool is_unrolled(const Tiling& tiling) const {
    const Expr count = tiling.tile_count();
    return count.is_constant() && count.constant() > 0 && count.constant() % strategy_.team == 0 &&
           count.constant() / strategy_.team <= (strategy_.team > 1 ? kMostUnrolledTiles : 1);
  }

  // Later uses find these loads by their text.
  void load_weights_early() {
    const int rank = lowering_.graph().type(lowering_.result()).rank();
    const std::vector<std::uint64_t> masks = ir::coord_masks(body_, rank);
    std::uint64_t rest_mask = 0;
    for (const Tiling::Axis& axis : strategy_.rest.axes) rest_mask |= std::uint64_t{1} << axis.id;
    std::int64_t room = kMostEarlyWeights;
    for (int id = 0; id <= body_.result(); ++id) {
      const ir::Instruction& load = body_[id];
      if (load.op != ir::Op::Load || !ir::dependencies_of(load).empty() ||
          lowering_.graph().constant(lowering_.input(load.operand)) == nullptr) {
        continue;
      }
      const std::uint64_t mask = masks[static_cast<std::size_t>(id)];
      const Tiling& tiling = mask >> rank != 0 ? strategy_.reduced : strategy_.rest;
      if (!is_unrolled(tiling) || (mask >> rank != 0 && (mask & rest_mask) != 0)) continue;
      room -= std::ssize(rows_) * tiling.tile_size() * tiling.tile_count().constant() / strategy_.team;
      if (room < 0) return;
      for_each_tile(tiling, [&](std::vector<Point>& points) { emitter_.evaluate(id, points); });
    }
  }

  // Shares out a tiling among the team. `visit` gets the points of each row in turn, all in one list.
  template <class Visit>
  void for_each_tile(const Tiling& tiling, Visit visit) {
    const Expr count = tiling.tile_count();
    const int team = strategy_.team;
    const bool unrolled = is_unrolled(tiling);
    std::vector<Expr> positions;
    if (unrolled) {
      const Expr member = code_.coordinate("member", team);
      for (std::int64_t first = 0; first < count.constant(); first += team) positions.push_back(member + first);
    } else {
      writer_.note_range(count);
      const std::string limit = code_.index(count);
      code_.line(tiling.tile_size() * std::ssize(rows_) > 8 ? "#pragma unroll 1" : "#pragma unroll 4");
      code_.open(fmt::format("for (I k = {}; k < {}; k += {})", team > 1 ? "member" : "0", limit, team));
      positions.push_back(code_.coordinate("k", count));
    }
    std::vector<Point> points;
    for (const Point& row : rows_) {
      for (const Expr& position : positions) {
        for (ir::Index& coords : tiling.points(row.coords, position)) points.push_back({std::move(coords), row.values});
      }
    }
    visit(points);
    if (!unrolled) code_.close();
  }

  // Whether an integer instruction is known to fit in 16 bits.
  bool is_small(int id) const {
    const ir::Instruction& term = body_[id];
    if (term.op == ir::Op::Select) return is_small(term.args[1]) && is_small(term.args[2]);
    if (term.op == ir::Op::Constant) return term.bits + 0x8000 < 0x10000;
    return term.op == ir::Op::Load && size_of(lowering_.graph().dtype(lowering_.input(term.operand))) <= 2;
  }

  // A pool of quantised values would otherwise take twice the registers and twice the instructions.
  bool selects_among_small_integers(const ir::Instruction& reduction) const {
    const ir::Op combiner = ir::combiner_of(reduction.op);
    return reduction.type == DType::I64 && (combiner == ir::Op::Max || combiner == ir::Op::Min) &&
           is_small(reduction.args.front()) && strategy_.reduced.tile_count().bounds().low > 0;
  }

  // Reductions that do not need each other's results share a loop, and so their loads.
  std::vector<std::vector<int>> reductions_by_loop() const {
    std::vector<std::vector<int>> loops;
    std::vector<std::size_t> loops_needed;
    for (int id = 0; id <= body_.result(); ++id) {
      std::size_t needed = 0;
      for (const int source : ir::dependencies_of(body_[id]))
        needed = std::max(needed, loops_needed[static_cast<std::size_t>(source)]);
      if (ir::is_reduction(body_[id].op)) {
        loops.resize(std::max(loops.size(), ++needed));
        loops[needed - 1].push_back(id);
      }
      loops_needed.push_back(needed);
    }
    return loops;
  }

  // A reduction's running values, one for each row.
  struct Totals {
    const ir::Instruction& reduction;
    bool is_narrow;
    std::string name;

    std::string_view type() const { return is_narrow ? "i32" : register_name(reduction.type); }
    std::string at(std::size_t row) const { return fmt::format("{}.at[{}]", name, row); }
    std::string identity() const {
      if (is_narrow) return reduction.op == ir::Op::ReduceMax ? "-65536" : "65536";
      return spell_identity(ir::combiner_of(reduction.op), reduction.type);
    }
    std::string combined(const std::string& a, const std::string& b) const {
      return spell_binary(ir::combiner_of(reduction.op), reduction.type, a, is_narrow ? "i32(" + b + ")" : b);
    }
  };

  void reduce(const std::vector<int>& ids) {
    const bool is_alone = ids.size() == 1 && strategy_.team == 1;
    if (const auto paired = is_alone ? PairedMax::begin(code_, ids.front(), rows_.size()) : std::nullopt) {
      for_each_tile(strategy_.reduced, [&](std::vector<Point>& points) { paired->add(points, operands_); });
      for (std::size_t row = 0; row < rows_.size(); ++row) rows_[row].values[ids.front()] = paired->result(row);
      return;
    }
    std::vector<Totals> all;
    for (const int id : ids) {
      const Totals& totals =
          all.emplace_back(Totals{body_[id], selects_among_small_integers(body_[id]), code_.fresh_name()});
      code_.line(fmt::format("Array<{}, {}> {};", totals.type(), rows_.size(), totals.name));
      code_.line(fmt::format("for (auto& x : {}.at) x = {};", totals.name, totals.identity()));
    }
    for_each_tile(strategy_.reduced, [&](std::vector<Point>& points) {
      for (const Totals& totals : all) {
        const std::vector<std::string> terms = emitter_.evaluate(totals.reduction.args.front(), points);
        const std::size_t per_row = terms.size() / rows_.size();
        for (std::size_t i = 0; i < terms.size(); ++i) {
          const std::string sum = totals.at(i % rows_.size());
          code_.line(
              fmt::format("{} = {};", sum, totals.combined(sum, terms[i % rows_.size() * per_row + i / rows_.size()])));
        }
      }
    });
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Totals& totals = all[i];
      if (strategy_.team > 1) {
        code_.line(fmt::format("fold_team<{0}, {1}, {2}>({3}, []({4} x, {4} y) -> {4} {{ return {5}; }});",
                               strategy_.team, strategy_.team_stride, strategy_.threads, totals.name, totals.type(),
                               totals.combined("x", "y")));
      }
      for (std::size_t row = 0; row < rows_.size(); ++row) {
        rows_[row].values[ids[i]] = totals.is_narrow ? "i64(" + totals.at(row) + ")" : totals.at(row);
      }
    }
  }

  void store(std::vector<Point>& points) {
    std::vector<std::vector<std::string>> values{emitter_.result(points)};
    for (const int id : std::get<ir::Map>(lowering_.node.primitive).side_results) {
      // The store rounds as this cast does, and must see the value as it was before.
      const bool rounds = body_[id].op == ir::Op::Cast &&
                          body_[id].dtype == lowering_.graph().dtype(lowering_.node.outputs[values.size()]);
      values.push_back(emitter_.evaluate(rounds ? body_[id].args.front() : id, points));
    }
    const auto rank = lowering_.graph().type(lowering_.result()).rank();
    std::vector<ir::Index> indices;
    indices.reserve(points.size());
    for (const Point& point : points) indices.emplace_back(point.coords.begin(), point.coords.begin() + rank);
    for (std::size_t i = 0; i < values.size(); ++i) {
      emit_stores(code_, lowering_.node.outputs[i], indices, values[i]);
    }
  }

  const Lowering& lowering_;
  const ir::Body& body_;
  MapStrategy strategy_;
  KernelWriter& writer_;
  Code& code_;
  std::function<Operand(int)> operands_;
  BodyEmitter emitter_;
  std::vector<Point> rows_;
};

std::vector<Tactic> tactics_of(const Lowering& lowering, const ir::Bindings& /*symbols*/) {
  std::vector<Tactic> tactics;
  for (const MapStrategy& strategy : map_strategies(lowering)) {
    tactics.push_back({to_string(strategy), [lowering, strategy] {
                         KernelWriter writer(lowering, strategy.reduced.axes.empty() ? "map" : "reduce");
                         Code code(writer);
                         return MapEmitter(lowering, strategy, code).run();
                       }});
  }
  return tactics;
}

}  // namespace

bool suits_row_hook(const ir::Graph& graph, const ir::Node& map) {
  // Every block repeats it.
  constexpr int kMostInstructions = 48;
  const ir::Body& body = *map.body();
  const ir::Shape& shape = graph.shape(map.outputs.front());
  if ((passes::row_mask(body, static_cast<int>(shape.size())) >> (shape.size() - 1) & 1U) != 0) return false;
  return body.result() < kMostInstructions && body.messages.empty() &&
         ir::provably_non_negative(shape.back() - ir::product(map.as<ir::Map>()->reduced));
}

std::string row_hook(KernelWriter& writer, const ir::Node& map, int threads) {
  const Lowering lowering{writer.lowering().compilation, writer.lowering().schedule, map};
  const ir::Shape& shape = lowering.graph().shape(lowering.result());
  const auto width = static_cast<std::int64_t>(16 / size_of(lowering.result_dtype()));
  MapStrategy strategy{.team = threads, .threads = threads};
  int axis = static_cast<int>(shape.size()) - 1;
  strategy.rest.axes.push_back({axis, shape.back(), width});
  for (const Expr& extent : map.as<ir::Map>()->reduced) {
    strategy.reduced.axes.push_back({++axis, extent, extent == shape.back() ? width : 1});
  }
  Code code(writer);
  return MapEmitter(lowering, strategy, code).compute_row();
}

std::vector<std::string> evaluate_map(Code& code, std::vector<ir::Index> indices,
                                      const std::function<Operand(int)>& operands) {
  const Lowering& lowering = code.writer().lowering();
  MapStrategy strategy;
  int axis = lowering.graph().type(lowering.result()).rank();
  for (const Expr& extent : lowering.node.as<ir::Map>()->reduced)
    strategy.reduced.axes.push_back({axis++, extent, extent.constant()});
  return MapEmitter(lowering, strategy, code, operands).evaluate(std::move(indices));
}

Generator map_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph&,
                        const ir::Node& node) { return node.as<ir::Map>() != nullptr; },
          .tactics = tactics_of};
}

}  // namespace smelt::backends::cuda

#include "backends/cpu/gemm/dequantization.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/quantized/quantization.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

// Fewer do not repay the tables.
constexpr std::int64_t kFewestRows = 8;

/// Follows a sum through an epilogue for as long as each step has one reader.
class Path {
 public:
  Path(const ir::Body& body, int rank, int channel_axis)
      : body_(body),
        masks_(ir::coord_masks(body, rank)),
        other_axes_(~(std::uint64_t{1} << static_cast<unsigned>(channel_axis))),
        readers_(body.instructions.size()) {
    for (int id = 0; id <= body.result(); ++id) {
      for (const int source : ir::dependencies_of(body[id])) readers_[source].push_back(id);
      if (body[id].op == Op::Accumulator) at_ = id;
    }
  }

  int at() const { return at_; }
  /// The one load that the zero points' terms are linear in, unless they depend on the channel alone.
  int total() const { return total_; }

  /// Past the zero points' terms and the cast to floats. False if the sum does not get there as a word.
  bool take_integers() {
    while (const ir::Instruction* step = next()) {
      const bool is_word = body_[at_].op == Op::Accumulator || (body_[at_].op == Op::Cast && is_wrap(body_[at_]));
      if (step->op == Op::Cast && step->dtype == DType::F32) return is_word && advance();
      const bool is_term = step->op == Op::Add || (step->op == Op::Sub && step->args[0] == at_);
      if (!is_wrap(*step) && (!is_term || degree_of(other_of(*step)) > 1)) return false;
      advance();
    }
    return false;
  }

  /// Past `op` with a number for each channel, which it returns.
  int take(Op op) {
    const ir::Instruction* step = next();
    if (step == nullptr || step->op != op || !is_of_channel(other_of(*step))) return kAbsent;
    const int number = other_of(*step);
    advance();
    return number;
  }

  Extremes take_clamp() {
    const int start = at_;
    Extremes range{-HUGE_VALF, HUGE_VALF};
    while (next() != nullptr) {
      int clamped = readers_[at_][0];
      const Extremes wider = peel_clamp(body_, clamped);
      if (clamped != start) break;
      range = wider;
      advance();
    }
    return range;
  }

 private:
  static bool is_wrap(const ir::Instruction& x) { return x.op == Op::Cast && x.dtype == DType::I32; }
  bool is_of_channel(int id) const { return (masks_[id] & other_axes_) == 0; }
  int other_of(const ir::Instruction& step) const { return step.args[step.args[0] == at_ ? 1 : 0]; }

  const ir::Instruction* next() const {
    if (at_ == kAbsent || readers_[at_].size() != 1) return nullptr;
    const ir::Instruction& step = body_[readers_[at_][0]];
    return std::ranges::count(step.args, at_) == 1 ? &step : nullptr;
  }
  bool advance() {
    at_ = readers_[at_][0];
    return true;
  }

  // As a polynomial in the total. What is none has a degree over 1.
  int degree_of(int id) {
    const ir::Instruction& x = body_[id];
    if (is_of_channel(id)) return 0;
    if (x.type != DType::I64) return 2;
    if (x.op == Op::Load && (total_ == kAbsent || total_ == id)) {
      total_ = id;
      return 1;
    }
    if (x.op == Op::Add || x.op == Op::Sub) return std::max(degree_of(x.args[0]), degree_of(x.args[1]));
    return x.op == Op::Mul ? std::min(degree_of(x.args[0]) + degree_of(x.args[1]), 2) : 2;
  }

  const ir::Body& body_;
  std::vector<std::uint64_t> masks_;
  std::uint64_t other_axes_;
  std::vector<std::vector<int>> readers_;
  int at_ = kAbsent;
  int total_ = kAbsent;
};

/// What a load reads, with an entry for each group in place of the channels. Nothing if it varies within a group.
std::optional<View> view_by_groups(const Site& site, const ir::Node& anchor, ir::Instruction load, Dims dims, int axis,
                                   std::int64_t groups) {
  const std::int64_t channels = std::exchange(dims[axis], groups) / groups;
  dims.push_back(channels);
  ir::Index at = ir::coords_of(ir::to_shape(dims));
  at[axis] = at[axis] * channels + at.back();
  for (ir::Expr& position : load.index) position = ir::substitute_coords(position, at);
  std::optional<View> view = strided_load(site, anchor.inputs, dims, load);
  if (!view || view->strides.back() != 0) return std::nullopt;
  view->dims.pop_back();
  view->strides.pop_back();
  return view;
}

}  // namespace

std::optional<Dequantization> Dequantization::of(const Site& site, const ir::Node& anchor, std::size_t batch_rank,
                                                 bool is_planar) {
  const ir::Graph& graph = site.schedule.graph;
  const auto* conv = anchor.as<ir::Conv>();
  const Formula epilogue{*anchor.body(), anchor.inputs};
  const Dims dims = site.view(anchor.outputs[0]).dims;
  const int rank = static_cast<int>(dims.size());
  const int axis = conv != nullptr ? 1 : rank - 1;
  Path path(epilogue.body, rank, axis);
  if (element_count(dims) < kFewestRows * dims[axis] || anchor.inputs.size() > Table::kMostOperands ||
      !path.take_integers()) {
    return std::nullopt;
  }
  Dequantization made;
  made.is_planar_ = is_planar;
  made.channels_ = dims[axis];
  if (path.total() != kAbsent) {
    const std::int64_t groups = conv != nullptr ? conv->groups : 1;
    // Only planar blocks keep to one group.
    if (groups > 1 && !is_planar) return std::nullopt;
    std::optional<View> view = view_by_groups(site, anchor, epilogue.body[path.total()], dims, axis, groups);
    if (!view || view->dtype != DType::I32) return std::nullopt;
    made.group_channels_ = made.channels_ / groups;
    made.group_step_ = std::exchange(view->strides[axis], 1);
    made.totals_ = MatrixView::of(*std::move(view), conv != nullptr, batch_rank);
    if (!made.totals_ || (is_planar && made.totals_->row_step != 1)) return std::nullopt;
  }

  ir::Index channel(dims.size(), 0);
  channel[axis] = ir::Expr::coord(0, made.channels_);
  ir::BodyBuilder b(graph);
  const auto offset_at = [&, word = epilogue.body[path.at()].args[0]](std::uint64_t total) {
    ir::Body body = epilogue.body;
    for (int id = 0; id <= word; ++id) {
      if (body[id].op == Op::Accumulator) body.instructions[id] = {.type = DType::I64};
      if (id == path.total()) body.instructions[id] = {.type = DType::I64, .bits = total};
    }
    body.instructions.resize(static_cast<std::size_t>(word) + 1);
    return b.splice(body, epilogue.operands, channel);
  };
  const ir::Scalar base = offset_at(0);
  for (const ir::Scalar term : {base, made.totals_ ? offset_at(1) - base : b.integer(0)})
    made.tables_.emplace_back(site, anchor, b.finish(term), DType::I32, made.channels_);
  // Adding -0 changes nothing, not even a -0.
  for (const auto& [op, neutral] : {std::pair(Op::Add, -0.0), {Op::Mul, 1.0}, {Op::Add, -0.0}}) {
    const int id = path.take(op);
    const Formula term =
        id == kAbsent ? b.finish(b.constant(DType::F32, neutral)) : part_of(graph, epilogue, id, channel);
    made.tables_.emplace_back(site, anchor, term, DType::F32, made.channels_);
  }
  made.range_ = path.take_clamp();
  made.result_ = path.at();
  return made;
}

std::size_t Dequantization::scratch_bytes() const {
  return std::ranges::max_element(tables_, {}, &Table::scratch_bytes)->scratch_bytes();
}

void Dequantization::tabulate(const Memory& memory) const {
  for (std::int64_t i = 0; i < std::ssize(tables_); ++i) tables_[i].write(memory, memory.staged + i * table_step());
}

void Dequantization::run(const Memory& memory, const Blocks::Block& block, Rows<float> to,
                         Rows<const std::int32_t> sums) const {
  const auto entries = [&](Term term) { return static_cast<void*>(memory.staged + term * table_step()); };
  const auto words = [&](Term term) { return static_cast<const std::int32_t*>(entries(term)) + block.column; };
  const auto floats = [&](Term term) { return static_cast<const float*>(entries(term)) + block.column; };
  Dequantizer d{words(Base), words(Unit), floats(Shift), floats(Scale), floats(Bias), {}, range_.low, range_.high};
  if (totals_) {
    d.totals = totals_->matrix<const std::int32_t>(memory, block.batch)
                   .from(block.row, block.column / group_channels_ * group_step_);
  }
  if (is_planar_) return kernels_->dequantize_planes(to, sums, block.columns, block.rows, d);
  kernels_->dequantize_pixels(to, sums, block.rows, block.columns, d);
}

}  // namespace smelt::backends::cpu

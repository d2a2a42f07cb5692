#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/map/lowering.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "ir/pattern.hpp"

namespace smelt::backends::cpu {
namespace {

// Float sums of more steps than this accumulate in double.
constexpr std::int64_t kLongestFloatSum = 64;
// More are likely to be far apart, and too many streams for the processor to follow.
constexpr std::int64_t kMostUnboundedTaps = 32;

std::uint64_t identity_lane(ir::Op reduction, DType type) {
  return lane_of(reference::identity_of(reduction, type), type);
}

}  // namespace

// One lane for each row. `axes` are those that the result depends on.
int Lowering::fold_terms(const ir::Instruction& reduction, Axes axes) {
  if (const int found = search_rows(reduction, axes); found != kNoRegister) return found;
  const ir::Instruction& term = space_.body[reduction.args[0]];
  Step step = step_for({reduction.op, reduction.type, reduction.type});
  step.span = Span::Tile;
  if (reduction.op == Op::ReduceSum && term.op == Op::Mul && term.type == DType::F32) {
    step.operation = simd().sum_products;
    step.args = {widen(lower(term.args[0]), Span::Tile), widen(lower(term.args[1]), Span::Tile), kNoRegister};
  } else {
    step.args[0] = widen(lower(reduction.args[0]), Span::Tile);
  }
  const int folded = emit(std::move(step), axes);
  registers_[folded].span = span_of(bit_of(tiling_.rows.axis));
  return folded;
}

// Summing the rows of a tensor, as a global pool does, would take a turn of the interpreter for each short row.
int Lowering::sum_loads(const ir::Instruction& reduction, Axes axes) {
  const ir::Instruction& load = space_.body[reduction.args[0]];
  std::vector<Loop>& loops = program_.nests[nest_].loops;
  if (reduction.op != Op::ReduceSum || load.op != Op::Load || !load.args.empty() || loops.empty()) return kNoRegister;
  const View& source = operands_[load.operand];
  if (source.dtype != DType::F32 || !is_linear(load.index[0]) || step_along(load.index[0], column_axis()) != 1) {
    return kNoRegister;
  }
  loops.back().step = kLongestFloatSum;
  return emit({.kind = Kind::SumLoads,
               .span = Span::Tile,
               .storage = &storage_of(DType::F32),
               .operand = source.buffer,
               .affine = split(load.index[0]).affine,
               .summed = loops.back()},
              axes | ~space_.output_axes());
}

// A window's taps, as of a pool or a filter, are combined with the total straight from the tensor. Any
// `weight` is the same for all columns, and is left to the caller.
std::optional<Step> Lowering::fold_loads(const ir::Instruction& reduction, int& weight) {
  const ir::Body& body = space_.body;

  const ir::Instruction* load = &body[reduction.args[0]];
  weight = -1;
  if (reduction.op == Op::ReduceSum && load->op == Op::Mul && span_of(masks_[load->args[1]]) != Span::Tile) {
    weight = load->args[1];
    load = &body[load->args[0]];
  } else if (reduction.op == Op::ReduceMax && load->op == Op::Select) {
    const ir::Instruction& outside = body[load->args[2]];
    const int guard = load->args[0];
    load = &body[load->args[1]];
    if (outside.op != Op::Constant || outside.float_value() != -HUGE_VAL || load->args != std::vector{guard}) return {};
  } else if (reduction.op != Op::ReduceSum && (reduction.op != Op::ReduceMax || !load->args.empty())) {
    return {};
  }
  const bool is_long_sum = reduction.op == Op::ReduceSum && !space_.has_exact_sums &&
                           space_.volume(~space_.output_axes()) > (weight < 0 ? 1 : 16) * kLongestFloatSum;
  if (load->op != Op::Load || load->type != DType::F32 || !is_linear(load->index[0]) ||
      (!load->args.empty() && !is_bounds(load->args[0])) || is_long_sum) {
    return {};
  }
  return Step{.kind = Kind::FoldLoads,
              .signature = {reduction.op},
              .storage = &storage_of(operands_[load->operand].dtype, DType::F32),
              .operand = operands_[load->operand].buffer,
              .affine = split(load->index[0]).affine,
              .bounds = load->args.empty() ? std::vector<Affine>{} : bounds_of(load->args[0])};
}

// A small window is combined in registers, all its taps at once.
int Lowering::lower_pool(const ir::Instruction& reduction, Axes axes) {
  const ir::Instruction& term = space_.body[reduction.args[0]];
  const std::int64_t count = space_.volume(~space_.output_axes());
  if (span_of(axes) != Span::Tile || tiling_.columns.count < kVectorLanes) return kNoRegister;
  int weight = -1;
  std::optional<Step> step = fold_loads(reduction, weight);
  if (!step) return kNoRegister;
  const bool may_lie_apart = step->bounds.empty() && std::ranges::none_of(step->affine.steps, [&](const auto& walk) {
                               return walk.first >= space_.rank && walk.second == 1;
                             });
  if (count > (may_lie_apart ? kMostUnboundedTaps : kMostPooledTaps)) return kNoRegister;
  if (weight >= 0) {
    const ir::Instruction& x = space_.body[weight];
    if (x.op != Op::Load || !x.args.empty() || !is_linear(x.index[0]) || operands_[x.operand].dtype != DType::F32)
      return kNoRegister;
    step->weight_operand = operands_[x.operand].buffer;
    step->weights = split(x.index[0]).affine;
  }
  const ir::Instruction& load = term.op == Op::Load ? term : space_.body[term.args[term.op == Op::Select ? 1 : 0]];
  step->pool = pool_for(reduction.op, operands_[load.operand].dtype, step->affine.column_step);
  const auto is_slanted = [](const Affine& bound) { return bound.row_step != 0 && bound.column_step != 0; };
  if (step->pool == nullptr || std::ranges::any_of(step->bounds, is_slanted)) return kNoRegister;
  for (std::int64_t tap = 0; tap < count; ++tap) {
    const auto added_to = [&](const Affine& affine) {
      std::int64_t added = 0;
      std::int64_t rest = tap;
      for (int axis = space_.axis_count(); axis-- > space_.rank; rest /= space_.extent(axis)) {
        added += rest % space_.extent(axis) * affine.step_along(axis);
      }
      return added;
    };
    step->taps.push_back(added_to(step->affine));
    step->taps.push_back(added_to(step->weights));
    for (const Affine& bound : step->bounds) step->taps.push_back(added_to(bound));
  }
  step->kind = Kind::Pool;
  step->span = Span::Tile;
  return emit(*std::move(step), axes);
}

// The least index at which a condition holds, as ArgMax asks, is a search that needs no lanes of 64 bits.
int Lowering::search_rows(const ir::Instruction& reduction, Axes axes) {
  const ir::Body& body = space_.body;
  const ir::Instruction& choice = body[reduction.args[0]];
  if (reduction.op != Op::ReduceMin || choice.op != Op::Select || choice.type != DType::I64) return kNoRegister;
  const ir::Instruction& place = body[choice.args[1]];
  const ir::Instruction& otherwise = body[choice.args[2]];
  if (place.op != Op::Index || !is_linear(place.index[0]) || step_along(place.index[0], column_axis()) != 1 ||
      otherwise.op != Op::Constant || otherwise.bits != INT64_MAX) {
    return kNoRegister;
  }
  const Address start = split(place.index[0]);
  const Span per_row = span_of(bit_of(tiling_.rows.axis));
  const int starts =
      emit({.kind = Kind::Index, .span = per_row, .type = DType::I64, .affine = start.affine}, start.axes);
  Step search{.span = Span::Tile, .type = DType::I64, .signature = {Op::ReduceMin, DType::I64, DType::I64}};
  using namespace ir::pattern;
  int term = 0;
  int wanted = 0;
  const auto is_hit = commutative(Op::Or, op(Op::Not, op(Op::Equal, any(term), same(term))),
                                  commutative(Op::Equal, same(term), any(wanted)));
  if (is_hit(body, choice.args[0]) && body[term].type == DType::F32 && ir::is_reduction(body[wanted].op) &&
      registers_[lower(wanted)].span != Span::Tile) {
    search.operation = simd().first_equal;
    search.args = {widen(lower(term), Span::Tile), starts, widen(lower(wanted), per_row)};
  } else {
    search.operation = simd().first_true;
    search.args = {widen(lower(choice.args[0]), Span::Tile), starts, kNoRegister};
  }
  const int found = emit(std::move(search), axes);
  registers_[found].span = per_row;
  return found;
}

// Masked terms, such as the samples that only larger regions take, are not worked out where a whole tile lacks them.
void Lowering::skip_masked_terms(const ir::Instruction& reduction) {
  const ir::Body& body = space_.body;
  const ir::Instruction& term = body[reduction.args[0]];
  if (term.op != Op::Select || body[term.args[2]].op != Op::Constant ||
      body[term.args[2]].bits != reference::identity_of(reduction.op, reduction.type).bits) {
    return;
  }
  for (int id = 0; id <= body.result(); ++id) {
    if (body[id].op == Op::Check && (masks_[id] & ~space_.output_axes()) != 0) return;
  }
  for (std::vector open{term.args[0]}; !open.empty();) {
    const int id = open.back();
    open.pop_back();
    if (span_of(masks_[id]) != Span::Tile) {
      const int holds = lower(id);
      program_.nests[nest_].levels.back().push_back(
          {.kind = Kind::SkipUnless, .span = registers_[holds].span, .args = {holds, kNoRegister, kNoRegister}});
    } else if (body[id].op == Op::And) {
      std::ranges::copy(body[id].args, std::back_inserter(open));
    }
  }
}

int Lowering::lower_reduction(const ir::Instruction& reduction, Axes axes) {
  const Axes reduced = ~space_.output_axes();
  if (space_.volume(reduced) == 0) return fill(reduction.type, identity_lane(reduction.op, reduction.type));
  if (tiling_.folds_columns) return fold_terms(reduction, axes | bit_of(tiling_.columns.axis));
  if (const int pooled = lower_pool(reduction, axes); pooled != kNoRegister) return pooled;
  std::vector<int> order;
  for (int axis = space_.rank; axis < space_.axis_count(); ++axis) {
    if (space_.extent(axis) > 1) order.push_back(axis);
  }
  const Span span = span_of(axes);
  const Lanes columns = span == Span::Tile ? tiling_.columns : tiling_.reduced_columns;
  const bool folds = span != Span::Tile && columns.axis != kNoAxis;
  std::ranges::stable_partition(order, [&](int axis) { return axis != columns.axis; });
  const std::size_t inner = nest_ = program_.nests.size();
  add_nest(order, columns);

  int term = span == Span::Tile ? sum_loads(reduction, axes) : kNoRegister;
  int weight = -1;
  std::optional<Step> add = span == Span::Tile && term == kNoRegister ? fold_loads(reduction, weight) : std::nullopt;
  if (add && weight >= 0 && span_of(masks_[weight]) != Span::One) add.reset();
  if (add && weight >= 0) add->args[1] = lower(weight);
  const std::int64_t step_count = space_.volume(reduced) / (folds ? columns.count : 1);
  const bool widens = !add && reduction.op == Op::ReduceSum && !space_.has_exact_sums && reduction.type == DType::F32 &&
                      step_count > kLongestFloatSum;
  if (!add) {
    if (span == Span::Tile && !program_.nests[inner].loops.empty()) skip_masked_terms(reduction);
    if (term == kNoRegister) term = folds ? fold_terms(reduction, axes | reduced) : lower(reduction.args[0]);
    if (widens) term = cast(term, DType::F64);
    add = step_for({ir::combiner_of(reduction.op), registers_[term].type, registers_[term].type});
    add->args[1] = widen(term, span);
  }
  const DType type = add->type;
  const int total = new_register(type, span, axes);
  add->span = span;
  add->args[0] = add->result = total;
  std::vector<std::vector<Step>>& levels = program_.nests[inner].levels;
  levels.front().push_back(
      {.kind = Kind::Fill, .span = span, .type = type, .bits = identity_lane(reduction.op, type), .result = total});
  levels.back().push_back(*std::move(add));
  nest_ = 0;
  level_for(axes, span).push_back({.kind = Kind::Reduce, .span = span, .operand = static_cast<int>(inner)});
  return widens ? cast(total, DType::F32) : total;
}

}  // namespace smelt::backends::cpu

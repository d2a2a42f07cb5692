#include "backends/cuda/ops/gemm/hopper_gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/codegen/tma.hpp"
#include "backends/cuda/ops/attention/flash_attention.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "base/fail.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// The limits of the TMA's im2col mode. Beyond them Hopper runs the Ampere family's kernel, which has none.
bool suits_im2col(const ir::Graph& graph, const ir::Node& anchor) {
  constexpr std::int64_t kLargestStride = 8;
  const auto* conv = anchor.as<ir::Conv>();
  const bool has_depth = conv != nullptr && conv->strides.size() == 3;
  const std::int64_t furthest_tap = has_depth ? 31 : 255;
  // A corner may lie 127 outside an image, or 15 outside a volume. One that depends on a free size varies by less than
  // a stride.
  const std::int64_t furthest_corner = has_depth ? 8 : 112;
  for (std::size_t axis = 0; conv != nullptr && axis < conv->strides.size(); ++axis) {
    const std::int64_t reach = (graph.shape(anchor.inputs[1])[axis + 2].constant() - 1) * conv->dilations[axis];
    const Expr& pad = conv->pads[axis];
    const Expr last_corner = (graph.shape(anchor.outputs.front())[axis + 2] - 1) * conv->strides[axis] - pad;
    const Expr overhang = last_corner - graph.shape(anchor.inputs[0])[axis + 2];
    if (conv->strides[axis] > kLargestStride || reach > (pad.is_constant() ? furthest_tap : furthest_corner))
      return false;
    if (pad.is_constant() && (pad.constant() < 0 || pad.constant() > furthest_corner)) return false;
    if (std::abs(passes::value_when_long(overhang)) > furthest_corner) return false;
  }
  return true;
}

}  // namespace

bool HopperGemm::runs(const Lowering& lowering) {
  return lowering.compilation.target.has(kWgmma) && suits_im2col(lowering.graph(), lowering.node);
}

HopperGemm::HopperGemm(const Lowering& lowering) : TensorCoreGemm(lowering) {
  const DType result = lowering.result_dtype();
  const bool can_interleave = right_is_constant_ && view_.columns().is_constant() &&
                              (view_.batches() == 1 || ir::is_multiple(view_.columns(), 16));
  if (is_factor_type(result) && (size_of(result) > 1 || can_interleave) &&
      tma_may_store(lowering, column_axis(), view_.columns())) {
    staged_ = view_.as_matrices(lowering.schedule.layout(lowering.result()), view_.columns(), result);
  }
  if (staged_) residual_ = find_residual(lowering, view_);
  if (norms_residual() && run_width() == 2) gains_ = find_gains();
}

std::optional<Halo> HopperGemm::find_halo() const {
  const auto* conv = lowering_.node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->strides != Dims{1, 1} || taps() == 1 || !staged_ ||
      gives_statistics())
    return {};
  const Halo halo(lowering_.graph().shape(lowering_.result()), {filter_.taps[kDown], filter_.taps[kAcross]},
                  {filter_.dilations[kDown], filter_.dilations[kAcross]});
  return halo.pitch() * halo.lines() <= Halo::kMostPixels ? std::optional(halo) : std::nullopt;
}

std::vector<HopperGemm> HopperGemm::forms(const Lowering& lowering) {
  std::vector<HopperGemm> ways{HopperGemm(lowering)};
  if (auto halo = ways.front().find_halo()) ways.emplace_back(HopperGemm(ways.front())).halo_ = std::move(halo);
  ways.front().merge_taps();
  std::vector<HopperGemm> forms;
  for (const HopperGemm& way : ways) {
    for (const int width : way.row_widths()) forms.emplace_back(way).row_bytes_ = width;
  }
  return forms;
}

bool HopperGemm::lead(std::span<const ChainLink> links) {
  constexpr std::int64_t kWidestTile = 256;
  const auto can_be_hoppers_link = [](const HopperGemm& gemm, bool hands_on) {
    if (!gemm.can_be_link() || gemm.view_.columns().constant() > kWidestTile || gemm.staged_bytes() == 1) return false;
    // A halo's rows include pixels past the edge, which only the TMA drops.
    return hands_on ? gemm.staged_ && ir::is_multiple(gemm.view_.columns(), 8) : gemm.staged_ || !gemm.halo_;
  };
  stores_result_ = links.front().stores_result;
  is_link_ = true;
  if (!can_be_hoppers_link(*this, true)) return false;
  for (const ChainLink& link : links.subspan(1)) {
    HopperGemm& follower = followers_.emplace_back(HopperGemm(link.lowering));
    if (halo_) follower.halo_.emplace(link.lowering.graph().shape(link.lowering.result()), Dims{1, 1}, Dims{1, 1});
    follower.stores_result_ = link.stores_result;
    follower.is_link_ = true;
    follower.row_bytes_ = follower.row_widths().back();
    if (!can_be_hoppers_link(follower, &link != &links.back()) || !follower.can_read_from_chip()) return false;
  }
  return true;
}

bool HopperGemm::lead(const Lowering& attention) {
  if (lowering_.node.as<ir::MatMul>() == nullptr || !right_is_constant_ || size_of(dtype_) != 2 || !left_ || !staged_ ||
      view_.batches() != 1 || view_.sums_of_result() != 1 || !view_.columns().is_constant() || gives_moments() ||
      norms_residual() || !can_follow_projection(attention))
    return false;
  heads_ = HeadTiles::of(lowering_, *staged_, attention);
  attention_.emplace(attention);
  stores_result_ = false;
  residual_.reset();
  return heads_.has_value();
}

ir::Index HopperGemm::output(const ir::Index& batch, const Expr& row, const Expr& column) const {
  if (heads_) return view_.output(batch, heads_->source_row(row), heads_->source_column(column));
  return halo_ ? halo_->output(row, column) : view_.output(batch, row, column);
}

int HopperGemm::find_gains() const {
  const ir::Body& body = *lowering_.node.body();
  const ir::Index column{ir::coords_of(lowering_.graph().shape(lowering_.result())).back()};
  for (int id = 0; id <= body.result(); ++id) {
    const ir::Instruction& x = body[id];
    if (x.op == ir::Op::Load && x.args.empty() && x.index == column && x.type == DType::F32 &&
        lowering_.graph().constant(lowering_.input(x.operand)) != nullptr)
      return id;
  }
  return -1;
}

Kernel HopperGemm::packed_kernel(const Lowering& lowering, const PackedFactor& packed, std::int64_t rows) {
  // A thread of the producer holds the codes of several steps.
  constexpr int kWidestTile = 128;
  const Target& target = lowering.compilation.target;
  HopperGemm gemm(lowering);
  gemm.packed_ = packed;
  GemmWork work = gemm.work(lowering.graph().hints);
  work.rows = rows;
  std::vector<GemmTactic> tactics = possible_tactics(work, target);
  std::erase_if(tactics, [&](const GemmTactic& tactic) {
    return tactic.multicast || tactic.blocks_per_multiprocessor > 1 || tactic.columns > kWidestTile ||
           !gemm.has_parts_for(tactic.columns);
  });
  ensure(!tactics.empty(), "some tile fits every product");
  return gemm.kernel(
      std::ranges::min(tactics, {}, [&](const GemmTactic& tactic) { return predicted_cycles(tactic, work, target); }));
}

std::string HopperGemm::name(const GemmTactic& tactic) const {
  return fmt::format("{}{}{}", to_string(tactic), halo_ ? ", halo" : "",
                     row_bytes_ < 128 ? fmt::format(", {}-byte rows", row_bytes_) : "");
}

bool HopperGemm::has_light_epilogue() const {
  const auto holds_registers = [](const ir::Instruction& x) {
    const bool is_lengthy =
        x.op >= ir::Op::Exp && x.op <= ir::Op::Sigmoid && x.op != ir::Op::Tanh && x.op != ir::Op::Erf;
    return is_lengthy || x.op == ir::Op::Pow || x.op == ir::Op::Load;
  };
  return staged_bytes() == 2 && size_of(dtype_) == 2 && !packed_ && !gives_moments() && !gives_statistics() &&
         !needs_exact_sums(lowering_.graph(), lowering_.node) &&
         std::ranges::none_of(lowering_.node.body()->instructions, holds_registers);
}

GemmWork HopperGemm::work(const ir::Bindings& symbols) const {
  const auto size = [&](const Expr& expr) {
    return std::clamp<std::int64_t>(ir::evaluate(expr, symbols), 1, INT32_MAX);
  };
  std::vector<GemmWork> followers;
  followers.reserve(followers_.size());
  for (const HopperGemm& follower : followers_) followers.push_back(follower.work(symbols));
  GemmWork::Attention attention;
  if (heads_) attention = {heads_->tile_rows(), heads_->head_size(), static_cast<int>(size(heads_->tokens()))};
  return {size(view_.batches()),
          size(rows()),
          size(weight_columns()),
          size(steps()),
          row_bytes_,
          static_cast<int>(halo_ ? taps() : 1),
          halo_ ? halo_->pitch() * halo_->lines() : 64,
          static_cast<int>(halo_ ? 1 : taps() * filter_.merged_taps),
          epilogue_cost(),
          staged_bytes(),
          residual_.has_value(),
          right_is_constant_ && view_.batches() == 1 && steps().is_constant(),
          packed_ ? packed_->unpacking_cycles(dtype_) : 0,
          stores_result_,
          is_link_,
          std::move(followers),
          attention,
          has_light_epilogue()};
}

void HopperGemm::define(KernelWriter& writer, const GemmTactic& tactic, const Place& place) const {
  const GemmWork likely = work(lowering_.compilation.hints.front());
  constexpr int kMostPendingStores = 16;
  const bool follows = place.number > 0;
  const std::string mma = fmt::format("mma{}", place.number);
  writer.define(define_mma(mma, tactic.columns, dtype_, lowering_.graph().dtype(lowering_.input(1)),
                           follows ? MmaForm::LeftInRegisters : MmaForm::Accumulating));
  std::string problem = fmt::format("template <class Index>\nstruct Problem{} {{\nusing I = Index;\nusing Sum = {};\n",
                                    place.number, sum_name(dtype_));
  problem += constants({{"kRun", run_width()},
                        {"kResultBytes", staged_ ? staged_bytes() : 4},
                        {"kGroups", tactic.groups},
                        {"kSlabs", tactic.slabs},
                        {"kColumns", tactic.columns},
                        {"kSplitK", tactic.split_k},
                        {"kStages", tactic.stages},
                        {"kRowBytes", row_bytes_},
                        {"kChunkColumns", tactic.chunk_columns(likely)},
                        {"kSlots", tactic.staging_slots(likely)},
                        {"kResidentSteps", tactic.keeps_right ? likely.steps * likely.taps : 0},
                        {"kOtherStores", std::min(place.other_stores, kMostPendingStores)},
                        {"kLaterStores", std::min(place.later_stores, kMostPendingStores)},
                        {"kSharedAt", place.shared_at},
                        {"kSharedBytes", tactic.shared_bytes(likely)}});
  problem += flags({{"kPingPong", tactic.ping_pong},
                    {"kMovesRegisters", tactic.moves_registers()},
                    {"kRightIsConstant", right_is_constant_},
                    {"kHasBias", lowering_.node.anchor()->has_bias},
                    {"kHasResidual", residual_.has_value()},
                    {"kStoresResult", stores_result_},
                    {"kHandsOn", place.hands_on},
                    {"kMulticast", tactic.multicast}});
  problem +=
      member(fmt::format("void multiply(Sum (&sum)[kColumns / 2], {}, u64 y)", follows ? "const u32 (&x)[4]" : "u64 x"),
             mma + "(sum, x, y);");
  problem += halo_ ? halo_->geometry() : Halo::geometry_of_plain_rows();
  for (const auto& [name, size] :
       {std::pair{"batches", view_.batches()}, {"rows", rows()}, {"columns", weight_columns()}, {"steps", steps()}}) {
    problem += size_hook(writer, name, size);
  }
  problem += follows ? constants({{"kSlices", ir::ceil_div(depth_, 16).constant()}}) : left_hook(writer, tactic);
  problem += right_hooks(writer, tactic);
  problem += staging_hooks(writer, tactic.chunk_columns(likely));
  problem += bias_hook(writer, staged_bytes() == 1);
  problem += column_hooks(writer);
  problem += heads_ ? moment_hooks(writer, heads_->source_row_text(writer)) : moment_hooks(writer);
  problem += exact_sum_hooks(writer, {rows(), std::bind_front(&HopperGemm::output, this),
                                      [&] { return right_factor(writer, staged_bytes() == 1).tensor; },
                                      /*start_from_bias=*/true, staged_bytes() == 1});
  problem += finish_hook(writer, tactic);
  writer.define(problem + (follows ? "" : writer.prefetch_maps_hook()) + "};\n");
}

Kernel HopperGemm::kernel(const GemmTactic& tactic) const {
  const Target& target = lowering_.compilation.target;
  const GemmWork likely = work(lowering_.compilation.hints.front());
  KernelWriter writer(lowering_, std::string(ir::name_of(lowering_.node.primitive)));
  writer.multiplies_on_tensor_cores();
  int later_stores = 0;
  for (const GemmWork& own : likely.followers) later_stores += tactic.for_follower(own).stores(own);
  const int all_stores = tactic.stores(likely) + later_stores;
  define(writer, tactic, {0, 0, !followers_.empty() || heads_, later_stores, later_stores});
  const auto residual_of = [](const HopperGemm& gemm) { return gemm.residual_ ? " with residual" : ""; };
  std::string details = detail(fmt::format("{}{}, {}", packed_ ? fmt::format(" from {} bits", packed_->bits()) : "",
                                           residual_of(*this), name(tactic)));
  std::string problems = "Problem0<I>, Args";
  for (std::size_t i = 0; i < followers_.size(); ++i) {
    const HopperGemm& follower = followers_[i];
    const GemmWork& own = likely.followers[i];
    const int number = static_cast<int>(i) + 1;
    writer.go_on_to(follower.lowering_);
    const GemmTactic tile = tactic.for_follower(own);
    later_stores -= tile.stores(own);
    follower.define(writer, tile,
                    {number, tactic.follower_start(likely, i), i + 1 < followers_.size(), all_stores - tile.stores(own),
                     later_stores});
    problems += fmt::format(", HopperGemmFollower<Problem{}<I>, Args>", number);
    details += ", chained into " + follower.detail(residual_of(follower));
  }
  if (attention_) {
    writer.go_on_to(*attention_);
    define_attention_follower(writer, tactic.rows(), tactic.follower_start(likely, 0), tactic.attention_bytes());
    problems += ", HopperAttentionFollower<Problem0<I>, Problem<I>, Args>";
    details += ", chained into attention " + describe(lowering_.graph(), attention_->result());
  }

  const Expr jobs = view_.batches() * ir::ceil_div(rows(), tactic.multicast ? 2 * tactic.rows() : tactic.rows()) *
                    ir::ceil_div(weight_columns(), tactic.columns) * tactic.cluster();
  const Expr blocks = tactic.split_k > 1 ? jobs : min(jobs, tactic.most_blocks(likely, target));
  const int resident = packed_ || tactic.moves_registers() || tactic.held_columns() > 128 ? 1
                       : tactic.groups == 1                                               ? 2
                                            : tactic.blocks_per_multiprocessor;
  return writer.finish(
      heads_ ? "hopper_attention_follower.cuh" : "hopper_gemm.cuh", fmt::format("HopperGemm<{}>(a).run();\n", problems),
      {blocks, tactic.threads(likely), tactic.shared_bytes(likely), resident, tactic.cluster()}, details);
}

}  // namespace smelt::backends::cuda

#include <algorithm>
#include <map>
#include <memory>

#include "backends/cuda/codegen/tma.hpp"
#include "backends/cuda/ops/ampere/ampere_rules.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/ops/gemm/hopper_gemm.hpp"
#include "backends/cuda/ops/gemv/gemv.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// Whether the tensor cores can run an anchor of this geometry, whatever its element type.
bool suits_tensor_cores(const ir::Graph& graph, const ir::Node& anchor) {
  const GemmView view(graph, anchor);
  for (const ir::ValueId factor : {anchor.inputs[0], anchor.inputs[1]}) {
    if (ir::product(graph.shape(factor)) == 0 || graph.type(factor).rank() > WeightTable::kMostAxes) return false;
  }
  if (anchor.anchor()->has_bias && graph.constant(anchor.inputs[2]) == nullptr) return false;
  const auto* conv = anchor.as<ir::Conv>();
  if (conv == nullptr) return view.batch_shape().size() <= 2;
  const ir::ValueId weights = anchor.inputs[1];
  if (!ir::static_dims(graph.shape(weights)) || conv->transposed || conv->strides.size() > 3) return false;
  // Only constant weights of a single group are padded to whole steps.
  const bool has_whole_steps = ir::is_multiple(graph.shape(weights)[1], size_of(graph.dtype(weights)) == 1 ? 32 : 16);
  if (conv->groups == 1) return has_whole_steps || graph.constant(weights) != nullptr;
  return has_whole_steps && ir::is_multiple(view.columns(), 8);
}

std::optional<schedule::Demand> demand_of(const ir::Graph& graph, const ir::Node& anchor, int slot) {
  if (slot > 1 || (slot == 1 && graph.constant(anchor.inputs[1]) != nullptr)) return std::nullopt;
  const ir::ValueId value =
      slot == schedule::kResultSlot ? anchor.outputs.front() : anchor.inputs[static_cast<std::size_t>(slot)];
  const DType dtype = graph.dtype(value);
  const bool is_conv = anchor.as<ir::Conv>() != nullptr;
  schedule::AxisOrder order = (is_conv ? schedule::channels_last : schedule::row_major)(graph.type(value).rank());
  if (slot == schedule::kResultSlot) return any_layout_preferring(order, tma_pitch(dtype));
  if (slot == 1 && is_conv) return schedule::Demand{order, tma_pitch(dtype)};
  if (slot == 1) std::swap(order[order.size() - 2], order.back());
  if (slot == 1 || is_conv) return tma_demand(order, dtype);
  return schedule::Demand{
      order, tma_pitch(dtype),
      [view = GemmView(graph, anchor), dtype](const schedule::Layout& layout, const ir::Shape& shape) {
        return view.as_matrices(layout, shape.back(), dtype).has_value();
      }};
}

std::vector<Tactic> tactics_of(const Lowering& lowering, const ir::Bindings& symbols) {
  const Target& target = lowering.compilation.target;
  std::multimap<double, Tactic> by_time;
  if (!HopperGemm::runs(lowering)) {
    for (const Tactic& tactic : ampere_gemm_tactics(lowering)) by_time.emplace(tactic.cycles(symbols), tactic);
  } else {
    for (HopperGemm& form : HopperGemm::forms(lowering)) {
      const auto gemm = std::make_shared<const HopperGemm>(std::move(form));
      const GemmWork work = gemm->work(symbols);
      for (const GemmTactic& tactic : possible_tactics(work, target)) {
        if (!gemm->has_parts_for(tactic.columns)) continue;
        by_time.emplace(predicted_cycles(tactic, work, target) + cycles_taken_from_next(tactic, work, target),
                        Tactic{gemm->name(tactic), [gemm, tactic] { return gemm->kernel(tactic); },
                               [gemm, tactic, &target](const ir::Bindings& other) {
                                 return predicted_cycles(tactic, gemm->work(other), target);
                               },
                               [work, tactic] { return with_features(work, tactic, kListFeatures); }});
      }
    }
  }
  ensure(!by_time.empty(), "some tile fits every product");
  std::vector<Tactic> tactics;
  tactics.reserve(by_time.size());
  for (auto& entry : by_time) tactics.push_back(std::move(entry.second));
  return tactics;
}

// For the shapes at which `taken` is 0.
void add_packed_shortcuts(const Lowering& lowering, const PackedFactor& packed, const Expr& taken,
                          std::vector<Shortcut>& shortcuts) {
  constexpr std::int64_t kLongestShortPrompt = 192;
  constexpr std::int64_t kColumnsOfMultiprocessor = 64;
  const Target& target = lowering.compilation.target;
  const DType dtype = lowering.graph().dtype(lowering.input(0));
  if (lowering.node.as<ir::MatMul>() == nullptr || !target.has(kAsyncCopy) || !is_float(dtype) || size_of(dtype) == 1 ||
      !packed.fits(dtype))
    return;
  const GemmView view(lowering.graph(), lowering.node);
  const auto add = [&](const Expr& applies, std::int64_t usual_rows, auto make) {
    if (applies == 0) return;
    const std::int64_t rows = lowering.likely(applies) != 0 ? lowering.likely(view.rows()) : usual_rows;
    shortcuts.push_back({make(lowering, packed, std::max<std::int64_t>(rows, 1)), applies, {{1, applies}}});
  };
  if (!target.has(kWgmma)) return add(1 - taken, 256, ampere_packed_kernel);
  // A short prompt is bound by the unpacking, which the Ampere family's kernel shares among all its warps.
  const bool fills_gpu = view.columns().constant() >= kColumnsOfMultiprocessor * target.multiprocessors;
  const Expr is_short = ir::is_non_negative(kLongestShortPrompt - view.rows());
  add(is_short - taken, 128, fills_gpu ? ampere_packed_kernel : HopperGemm::packed_kernel);
  add(1 - is_short, 512, HopperGemm::packed_kernel);
}

std::vector<Shortcut> shortcuts_of(const Lowering& lowering, const HookableMaps& hookable) {
  const std::optional<PackedFactor> packed = PackedFactor::of(lowering, hookable(1));
  std::vector<Shortcut> shortcuts;
  if (std::optional<Shortcut> gemv = gemv_shortcut(lowering, hookable(0), packed))
    shortcuts.push_back(*std::move(gemv));
  if (std::optional<Shortcut> hooked =
          shortcuts.empty() && !packed ? hooked_gemm_shortcut(lowering, hookable(0)) : std::nullopt)
    shortcuts.push_back(*std::move(hooked));
  if (!packed) return shortcuts;
  const Expr taken = shortcuts.empty() ? Expr(0) : shortcuts.front().applies;
  add_packed_shortcuts(lowering, *packed, taken, shortcuts);
  return shortcuts;
}

}  // namespace

bool runs_on_tensor_cores(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node) {
  if (node.anchor() == nullptr) return false;
  const DType factor = graph.dtype(node.inputs[0]);
  if (factor == DType::F32 && compilation.pins.covers_product(node)) return false;
  return compilation.has_tensor_cores(factor) && suits_tensor_cores(graph, node);
}

Generator tensor_core_gemm_generator() {
  return {.accepts = runs_on_tensor_cores,
          .demand = demand_of,
          .workspace = split_k_workspace,
          .tactics = tactics_of,
          .shortcuts = shortcuts_of};
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/ops/gemm/hopper_chain.hpp"

#include <cmath>

#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/ops/gemm/hopper_gemm.hpp"

namespace smelt::backends::cuda {

std::optional<ChainPlan> plan_hopper_chain(std::span<const ChainLink> links) {
  // As measured, beside what is predicted for the links' own kernels.
  constexpr double kShareOfPrediction = 0.8;
  const Lowering& first = links.front().lowering;
  const Target& target = first.compilation.target;
  const bool is_projection =
      links.size() == 2 && links.back().lowering.node.as<ir::Attention>() != nullptr && !links.front().stores_result;
  if (!are_chained_products(is_projection ? links.first(1) : links) || !HopperGemm::runs(first)) return std::nullopt;
  std::optional<ChainPlan> best;
  double least = HUGE_VAL;
  for (HopperGemm& gemm : HopperGemm::forms(first)) {
    if (!(is_projection ? gemm.lead(links.back().lowering) : gemm.lead(links))) continue;
    const GemmWork work = gemm.work(first.compilation.hints.front());
    for (const GemmTactic& tactic : possible_tactics(work, target)) {
      const double cycles = predicted_cycles(tactic, work, target);
      if (cycles >= least) continue;
      least = cycles;
      best = ChainPlan{[gemm, tactic, &target](const ir::Bindings& symbols) {
                         return kShareOfPrediction *
                                calibrated_hopper_cycles(predicted_cycles(tactic, gemm.work(symbols), target));
                       },
                       [gemm, tactic] { return gemm.kernel(tactic); }, /*uses_wgmma=*/true, gemm.applies()};
    }
  }
  return best;
}

}  // namespace smelt::backends::cuda

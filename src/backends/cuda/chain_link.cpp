#include "backends/cuda/chain_link.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "backends/cuda/ops/map/map_strategy.hpp"

namespace smelt::backends::cuda {
namespace {

// What a kernel for these links reads from memory and writes there.
double bytes_of(std::span<const ChainLink> links, const ir::Bindings& symbols) {
  const ir::Graph& graph = links.front().lowering.graph();
  const auto size = [&](ir::ValueId value) {
    return static_cast<double>(ir::evaluate(ir::product(graph.shape(value)), symbols)) *
           static_cast<double>(size_of(graph.dtype(value)));
  };
  double bytes = 0;
  int on_chip = -1;
  for (const auto& [lowering, stores_result] : links) {
    for (const ir::ValueId input : lowering.node.inputs)
      bytes += lowering.schedule.layout(input).buffer != on_chip ? size(input) : 0;
    on_chip = lowering.schedule.layout(lowering.result()).buffer;
    bytes += stores_result ? size(lowering.result()) : 0;
  }
  return bytes;
}

double with_memory(const Target& target, double cycles, double bytes) {
  const double memory = memory_cycles(target, bytes);
  return overlapped({cycles, memory}) + kExposedShare * memory;
}

}  // namespace

bool are_chained_products(std::span<const ChainLink> links) {
  const auto is_product = [&](const ChainLink& link) {
    const Lowering& own = link.lowering;
    return runs_on_tensor_cores(own.compilation, own.graph(), own.node) &&
           own.node.primitive.index() == links.front().lowering.node.primitive.index();
  };
  const auto is_break = [](const ChainLink& a, const ChainLink& b) {
    return b.lowering.input(0) != a.lowering.result();
  };
  return std::ranges::all_of(links, is_product) && std::ranges::adjacent_find(links, is_break) == links.end();
}

double cache_rate(const Target& target, double blocks) {
  constexpr double kOfOne = 30;
  constexpr double kOfAll = 2720;
  return std::min(kOfOne, kOfAll / std::min<double>(blocks, target.multiprocessors));
}

double cycles_alone(const Lowering& lowering, const ir::Bindings& symbols) {
  constexpr double kLaunch = 2100;
  constexpr double kTeam = 1400;  // for the threads that share a long reduction to join their sums
  const Compilation& compilation = lowering.compilation;
  const Target& target = compilation.target;
  const ChainLink link{lowering};
  const double bytes = bytes_of({&link, 1}, symbols);
  const Generator& generator = generator_for(compilation, lowering.graph(), lowering.node);
  const bool has_model = lowering.node.anchor() != nullptr || lowering.node.as<ir::Attention>() != nullptr;
  const double own = has_model ? generator.tactics(lowering, symbols).front().cycles(symbols) : 0;
  if (runs_on_tensor_cores(compilation, lowering.graph(), lowering.node))
    return with_memory(target, target.has(kWgmma) ? calibrated_hopper_cycles(own) : calibrated_ampere_cycles(own),
                       bytes);
  // Maps have no model, and a depthwise convolution's leaves out its loads.
  const double loads = bytes / target.multiprocessors / cache_rate(target, HUGE_VAL);
  const auto* map = lowering.node.as<ir::Map>();
  const bool has_team = map != nullptr && ir::evaluate(ir::product(map->reduced), symbols) > kShortReduction;
  return with_memory(target, kLaunch + (has_team ? kTeam : 0) + overlapped({own, loads}), bytes);
}

double cycles_chained(std::span<const ChainLink> links, const ChainPlan& plan, const ir::Bindings& symbols) {
  // As measured on Hopper: past its start, a chain of dense products loses this much more to wgmma and the TMA.
  constexpr double kStart = 10000;
  constexpr double kLoss = 0.3;
  const Target& target = links.front().lowering.compilation.target;
  const bool is_dense = std::ranges::all_of(links, [](const ChainLink& link) {
    const Lowering& own = link.lowering;
    return own.node.anchor() == nullptr || runs_on_tensor_cores(own.compilation, own.graph(), own.node);
  });
  const double cycles = with_memory(target, plan.cycles(symbols), bytes_of(links, symbols));
  return cycles + (is_dense && target.has(kWgmma) && !plan.uses_wgmma ? kLoss * std::max(cycles - kStart, 0.0) : 0);
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/ops/ampere/ampere_rules.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/load_hook.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/ops/gemv/gemv.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

using Tile = AmpereTile;

constexpr std::array<Tile, 21> kTiles{
    {{2, 4, 7, 1}, {1, 4, 7, 1}, {1, 4, 5, 1}, {2, 4, 3, 2}, {4, 2, 3, 2}, {2, 2, 3, 2}, {4, 1, 3, 2},
     {2, 4, 4, 2}, {4, 2, 4, 2}, {2, 2, 4, 2}, {4, 1, 4, 2}, {4, 1, 2, 3}, {2, 2, 4, 1}, {2, 2, 2, 2},
     {4, 1, 4, 1}, {2, 2, 2, 1}, {4, 1, 2, 1}, {4, 1, 1, 1}, {2, 2, 1, 1}, {2, 1, 1, 1}, {1, 2, 1, 1}}};

// A warp has all the rows, so that each weight is unpacked once in a block.
constexpr std::array<Tile, 4> kPackedTiles{{{1, 8, 8, 1}, {1, 4, 8, 1}, {1, 4, 4, 1}, {1, 2, 4, 1}}};

}  // namespace

std::vector<AmpereChoice> ampere_choices(const Lowering& lowering) {
  std::vector<AmpereChoice> choices;
  for (AmpereGemm& form : AmpereGemm(lowering).forms()) {
    const auto gemm = std::make_shared<const AmpereGemm>(std::move(form));
    for (const Tile& tile : kTiles) {
      if (gemm->stages(tile) == 0 || !gemm->has_parts_for(tile.columns())) continue;
      choices.push_back({gemm, tile});
      for (AmpereGemm& split : gemm->splits_of(tile))
        choices.push_back({std::make_shared<const AmpereGemm>(std::move(split)), tile});
    }
  }
  return choices;
}

std::vector<Tactic> ampere_gemm_tactics(const Lowering& lowering) {
  std::vector<Tactic> tactics;
  for (const AmpereChoice& way : ampere_choices(lowering)) {
    tactics.push_back({way.gemm->name(way.tile), [way] { return way.gemm->kernel(way.tile); },
                       [way](const ir::Bindings& symbols) { return way.gemm->cycles(way.tile, symbols); },
                       [way, &hints = lowering.graph().hints] {
                         const AmpereWork work = way.gemm->work(way.tile, hints);
                         return with_features(work, kListFeatures);
                       }});
  }
  return tactics;
}

std::vector<ir::Type> split_k_workspace(const Compilation& compilation, const ir::Graph& graph,
                                        const ir::Node& anchor) {
  // No tile has fewer than 1024 sums, and each that is split takes a ticket.
  const std::int64_t most_sums = 2 * 1024 * compilation.tickets_of_node();
  const GemmView view(graph, anchor);
  const std::int64_t sums =
      graph.likely(view.batches() * ir::round_up(view.rows(), 32) * ir::round_up(view.weight_columns(), 64));
  const std::int64_t depth = graph.likely(ir::product(passes::summed_extents(graph, anchor)));
  const std::int64_t splits = std::min<std::int64_t>(
      depth * static_cast<std::int64_t>(size_of(graph.dtype(anchor.inputs[0]))) / AmpereGemm::kLeastBytesOfSplit, 12);
  if (compilation.target.has(kWgmma) || splits < 2 || sums == 0 || 2 * sums > most_sums ||
      (anchor.as<ir::MatMul>() != nullptr && expects_few_rows(compilation, graph, anchor)))
    return {};
  return {{DType::F32, {std::min(2 * splits * sums, most_sums)}}};
}

std::optional<Shortcut> hooked_gemm_shortcut(const Lowering& lowering, const ir::Node* left_map) {
  // A product that computes its factor much more often, or has a longer row, is no longer bound by memory.
  constexpr double kMostRepeats = 1.5;
  constexpr std::int64_t kMostColumns = 128;
  const Target& target = lowering.compilation.target;
  // A hook's loads are not pipelined. That costs a deeper product more than a trip through the L2 cache.
  const std::int64_t shallow = target.has(kWgmma) ? 64 : 256;
  const GemmView view(lowering.graph(), lowering.node);
  const ir::Shape& left = lowering.graph().shape(lowering.input(0));
  const std::size_t depth_axis = lowering.node.as<ir::Conv>() != nullptr ? 1 : left.size() - 1;
  const bool fills_gpu = lowering.likely(view.batches() * view.rows()) >= std::int64_t{64} * target.multiprocessors;
  const bool leaves_cache = 4 * passes::likely_count(lowering.graph(), left) >= target.l2_bytes;
  const auto* matmul = lowering.node.as<ir::MatMul>();
  if (left_map == nullptr || (matmul != nullptr && matmul->reads_moments) ||
      needs_exact_sums(lowering.graph(), lowering.node) || !fills_gpu ||
      (!leaves_cache && lowering.likely(left[depth_axis]) > shallow) ||
      lowering.likely(view.weight_columns()) > kMostColumns ||
      !suits_chunk_hook(lowering, *left_map, static_cast<int>(depth_axis))) {
    return std::nullopt;
  }
  std::optional<std::pair<AmpereGemm, Tile>> best;
  double least = HUGE_VAL;
  for (const AmpereGemm& form : AmpereGemm(lowering, *left_map).forms()) {
    for (const Tile& tile : kTiles) {
      if (form.stages(tile) == 0 || !form.has_parts_for(tile.columns()) || form.repeats(tile) > kMostRepeats) continue;
      const double cycles = form.cycles(tile, lowering.graph().hints);
      if (cycles >= least) continue;
      least = cycles;
      best.emplace(form, tile);
    }
  }
  return best ? std::optional(Shortcut{best->first.kernel(best->second), 1, {{0, 1}}}) : std::nullopt;
}

Kernel ampere_packed_kernel(const Lowering& lowering, const PackedFactor& packed, std::int64_t rows) {
  const AmpereGemm gemm(lowering, packed);
  return gemm.kernel(std::ranges::min(kPackedTiles, {}, [&](const Tile& tile) {
    AmpereWork work = gemm.work(tile, lowering.graph().hints);
    work.rows = rows;
    return work.stages == 0 ? HUGE_VAL : predicted_cycles(work, lowering.compilation.target);
  }));
}

}  // namespace smelt::backends::cuda

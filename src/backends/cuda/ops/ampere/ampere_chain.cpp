#include "backends/cuda/ops/ampere/ampere_chain.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/ops/ampere/ampere_gemm.hpp"

namespace smelt::backends::cuda {
namespace {

// The links share their warps and their rows, and each chooses its own width.
constexpr std::array<AmpereTile, 9> kBlocks{
    {{4, 2, 4}, {4, 2, 2}, {4, 1, 4}, {4, 1, 2}, {2, 2, 4}, {2, 2, 2}, {4, 1, 1}, {2, 2, 1}, {1, 4, 1}}};
constexpr std::int64_t kMostColumnsOnChip = 512;

struct Choice {
  AmpereGemm gemm;
  AmpereTile tile;
};
using Choices = std::vector<Choice>;

std::int64_t columns_of(const ChainLink& link) {
  return GemmView(link.lowering.graph(), link.lowering.node).columns().constant();
}

// Results take turns in two places. A row fills whole steps of any width.
std::array<int, 2> room_for_results(std::span<const ChainLink> links, int rows) {
  std::array<int, 2> room{};
  for (std::size_t i = 0; i + 1 < links.size(); ++i)
    room[i % 2] = std::max(room[i % 2], rows * static_cast<int>((columns_of(links[i]) + 31) / 32 * 64));
  return room;
}

std::vector<AmpereWork> works_of(const Choices& choices, const ir::Bindings& symbols) {
  std::vector<AmpereWork> works;
  for (const auto& [gemm, tile] : choices) works.push_back(gemm.work(tile, symbols));
  return works;
}

// Empty if a link has no tile that fits.
Choices choose(std::span<const ChainLink> links, AmpereTile tile) {
  const Compilation& compilation = links.front().lowering.compilation;
  const std::array<int, 2> room = room_for_results(links, tile.rows());
  Choices choices;
  for (const ChainLink& link : links) {
    std::optional<Choice> best;
    double least = HUGE_VAL;
    for (AmpereGemm& form : AmpereGemm(link.lowering).forms()) {
      form.link = {!choices.empty(), link.stores_result, room[0] + room[1]};
      // The link before it writes whole runs of 32 columns, and no more.
      if (!choices.empty() && form.row_bytes() == 128 && (columns_of(links[choices.size() - 1]) + 31) / 32 % 2 != 0)
        continue;
      for (tile.runs_across = 1; tile.runs_across <= std::min(8 / tile.blocks_down, 4); ++tile.runs_across) {
        if (form.stages(tile) == 0) continue;
        const AmpereWork work = form.work(tile, compilation.hints.front());
        const double cycles = predicted_chain_cycles({&work, 1}, compilation.target);
        if (cycles >= least) continue;
        least = cycles;
        best.emplace(form, tile);
      }
    }
    if (!best) return {};
    choices.push_back(*std::move(best));
  }
  return choices;
}

Kernel kernel_of(std::span<const ChainLink> links, Choices choices) {
  const Lowering& last = links.back().lowering;
  const AmpereTile block = choices.front().tile;
  const std::array<int, 2> room = room_for_results(links, block.rows());
  int stages_end = 0;
  int resident = INT32_MAX;
  for (const AmpereWork& work : works_of(choices, last.graph().hints)) {
    stages_end = std::max(stages_end, work.stages * work.stage_bytes);
    resident = std::min(resident, work.resident);
  }
  KernelWriter writer(links.front().lowering, std::string(ir::name_of(last.node.primitive)));
  std::string body;
  std::vector<std::string> details;
  for (std::size_t i = 0; i < links.size(); ++i) {
    auto& [gemm, tile] = choices[i];
    gemm.link.left_at = stages_end + (i % 2 == 0 ? room[0] : 0);
    gemm.link.result_at = stages_end + (i % 2 == 0 ? 0 : room[0]);
    gemm.link.next_row_bytes = i + 1 < links.size() ? choices[i + 1].gemm.row_bytes() : 0;
    if (i > 0) writer.go_on_to(links[i].lowering);
    gemm.define(writer, tile, fmt::format("Link{}", i));
    body += fmt::format("ampere_link<Link{}<I>, I>(a);\n", i);
    details.push_back(gemm.detail(tile));
  }
  return writer.finish("ampere_gemm.cuh", body,
                       {ir::ceil_div(GemmView(last.graph(), last.node).rows(), block.rows()), 32 * block.warps(),
                        stages_end + room[0] + room[1], resident},
                       fmt::format("{}", fmt::join(details, ", chained into ")));
}

}  // namespace

std::optional<ChainPlan> plan_ampere_chain(std::span<const ChainLink> links) {
  const Compilation& compilation = links.front().lowering.compilation;
  if (!compilation.target.has(kAsyncCopy) || !are_chained_products(links)) return std::nullopt;
  for (const ChainLink& link : links) {
    const AmpereGemm gemm(link.lowering);
    if (!gemm.can_be_link() || (&link != &links.front() && !gemm.can_read_from_chip())) return std::nullopt;
    const bool hands_on = columns_of(link) % 8 == 0 && columns_of(link) <= kMostColumnsOnChip;
    if (&link != &links.back() && !hands_on) return std::nullopt;
  }
  const auto cycles = [&compilation](const Choices& choices, const ir::Bindings& symbols) {
    return choices.empty()
               ? HUGE_VAL
               : calibrated_ampere_cycles(predicted_chain_cycles(works_of(choices, symbols), compilation.target));
  };
  std::vector<Choices> ways;
  for (const AmpereTile& block : kBlocks) ways.push_back(choose(links, block));
  const Choices& best =
      *std::ranges::min_element(ways, {}, [&](const Choices& way) { return cycles(way, compilation.hints.front()); });
  if (best.empty()) return std::nullopt;
  return ChainPlan{std::bind_front(cycles, best),
                   [own = std::vector(links.begin(), links.end()), best] { return kernel_of(own, best); }};
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/chains.hpp"

#include <algorithm>

#include "backends/cuda/ops/ampere/ampere_chain.hpp"
#include "backends/cuda/ops/gemm/hopper_chain.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/ops/patch/patch_chain.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kMostLinks = 4;
constexpr int kFactorsOfAttention = 3;
// The models are less sure of a chain, and no tuning will mend its choice.
constexpr double kMostShareOfTime = 0.95;

std::vector<bool> find_stored(const schedule::Schedule& schedule) {
  std::vector<int> touches(schedule.buffers.size());
  for (const ir::Node& node : schedule.graph.nodes) {
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ir::ValueId value : *values) ++touches[schedule.layout(value).buffer];
    }
  }
  const std::vector<ir::Node>& nodes = schedule.graph.nodes;
  std::vector<bool> is_stored(nodes.size(), true);
  for (std::size_t position = 0; position + 1 < nodes.size(); ++position) {
    const ir::ValueId result = nodes[position].outputs.front();
    const int handed_on = nodes[position + 1].as<ir::Attention>() != nullptr ? kFactorsOfAttention : 1;
    is_stored[position] = schedule.buffer_of(result).kind != schedule::Buffer::Kind::Arena ||
                          touches[schedule.layout(result).buffer] > 1 + handed_on;
  }
  return is_stored;
}

// Other blocks may not have made any other part of the links' results that it asks for.
bool can_follow(const schedule::Schedule& schedule, std::span<const ChainLink> links, const ir::Node& next) {
  const auto is_made_here = [&](ir::ValueId input) {
    return std::ranges::any_of(links, [&](const ChainLink& link) {
      return schedule.layout(input).buffer == schedule.layout(link.lowering.result()).buffer;
    });
  };
  if (next.as<ir::Attention>() != nullptr)
    return std::ranges::count_if(next.inputs, is_made_here) == kFactorsOfAttention;
  return std::ranges::count(next.inputs, links.back().lowering.result()) == 1 &&
         std::ranges::count_if(next.inputs, is_made_here) == 1;
}

// What chains save beside their links' own kernels.
class Savings {
 public:
  /// At the likeliest shape, or 0 unless it pays at every likely one to which it applies.
  double of(std::span<const ChainLink> links, const ChainPlan& plan) {
    const std::vector<ir::Bindings>& hints = links.front().lowering.compilation.hints;
    double saved = 0;
    for (std::size_t hint = hints.size(); hint-- > 0;) {
      if (ir::evaluate(plan.applies, hints[hint]) == 0) continue;
      double apart = 0;
      for (const ChainLink& link : links) {
        const auto [known, is_new] = alone_.try_emplace({&link.lowering.node, hint});
        if (is_new) known->second = cycles_alone(link.lowering, hints[hint]);
        apart += known->second;
      }
      const double chained = cycles_chained(links, plan, hints[hint]);
      if (chained > kMostShareOfTime * apart) return 0;
      saved = apart - chained;
    }
    return saved;
  }

 private:
  std::map<std::pair<const ir::Node*, std::size_t>, double> alone_;
};

}  // namespace

Chains::Chains(Compilation& compilation, const schedule::Schedule& schedule, Shortcuts& shortcuts,
               double price_of_kernel)
    : is_stored_(find_stored(schedule)) {
  const std::vector<ir::Node>& nodes = schedule.graph.nodes;
  const auto count = static_cast<int>(nodes.size());
  // For each node, the most that chains save from it on, and the one that then starts at it.
  struct Best {
    double saved_cycles = 0;
    int last = 0;
    ChainPlan plan{};
  };
  std::vector<Best> best(nodes.size() + 1);
  Savings savings;
  for (int first = count - 1; first >= 0; --first) {
    best[first] = {best[first + 1].saved_cycles, first};
    std::vector<ChainLink> links;
    for (int last = first; last < std::min(first + kMostLinks, count); ++last) {
      if (!shortcuts.of(last).empty() || shortcuts.is_needed(last) != 1 ||
          (last > first && (shortcuts.is_hooked(last) || !can_follow(schedule, links, nodes[last]))))
        break;
      links.push_back({{compilation, schedule, nodes[last]}});
      if (last == first) continue;
      links[links.size() - 2].stores_result = is_stored_[last - 1];
      for (const auto plan_chain : {plan_hopper_chain, plan_ampere_chain, plan_patch_chain}) {
        const std::optional<ChainPlan> plan = plan_chain(links);
        const double saved = plan ? savings.of(links, *plan) : 0;
        if (saved > 0 && saved + best[last + 1].saved_cycles > best[first].saved_cycles)
          best[first] = {saved + best[last + 1].saved_cycles, last, *plan};
      }
    }
  }
  for (int first = 0; first < count; first = best[first].last + 1) {
    const auto& [saved_cycles, last, plan] = best[first];
    if (plan.kernel)
      chains_.push_back({first, last, plan.kernel(), plan.applies, saved_cycles - best[last + 1].saved_cycles});
  }
  if (price_of_kernel > 0) drop_unless_worth(price_of_kernel, compilation, schedule.graph);
}

void Chains::drop_unless_worth(double price, const Compilation& compilation, const ir::Graph& graph) {
  std::map<std::string, double> worth_of_source;
  for (const Chain& chain : chains_) {
    // The models expect the L2 cache to keep a small result, but a board's then gives up something else.
    double spared_bytes = 0;
    for (int link = chain.first; link < chain.last; ++link) {
      const ir::Type& result = graph.type(graph.nodes[link].outputs.front());
      const int trips = is_stored_[link] ? 1 : 2;
      spared_bytes += trips * passes::likely_count(graph, result.shape) * static_cast<double>(size_of(result.dtype));
    }
    worth_of_source[chain.kernel.source] +=
        chain.saved_cycles + spared_bytes / compilation.target.memory_bytes_per_cycle;
  }
  const auto is_product = [&](const ir::Node& node) { return runs_on_tensor_cores(compilation, graph, node); };
  std::erase_if(chains_, [&](const Chain& chain) {
    return worth_of_source.at(chain.kernel.source) < price &&
           std::all_of(graph.nodes.begin() + chain.first, graph.nodes.begin() + chain.last + 1, is_product);
  });
}

ir::Expr Chains::holds(int node) const {
  const auto found =
      std::ranges::find_if(chains_, [&](const Chain& chain) { return chain.first <= node && node <= chain.last; });
  return found != chains_.end() ? found->applies : 0;
}

const Kernel* Chains::kernel_at(int node) const {
  const auto found = std::ranges::find(chains_, node, &Chain::last);
  return found != chains_.end() ? &found->kernel : nullptr;
}

void Chains::note_in(schedule::Schedule& schedule) const {
  for (const Chain& chain : chains_) {
    ir::Node& last = schedule.graph.nodes[chain.last];
    last.origins = chain.kernel.info.nodes;
    // No link is split, so none needs its workspace.
    for (int position = chain.first; position <= chain.last; ++position) {
      for (const ir::ValueId workspace : std::span(schedule.graph.nodes[position].outputs).subspan(1))
        schedule.buffers[schedule.layout(workspace).buffer].element_count *= 1 - chain.applies;
    }
    for (int position = chain.first; position < chain.last; ++position) {
      const ir::Node& link = schedule.graph.nodes[position];
      last.inputs.insert(last.inputs.end(), link.inputs.begin(), link.inputs.end());
      if (is_stored_[position]) {
        last.outputs.push_back(link.outputs.front());
      } else {
        schedule.buffers[schedule.layout(link.outputs.front()).buffer].element_count *= 1 - chain.applies;
      }
    }
  }
}

}  // namespace smelt::backends::cuda

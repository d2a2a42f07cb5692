#include "backends/cuda/program.hpp"

#include <algorithm>
#include <set>

#include "backends/cuda/chain_link.hpp"
#include "backends/cuda/chains.hpp"
#include "backends/cuda/ops/ampere/ampere_sharing.hpp"
#include "backends/cuda/ops/control_flow/control_flow.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"
#include "backends/cuda/prepare.hpp"
#include "backends/cuda/shortcuts.hpp"
#include "ir/analysis.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::backends::cuda {
namespace {

// Another variant must be predicted to win by this much at some hint to be worth compiling.
constexpr double kWorthwhileGain = 1.15;

// The cycles that a kernel must save in each run, to be worth the time that slow cores take to compile it.
double price_of_kernel(std::span<const Lowering> products) {
  constexpr double kMostShareOfProducts = 0.01;
  constexpr double kMostCycles = 10000;  // 10 microseconds on an Orin
  double cycles = 0;
  for (const Lowering& product : products) cycles += cycles_alone(product, product.compilation.hints.front());
  return std::min(kMostShareOfProducts * cycles, kMostCycles);
}

}  // namespace

CudaProgram::CudaProgram(Compilation& compilation, ir::Graph segment, const std::map<int, std::string>& tuned,
                         const RegionCompiler& compile_region)
    : compilation_(compilation) {
  std::set<int> used;
  for (const ir::Node& node : segment.nodes) used.merge(ir::symbols_of(segment, node));
  symbols_.assign(used.begin(), used.end());
  schedule_ = prepare(compilation, std::move(segment));
  Shortcuts shortcuts(compilation, schedule_);
  const double price = price_of_kernel(products_that_may_share([&](int node) { return shortcuts.is_needed(node); }));
  const Chains chains(compilation, schedule_, shortcuts, price);
  const auto runs_alone = [&](int node) { return shortcuts.is_needed(node) - chains.holds(node); };
  const std::map<const ir::Node*, Kernel> shared = shared_product_kernels(products_that_may_share(runs_alone), price);
  for (int node = 0; node < std::ssize(schedule_.graph.nodes); ++node) {
    const std::size_t first = steps_.size();
    const ir::Expr is_needed = runs_alone(node);
    if (!lowering(node).node.regions().empty()) {
      lower_regions(node, compile_region);
    } else if (is_needed != 0) {
      const auto found = shared.find(&lowering(node).node);
      lower(node, tuned.contains(node) ? tuned.at(node) : "", found != shared.end() ? &found->second : nullptr);
    }
    for (Step& step : std::span(steps_).subspan(first)) step.runs = is_needed;
    if (const Kernel* chain = chains.kernel_at(node))
      steps_.push_back({.node = node, .alternatives = {*chain}, .runs = chains.holds(node), .is_shortcut = true});
    for (Shortcut& shortcut : shortcuts.of(node)) {
      steps_.push_back(
          {.node = node, .alternatives = {std::move(shortcut.kernel)}, .runs = shortcut.applies, .is_shortcut = true});
    }
  }
  shortcuts.note_hooks_in(schedule_);
  chains.note_in(schedule_);
  choose_directions();
  check_accesses();
}

Lowering CudaProgram::lowering(int node) const {
  return {compilation_, schedule_, schedule_.graph.nodes[static_cast<std::size_t>(node)]};
}

std::vector<Lowering> CudaProgram::products_that_may_share(const std::function<ir::Expr(int)>& runs) const {
  std::vector<Lowering> products;
  for (int node = 0; compilation_.spares_kernels && node < std::ssize(schedule_.graph.nodes); ++node) {
    const Lowering work = lowering(node);
    const bool is_product = generator_for(compilation_, work.graph(), work.node).accepts == runs_on_tensor_cores;
    if (is_product && runs(node) != 0 && ir::product(work.graph().shape(work.result())) != 0) products.push_back(work);
  }
  return products;
}

std::vector<Tactic> CudaProgram::tactics(int node, const ir::Bindings& symbols) const {
  const Lowering work = lowering(node);
  const auto tactics_of = generator_for(compilation_, work.graph(), work.node).tactics;
  return tactics_of != nullptr ? tactics_of(work, symbols) : std::vector<Tactic>{};
}

void CudaProgram::adopt(Step& step, const Tactic& tactic, bool is_tuned) const {
  step.tuned = is_tuned ? tactic.name : "";
  step.alternatives = {tactic.kernel()};
  if (!tactic.cycles || symbols_.empty()) return;
  step.alternatives.front().cost = [cycles = tactic.cycles, &first = compilation_.hints.front(), &used = symbols_,
                                    is_tuned](const ir::Bindings& symbols) {
    const auto is_likeliest = [&](int id) {
      return symbols[static_cast<std::size_t>(id)] == first[static_cast<std::size_t>(id)];
    };
    return is_tuned && std::ranges::all_of(used, is_likeliest) ? 0 : cycles(symbols);
  };
  for (const ir::Bindings& hint : std::span(compilation_.hints).subspan(1)) {
    const Tactic best = tactics(step.node, hint).front();
    if (step.choose(hint).cost(hint) < kWorthwhileGain * best.cycles(hint)) continue;
    step.alternatives.emplace_back(best.kernel()).cost = best.cycles;
  }
}

void CudaProgram::lower(int node, const std::string& tuned, const Kernel* shared) {
  const Lowering work = lowering(node);
  if (ir::product(work.graph().shape(work.result())) == 0) return;
  if (const auto launches = generator_for(compilation_, work.graph(), work.node).launches) {
    for (Kernel& kernel : launches(work)) steps_.push_back({node, {std::move(kernel)}});
    return;
  }
  if (shared != nullptr && tuned.empty()) {
    steps_.push_back({node, {*shared}});
    return;
  }
  const std::vector<Tactic> choices = tactics(node, compilation_.hints.front());
  const auto named = std::ranges::find(choices, tuned, &Tactic::name);
  adopt(steps_.emplace_back(Step{node, {}}), named != choices.end() ? *named : choices.front(), named != choices.end());
}

void CudaProgram::check_accesses() {
  std::vector<std::vector<schedule::Access>> stated;
  stated.reserve(schedule_.graph.nodes.size());
  for (const ir::Node& node : schedule_.graph.nodes) stated.push_back(schedule::accesses_of(schedule_, node));
  for (const Step& step : steps_) {
    for (const Kernel& kernel : step.alternatives) {
      std::ranges::copy(kernel.further_accesses, std::back_inserter(stated[static_cast<std::size_t>(step.node)]));
    }
  }
  clashes_ = schedule::find_clashes(schedule_, stated);
}

void CudaProgram::lower_regions(int node, const RegionCompiler& compile_region) {
  LoweredControl control = lower_control_flow(lowering(node));
  Step step{.node = node,
            .alternatives = {std::move(control.start)},
            .advance = std::move(control.advance),
            .decision = control.decision};
  for (LoweredRegion& region : control.regions) {
    step.regions.push_back(
        {compile_region(std::move(region.segment)), std::move(region.inputs), std::move(region.outputs)});
  }
  steps_.push_back(std::move(step));
}

std::vector<Program::Region> CudaProgram::regions() const {
  std::vector<Program::Region> regions;
  for (const Step& step : steps_) {
    for (const cuda::Region& region : step.regions) {
      const char* role = step.advance ? "body" : &region == step.regions.data() ? "then" : "else";
      regions.push_back({static_cast<std::size_t>(step.node), role, region.program});
    }
  }
  return regions;
}

// Each step walks against the last one that touched its largest input, whose end is still in the L2 cache.
void CudaProgram::choose_directions() {
  std::vector<bool> ended_at_start(schedule_.buffers.size(), true);
  const auto buffer_of = [&](ir::ValueId value) { return static_cast<std::size_t>(schedule_.layout(value).buffer); };
  const auto size = [&](ir::ValueId value) {
    const bool is_stored = schedule_.graph.likely(schedule_.buffer_of(value).element_count) > 0;
    return schedule_.graph.constant(value) || !is_stored
               ? 0
               : schedule_.graph.likely(ir::product(schedule_.graph.shape(value)));
  };
  for (Step& step : steps_) {
    if (!step.runs_at(compilation_.hints.front())) continue;
    const ir::Node& node = lowering(step.node).node;
    if (!node.inputs.empty()) step.backwards = !ended_at_start[buffer_of(std::ranges::max(node.inputs, {}, size))];
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ir::ValueId value : *values) ended_at_start[buffer_of(value)] = step.backwards;
    }
  }
}

std::vector<KernelInfo> CudaProgram::kernels() const {
  std::vector<KernelInfo> infos;
  infos.reserve(steps_.size());
  const ir::Bindings& likeliest = compilation_.hints.front();
  for (const Step& step : steps_) {
    if (step.runs_at(likeliest)) infos.push_back(step.choose(likeliest).info);
  }
  return infos;
}

std::size_t CudaProgram::arena_bytes(const ir::Bindings& symbols) const {
  // Regions run one at a time, behind the program's own buffers.
  std::size_t largest = 0;
  for (const Program::Region& region : regions()) largest = std::max(largest, region.program->arena_bytes(symbols));
  return schedule::plan_memory(schedule_, symbols).arena_bytes + largest;
}

}  // namespace smelt::backends::cuda

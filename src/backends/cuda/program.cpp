#include "backends/cuda/program.hpp"

#include <algorithm>
#include <set>

#include "backends/cuda/codegen/hopper_gemm.hpp"
#include "backends/cuda/prepare.hpp"
#include "ir/analysis.hpp"
#include "passes/memory_plan.hpp"

namespace smelt::backends::cuda {
namespace {

// Another variant must be predicted to win by this much at some hint to be worth compiling.
constexpr double kWorthwhileGain = 1.15;

std::vector<Kernel> gemm_variants(const Lowering& lowering) {
  const HopperGemm gemm(lowering);
  const Target& target = lowering.compilation.target;
  std::vector<GemmTactic> tactics;
  std::vector<Kernel> kernels;
  for (const ir::Bindings& hint : lowering.compilation.hints) {
    const GemmWork work = gemm.work(hint);
    const GemmTactic best = ranked_tactics(work, target).front();
    const double enough = kWorthwhileGain * predicted_cycles(best, work, target);
    if (std::ranges::any_of(tactics, [&](const GemmTactic& t) { return predicted_cycles(t, work, target) < enough; })) {
      continue;
    }
    tactics.push_back(best);
    kernels.push_back(gemm.kernel(best));
  }
  return kernels;
}

}  // namespace

CudaProgram::CudaProgram(Compilation& compilation, ir::Graph segment) : compilation_(compilation) {
  std::set<int> used;
  for (const ir::Node& node : segment.nodes) used.merge(ir::symbols_of(segment, node));
  symbols_.assign(used.begin(), used.end());
  schedule_ = prepare(compilation, std::move(segment));
  int position = 0;
  for (const ir::Node& node : schedule_.graph.nodes) lower({compilation, schedule_, node}, position++);
}

void CudaProgram::lower(const Lowering& lowering, int position) {
  const ir::Node& node = lowering.node;
  const auto add = [&](Kernel kernel) { steps_.push_back({position, {std::move(kernel)}}); };
  if (ir::product(lowering.graph().shape(lowering.result())) == 0) return;
  if (node.as<ir::Map>() != nullptr) {
    add(map_kernel(lowering));
  } else if (node.as<ir::Attention>() != nullptr) {
    add(attention_kernel(lowering));
  } else if (node.anchor() == nullptr) {
    std::ranges::for_each(irregular_kernels(lowering), add);
  } else if (uses_tensor_cores(lowering.compilation, lowering.graph(), node)) {
    steps_.push_back({position, gemm_variants(lowering)});
  } else {
    add(plain_gemm_kernel(lowering));
  }
}

std::vector<KernelInfo> CudaProgram::kernels() const {
  std::vector<KernelInfo> infos;
  infos.reserve(steps_.size());
  for (const Step& step : steps_) infos.push_back(step.choose(compilation_.hints.front()).info);
  return infos;
}

std::size_t CudaProgram::arena_bytes(const ir::Bindings& symbols) const {
  return passes::plan_memory(schedule_, symbols).arena_bytes;
}

}  // namespace smelt::backends::cuda

#include "tools/profile/estimate.hpp"

#include <algorithm>

#include "tools/profile/roofline.hpp"

namespace smelt::tools {
namespace {

double activation_bytes_of(const Work& work) {
  double activations = 0;
  double weights = 0;
  for (const auto* operands : {&work.inputs, &work.outputs}) {
    for (const Operand& operand : *operands) {
      (operand.is_weight ? weights : activations) +=
          static_cast<double>(element_count(operand.shape)) * static_cast<double>(size_of(operand.dtype));
    }
  }
  // A product reads all its weights, but may keep a factor on chip. A slice reads only a part of its input.
  return work.is_product ? std::max(work.bytes - weights, 0.0) : std::min(activations, work.bytes);
}

}  // namespace

Estimate estimate(const Engine& engine, const api::GpuFigures& gpu) {
  const Profile outline = engine.outline();
  Estimate result{.gpu = gpu, .has_regions = !outline.regions.empty()};
  for (const KernelProfile& entry : outline.kernels) {
    const Work& work = entry.work;
    const bool uses_tensor_cores = work.is_product && gpu.flops_per_second.contains(work.precision);
    const Roofline roofline{gpu.flops_per_second.at(uses_tensor_cores ? work.precision : "fp32"), gpu.bytes_per_second};
    const Estimate::Cost cost{work.flops, work.bytes, activation_bytes_of(work), roofline.least_milliseconds(work)};
    result.kernels.push_back({cost, entry.kernel, roofline.is_memory_bound(work)});
    result.total.flops += cost.flops;
    result.total.bytes += cost.bytes;
    result.total.activation_bytes += cost.activation_bytes;
    result.total.milliseconds += cost.milliseconds;
  }
  return result;
}

}  // namespace smelt::tools

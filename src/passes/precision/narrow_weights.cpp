#include "passes/precision/narrow_weights.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include "base/mapped_pages.hpp"
#include "base/stop.hpp"
#include "passes/precision/narrow_storage.hpp"

namespace smelt::passes {
namespace {

using ir::ValueId;

// Fewer elements are not worth a node, and products with fewer channels may not run on tensor cores.
constexpr std::int64_t kLeastElements = 1024;
constexpr std::int64_t kLeastChannels = 8;
// The bits of two floats: FP16's least normal number, and the largest weight that a product takes in FP16.
constexpr std::int32_t kLeastNormal = std::bit_cast<std::int32_t>(0x1p-14F);
constexpr std::int32_t kLargest = std::bit_cast<std::int32_t>(65504.0F / 4);
constexpr std::int32_t kRebias = (127 - 15) << 23;

// Compilers do not vectorise these conversions by themselves.
constexpr std::size_t kLanes = 4;
using Words = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

template <class Vector, class From, class To, class Convert>
void convert_all(std::span<const From> from, To* to, const Convert& convert) {
  const auto convert_some = [&](std::size_t first, auto count) {
    Vector lanes{};
    std::memcpy(&lanes, &from[first], count * sizeof(From));
    const auto result = convert(lanes);
    std::memcpy(to + first, &result, count * sizeof(To));
  };
  const std::size_t whole = from.size() / kLanes * kLanes;
  for (std::size_t i = 0; i < whole; i += kLanes) convert_some(i, std::integral_constant<std::size_t, kLanes>{});
  if (whole < from.size()) convert_some(whole, from.size() - whole);
}

// To nearest even. They must be within FP16's range.
Tensor to_halves(const Tensor& weights) {
  const Tensor result(DType::F16, weights.shape());
  convert_all<Words>(weights.elements<const float>(), result.elements<std::uint16_t>().data(), [](Words bits) {
    const Words size = bits & INT32_MAX;
    const Words normal = (size - kRebias + 0xFFF + (size >> 13 & 1)) >> 13;
    // The last bit of a half is worth as much as that of this sum.
    const Words subnormal =
        std::bit_cast<Words>(std::bit_cast<Floats>(size) + 0.5F) - std::bit_cast<std::int32_t>(0.5F);
    return __builtin_convertvector((size < kLeastNormal ? subnormal : normal) | (bits >> 16 & 0x8000), Halves);
  });
  return result;
}

// Whether the bits of each input's and each output's largest weight pass `fits`.
template <class Test>
bool channels_fit(const Tensor& weights, const Test& fits) {
  const auto rows = static_cast<std::size_t>(weights.shape()[0]);
  const auto columns = static_cast<std::size_t>(weights.shape()[1]);
  const std::span<const float> elements = weights.elements<const float>();
  const std::size_t width = elements.size() / rows;

  std::vector<std::int32_t> peaks(width);
  for (std::size_t row = 0; row < rows; ++row) {
    std::int32_t row_peak = 0;
    for (std::size_t i = 0; i < width; ++i) {
      const std::int32_t size = std::bit_cast<std::int32_t>(elements[row * width + i]) & INT32_MAX;
      peaks[i] = std::max(peaks[i], size);
      row_peak = std::max(row_peak, size);
    }
    if (!fits(row_peak)) return false;
  }
  const std::size_t taps = width / columns;
  for (std::size_t first = 0; first < width; first += taps) {
    if (!fits(std::ranges::max(std::span(peaks).subspan(first, taps)))) return false;
  }
  return true;
}

// A feature of a scale of its own then keeps its precision, also in a product that has been widened for it.
bool fits_halves(const Tensor& weights) {
  return channels_fit(weights,
                      [](std::int32_t peak) { return peak == 0 || (peak >= kLeastNormal && peak <= kLargest); });
}

bool rounds_weights(const ir::Graph& graph, const ir::Node& node) {
  const Tensor* weights = node.anchor() != nullptr ? graph.constant(node.inputs[1]) : nullptr;
  if (weights == nullptr || weights->dtype() != DType::F32 || weights->element_count() < kLeastElements) return false;
  const Dims& shape = weights->shape();
  if (const auto* conv = node.as<ir::Conv>()) {
    return std::min(shape[0] / conv->groups, shape[1]) >= kLeastChannels;
  }
  return shape.size() == 2 && std::min(shape[0], shape[1]) >= kLeastChannels;
}

class WeightNarrower {
 public:
  explicit WeightNarrower(const std::function<bool(const ir::Node&)>& is_exact) : is_exact_(is_exact) {}

  void survey(const ir::Graph& graph) {
    // Its author has then chosen what stays in F32.
    const bool keeps_all = has_own_half_products(graph);
    const auto note = [&](ValueId value, bool is_rounded) {
      const Tensor* tensor = graph.constant(value);
      if (tensor == nullptr) return;
      Weight& weight = weights_.try_emplace(tensor->data(), Weight{*tensor}).first->second;
      weight.is_rounded &= is_rounded && tensor->shape() == weight.tensor.shape();
    };
    for (const ir::Node& node : graph.nodes) {
      const bool rounds = !keeps_all && rounds_weights(graph, node) && !is_exact_(node);
      for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) note(node.inputs[slot], rounds && slot == 1);
      for (const ir::Graph* region : node.regions()) survey(*region);
    }
    for (const ValueId output : graph.outputs) note(output, false);
  }

  void rewrite(ir::Graph& graph) {
    std::vector<bool> is_narrow;
    for (ir::ValueInfo& value : graph.values) is_narrow.push_back(narrow(value));
    ir::Builder builder(graph);
    for (ir::Node& node : std::exchange(graph.nodes, {})) {
      for (ir::Graph* region : node.regions()) rewrite(*region);
      // Each product has a cast of its own, which so goes into its segment.
      if (node.anchor() != nullptr && is_narrow[static_cast<std::size_t>(node.inputs[1])]) {
        const ValueId halves = node.inputs[1];
        node.inputs[1] = builder.map(DType::F32, builder.shape(halves),
                                     [&](ir::BodyBuilder& b, const ir::Index& at) { return b.load(halves, at); });
      }
      graph.nodes.push_back(std::move(node));
    }
  }

 private:
  struct Weight {
    Tensor tensor;
    bool is_rounded = true;
  };

  bool narrow(ir::ValueInfo& value) {
    const auto found = value.constant ? weights_.find(value.constant->data()) : weights_.end();
    if (found == weights_.end() || !found->second.is_rounded) return false;
    auto& [tensor, is_rounded] = found->second;
    if (value.constant->dtype() != DType::F32 || value.constant->shape() != tensor.shape()) return false;
    if (tensor.dtype() == DType::F32) {
      check_stop();
      is_rounded = fits_halves(tensor);
      if (!is_rounded) return false;
      const Tensor wide = std::exchange(tensor, to_halves(tensor));
      drop_mapped_pages({static_cast<const std::byte*>(wide.data()), wide.byte_count()});
    }
    value.constant = tensor;
    value.type.dtype = DType::F16;
    return true;
  }

  const std::function<bool(const ir::Node&)>& is_exact_;
  std::map<const void*, Weight> weights_;  // by where the F32 tensor was
};

/// Returns the casts' results.
std::vector<ValueId> absorb(ir::Graph& graph) {
  std::vector<ValueId> results;
  std::erase_if(graph.nodes, [&](const ir::Node& node) {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || !node.origins.empty() || map->body.instructions.size() != 1 || node.inputs.size() != 1)
      return false;
    const Tensor* halves = graph.constant(node.inputs[0]);
    ir::ValueInfo& result = graph.values[static_cast<std::size_t>(node.outputs[0])];
    if (halves == nullptr || halves->dtype() != DType::F16 || result.type.dtype != DType::F32 ||
        graph.shape(node.inputs[0]) != result.type.shape || map->body[0].index != ir::coords_of(result.type.shape)) {
      return false;
    }
    result.constant = *halves;
    results.push_back(node.outputs[0]);
    return true;
  });
  return results;
}

}  // namespace

void narrow_weights(std::span<ir::Graph* const> graphs, const std::function<bool(const ir::Node&)>& is_exact) {
  WeightNarrower narrower(is_exact);
  for (const ir::Graph* graph : graphs) narrower.survey(*graph);
  for (ir::Graph* graph : graphs) narrower.rewrite(*graph);
}

bool has_faint_channel(const Tensor& weights) {
  return weights.shape().size() > 1 && weights.element_count() > 0 &&
         !channels_fit(weights, [](std::int32_t peak) { return peak == 0 || peak >= kLeastNormal; });
}

void absorb_weight_casts(ir::Graph& graph) { absorb(graph); }

void widen_weights(ir::Graph& graph) {
  for (const ValueId value : absorb(graph)) {
    graph.values[static_cast<std::size_t>(value)].constant = widened_constant(graph, value);
  }
}

Tensor widened_constant(const ir::Graph& graph, ValueId value) {
  const Tensor& stored = *graph.constant(value);
  if (stored.dtype() != DType::F16 || graph.dtype(value) != DType::F32) return stored;
  const Tensor wide(DType::F32, stored.shape());
  halves_to_floats(stored.elements<const std::uint16_t>(), wide.elements<float>().data());
  return wide;
}

ValueId constant_like(ir::Builder& builder, ValueId original, Tensor tensor) {
  const DType type = builder.dtype(original);
  const ValueId value = builder.constant(std::move(tensor));
  builder.graph().values[static_cast<std::size_t>(value)].type.dtype = type;
  return value;
}

void halves_to_floats(std::span<const std::uint16_t> from, float* to) {
  convert_all<Halves>(from, to, [](Halves halves) {
    const auto bits = __builtin_convertvector(halves, Words);
    const Words size = bits & 0x7FFF;
    const Words normal = (size << 13) + (size >= 0x7C00 ? Words{} + 2 * kRebias : Words{} + kRebias);
    const auto subnormal = std::bit_cast<Words>(__builtin_convertvector(size, Floats) * 0x1p-24F);
    return (size < 0x400 ? subnormal : normal) | (bits != size ? Words{} + INT32_MIN : Words{});
  });
}

}  // namespace smelt::passes

#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "ir/builder.hpp"

// An engine whose products round their weights to FP16 stores them so. In the model's graph each is an F16 constant,
// cast to F32 by a Map with no origin. A back end absorbs those casts before its passes, which then meet F32 constants
// whose tensors hold F16: whatever reads the numbers of a product's weights must go by the tensor's own type.
namespace smelt::passes {

/// Stores in F16 the F32 weights that only plain products read and that lose nothing but mantissa by it. The graphs may
/// share weights, and still do afterwards. `is_exact` says whether a product's factors must not be rounded.
void narrow_weights(std::span<ir::Graph* const> graphs, const std::function<bool(const ir::Node&)>& is_exact);

/// Whether an input or output channel's F32 weights are all below FP16's least normal number, and not all 0.
bool has_faint_channel(const Tensor& weights);

/// Makes each of those casts' results a constant, which still holds the F16 tensor. It leaves regions alone.
void absorb_weight_casts(ir::Graph& graph);
/// The same, but the constants hold F32 tensors.
void widen_weights(ir::Graph& graph);

/// A constant's tensor, in F32 if it is a narrow weight.
Tensor widened_constant(const ir::Graph& graph, ir::ValueId value);
/// A constant of the same type as `original`, for a tensor that was made of that one's elements.
ir::ValueId constant_like(ir::Builder& builder, ir::ValueId original, Tensor tensor);

void halves_to_floats(std::span<const std::uint16_t> from, float* to);

}  // namespace smelt::passes

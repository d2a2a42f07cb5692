#pragma once

#include <vector>

#include "backends/cuda/codegen/lowering.hpp"
#include "ir/blend.hpp"
#include "ir/builder.hpp"

// What the passes share that move work into the tensor cores' products.
namespace smelt::backends::cuda {

/// Whether the node multiplies 16-bit floats by a constant matrix on the tensor cores.
bool is_projection(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node);
/// Whether it also does so in tiles at every shape.
bool is_tiled_product(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node);

/// The product's result at `at`, made of its own sum or of its partner's.
ir::Scalar splice_epilogue(ir::BodyBuilder& builder, const ir::Node& product, const ir::Index& at, bool as_partner);
/// A product that has a bias and reads moments as `like` does. The epilogue's operands start with its own.
ir::ValueId add_paired(ir::Builder& builder, const ir::Node& like, ir::MatMul::Pairing pairing,
                       ir::BodyBuilder::Finished epilogue, const ir::Type& result);

ir::Blend blend_of(const ir::Graph& graph, ir::ValueId weights);
/// Weights of the type of `like`, with this many columns.
ir::ValueId add_blend(ir::Graph& graph, ir::ValueId like, ir::Blend blend, std::int64_t columns);

std::vector<float> floats_of(const Tensor& constant);
ir::ValueId add_floats(ir::Graph& graph, const std::vector<float>& values, Dims shape);

}  // namespace smelt::backends::cuda

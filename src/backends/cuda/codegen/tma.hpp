#pragma once

#include "backends/cuda/codegen/kernel_writer.hpp"

// What the TMA asks of a tensor, and what it does to one.
namespace smelt::backends::cuda {

/// The number of elements in the 16 bytes to which the TMA wants its rows aligned.
inline std::int64_t tma_pitch(DType dtype) { return 16 / static_cast<std::int64_t>(size_of(dtype)); }
/// Whether the TMA can move a tensor with `innermost` as its contiguous axis.
bool suits_tma(const schedule::Layout& layout, const ir::Shape& shape, std::size_t innermost, DType dtype);
/// A demand that a tensor be laid out so, preferably in `order`, whose last axis is the contiguous one.
schedule::Demand tma_demand(schedule::AxisOrder order, DType dtype);

/// The device function by which the node loads a box of `input`. A large tensor that nothing reads later makes way in
/// the L2 cache for those that are still needed.
std::string tma_load_for(const Lowering& lowering, ir::ValueId input);

// The TMA stores whole units of 16 bytes, so it writes past the end of a row that does not fill its last one. Both of
// these take the result's contiguous axis, and how much of it is one row.

/// Whether the node's result can leave through the TMA with no harm to what lies beside it.
bool tma_may_store(const Lowering& lowering, int axis, const ir::Expr& columns);
/// States that it does.
void note_tma_store(KernelWriter& writer, int axis, const ir::Expr& columns);

}  // namespace smelt::backends::cuda

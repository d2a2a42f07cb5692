#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "schedule/layout.hpp"

namespace smelt::backends::cpu {

/// The memory of one run.
struct Memory {
  std::span<std::byte* const> buffers;  ///< By the schedule's buffer.
  std::byte* scratch = nullptr;         ///< At least the kernel's `scratch_bytes`, aligned to 64.
  std::byte* staged = nullptr;          ///< What one step of a kernel hands to the next, as `kStagedBuffer`.
};
inline constexpr int kStagedBuffer = -2;

/// One node at one shape. Immutable, so sessions may share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Memory& memory) const = 0;
  virtual std::size_t scratch_bytes() const { return 0; }
  /// How it computes, for `inspect` and `profile`.
  virtual std::string tactic() const = 0;
};

/// A value's layout once the symbols are bound.
struct View {
  int buffer = -1;
  DType dtype = DType::F32;
  std::int64_t offset = 0;
  Dims dims;
  Dims strides;

  bool operator==(const View&) const = default;

  template <class T>
  T* data(const Memory& memory) const {
    std::byte* const start = buffer == kStagedBuffer ? memory.staged : memory.buffers[static_cast<std::size_t>(buffer)];
    return static_cast<T*>(static_cast<void*>(start + offset * static_cast<std::int64_t>(size_of(dtype))));
  }
};

/// A tensor that fills `buffer`, row-major or else with its channels last.
inline View dense_view(int buffer, DType dtype, const Dims& dims, bool is_image) {
  const int rank = static_cast<int>(dims.size());
  const schedule::AxisOrder order = is_image ? schedule::channels_last(rank) : schedule::row_major(rank);
  return {buffer, dtype, 0, dims, ir::evaluate(schedule::strides_in_order(ir::to_shape(dims), order), {})};
}

class PackedWeights;
class TilePrograms;

/// What kernels are made from.
struct Site {
  const schedule::Schedule& schedule;
  const ir::Bindings& symbols;
  /// By buffer: the elements of a constant, else null.
  std::span<std::byte* const> constants;
  PackedWeights& packed_weights;
  TilePrograms& tile_programs;
  int threads = 1;

  View view(ir::ValueId value) const {
    const schedule::Layout& layout = schedule.layout(value);
    return {layout.buffer, schedule.graph.dtype(value), ir::evaluate(layout.offset, symbols),
            ir::evaluate(schedule.graph.shape(value), symbols), ir::evaluate(layout.strides, symbols)};
  }
  bool is_constant(const View& view) const { return constants[static_cast<std::size_t>(view.buffer)] != nullptr; }
};

constexpr bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Uninitialised memory, aligned to 64 bytes.
inline Tensor allocate_bytes(std::size_t bytes) { return {DType::U8, {static_cast<std::int64_t>(bytes)}}; }

}  // namespace smelt::backends::cpu

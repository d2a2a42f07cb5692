#include "backends/cuda/ops/gemv/packed_factor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "reference/primitives.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr std::int64_t kRecordColumns = 16;
constexpr std::int64_t kRecordCodeBytes = 128;

}  // namespace

std::optional<PackedFactor> PackedFactor::of(const Lowering& lowering, const ir::Node* map) {
  const std::optional<ir::PackedWeights> weights =
      map != nullptr ? ir::packed_weights_of(lowering.graph(), *map) : std::nullopt;
  if (!weights) return std::nullopt;
  PackedFactor factor(lowering, *weights);
  const std::int64_t block = factor.block_bytes();
  if (block < 16 || !std::has_single_bit(static_cast<std::uint64_t>(block))) return std::nullopt;
  factor.records_ = factor.make_records();
  return factor;
}

std::int64_t PackedFactor::record_scales() const { return std::max<std::int64_t>(kRecordCodeBytes / block_bytes(), 1); }

std::int64_t PackedFactor::record_bytes() const {
  const auto scale_bytes = static_cast<std::int64_t>(size_of(graph_->dtype(weights_.scales)));
  return kRecordColumns * record_scales() * (scale_bytes + (weights_.zero_points ? 1 : 0));
}

bool PackedFactor::fits(DType dtype) const {
  const double largest = std::ldexp(dtype == DType::F16 ? 65504 : 3e38, -bits());
  const Tensor& scales = *graph_->constant(weights_.scales);
  if (scales.dtype() == DType::F16) {
    // The bits of halves are ordered as their sizes are, and there are too many to convert.
    const auto* first = static_cast<const std::uint16_t*>(scales.data());
    const auto size = [](std::uint16_t half) { return half & 0x7FFFU; };
    const auto* top = std::ranges::max_element(first, first + scales.element_count(), {}, size);
    return std::abs(reference::element(scales, top - first).as_float()) <= largest;
  }
  for (std::int64_t i = 0, count = scales.element_count(); i < count; ++i) {
    if (!(std::abs(reference::element(scales, i).as_float()) <= largest)) return false;
  }
  return true;
}

// Only FP16 with scales of its own type is worked out in pairs.
double PackedFactor::unpacking_cycles(DType dtype) const {
  const bool is_in_pairs = dtype == DType::F16 && graph_->dtype(weights_.scales) == dtype;
  return is_in_pairs || dtype == DType::F32 ? 1.5 : 3;
}

// As they are given, a step's scales would take as many requests to memory as its weights.
Tensor PackedFactor::make_records() const {
  const Dims& codes = graph_->constant(weights_.codes)->shape();
  const std::int64_t steps = (codes[1] * codes[2] + kRecordCodeBytes - 1) / kRecordCodeBytes;
  const std::int64_t record = record_bytes();
  Tensor records(DType::U8, {(codes[0] + kRecordColumns - 1) / kRecordColumns * steps * record});
  std::memset(records.data(), 0, records.byte_count());
  const std::int64_t count = record_scales();
  const std::int64_t block = block_bytes();
  std::int64_t start = 0;
  for (const std::optional<ir::ValueId> value : {std::optional(weights_.scales), weights_.zero_points}) {
    if (!value) continue;
    const Tensor& table = *graph_->constant(*value);
    const auto size = static_cast<std::int64_t>(size_of(table.dtype()));
    const std::int64_t blocks = table.shape()[1];
    for (std::int64_t column = 0; column < table.shape()[0]; ++column) {
      for (std::int64_t step = 0; step < steps; ++step) {
        const std::int64_t first = step * kRecordCodeBytes / block;
        std::memcpy(static_cast<std::byte*>(records.data()) + (column / kRecordColumns * steps + step) * record +
                        start + column % kRecordColumns * count * size,
                    static_cast<const std::byte*>(table.data()) + (column * blocks + first) * size,
                    static_cast<std::size_t>(std::min(count, blocks - first) * size));
      }
    }
    start += kRecordColumns * count * size;
  }
  return records;
}

std::string PackedFactor::hooks(KernelWriter& writer) const {
  const Dims codes = graph_->constant(weights_.codes)->shape();
  std::string text =
      constants({{"kBits", bits()},
                 {"kPitch", codes[1] * codes[2]},
                 {"kStoredColumns", codes[0]},
                 {"kStepScales", record_scales()},
                 {"kRecordBytes", record_bytes()}}) +
      flags({{"kIsPacked", true}, {"kIsInterleaved", false}, {"kHasZeroPoints", weights_.zero_points.has_value()}}) +
      fmt::format("using Scale = {};\n", element_name(graph_->dtype(weights_.scales)));
  text += bytes_hook(writer, "weights", writer.operand(weights_.codes));
  const int id = writer.lowering().compilation.weights.add({records_, DType::U8, {1}, records_.element_count()});
  return text + bytes_hook(writer, "records", {{Address::Space::Weight, id}, DType::U8});
}

std::string bytes_hook(KernelWriter& writer, const char* name, const Operand& tensor) {
  return getter("const u8*", name, fmt::format("reinterpret_cast<const u8*>({})", writer.pointer(tensor)));
}

}  // namespace smelt::backends::cuda

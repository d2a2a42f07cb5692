#include "backends/cuda/device/launch.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kAxes = 4;

CUtensorMapDataType map_type(DType dtype) {
  if (dtype == DType::F32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

// Drivers up to CUDA 13.1 set a bit in the maps of small tensors that makes the TMA misread them.
void mend_small_map(CUtensorMap& map, std::uint64_t span_bytes) {
  if (driver().version <= 13010 && span_bytes < std::uint64_t{128} * 1024) map.opaque[1] &= ~(std::uint64_t{1} << 21);
}

void encode(CUtensorMap& map, const TensorMapSpec& spec, void* base, const ir::Bindings& symbols) {
  const std::uint64_t element = size_of(spec.dtype);
  std::array<cuuint64_t, kAxes> sizes{};
  std::array<cuuint64_t, kAxes - 1> strides{};
  std::uint64_t span = 0;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    // An empty tensor is never read, but a map of one cannot be made.
    sizes[axis] = static_cast<cuuint64_t>(std::max<std::int64_t>(ir::evaluate(spec.sizes[axis], symbols), 1));
    if (axis > 0) {
      const auto stride = static_cast<cuuint64_t>(ir::evaluate(spec.strides[axis - 1], symbols));
      strides[axis - 1] = sizes[axis] > 1 ? stride * element : (span + 15) / 16 * 16;
    }
    span += axis > 0 ? (sizes[axis] - 1) * strides[axis - 1] : sizes[0] * element;
  }
  const auto columns = static_cast<cuuint32_t>(spec.box_columns);
  const auto rows = static_cast<cuuint32_t>(spec.box_rows);
  const CUtensorMapSwizzle swizzle = columns * element == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : columns * element == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                               : CU_TENSOR_MAP_SWIZZLE_32B;
  std::array<cuuint32_t, kAxes> steps{1, 1, 1, 1};
  if (!spec.windows) {
    const std::array<cuuint32_t, kAxes> box{columns, rows, static_cast<cuuint32_t>(spec.box_layers), 1};
    check(driver().encode_tiled(&map, map_type(spec.dtype), kAxes, base, sizes.data(), strides.data(), box.data(),
                                steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a tensor");
  } else {
    std::array<int, 2> lower{};
    std::array<int, 2> upper{};
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const std::int64_t first = ir::evaluate(spec.windows->first_corner[axis], symbols);
      const std::int64_t last =
          first + (ir::evaluate(spec.windows->counts[axis], symbols) - 1) * spec.windows->strides[axis];
      lower[axis] = static_cast<int>(first);
      upper[axis] = static_cast<int>(last - static_cast<std::int64_t>(sizes[axis + 1] - 1));
      steps[axis + 1] = static_cast<cuuint32_t>(spec.windows->strides[axis]);
    }
    check(driver().encode_im2col(&map, map_type(spec.dtype), kAxes, base, sizes.data(), strides.data(), lower.data(),
                                 upper.data(), columns, rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a convolution's input");
  }
  mend_small_map(map, span);
}

}  // namespace

void* Places::resolve(const Address& address, const ir::Bindings& symbols) const {
  if (address.space == Address::Space::Fault) return fault;
  void* start = address.space == Address::Space::Weight ? residents->weight(address.id)
                                                        : buffers[static_cast<std::size_t>(address.id)];
  return static_cast<std::byte*>(start) + ir::evaluate(address.byte_offset, symbols);
}

Launch::Launch(const Kernel& kernel, bool backwards, const ir::Bindings& symbols, const Places& places)
    : kernel_(&kernel) {
  const std::int64_t blocks = std::max<std::int64_t>(ir::evaluate(kernel.blocks, symbols), 0);
  if (blocks > INT32_MAX) fail(ErrorKind::Unsupported, "{} is too large for one GPU launch", kernel.info.detail);
  blocks_ = static_cast<unsigned>(blocks);
  if (is_empty()) return;
  const bool wide = std::ranges::any_of(kernel.index_ranges, [&](const ir::Expr& range) {
    const std::int64_t value = ir::evaluate(range, symbols);
    return value >= kNarrowIndexLimit || value <= -kNarrowIndexLimit;
  });
  function_ = places.residents->function(kernel, wide);
  const std::size_t words = kernel.pointers.size() + kernel.scalars.size() + 1;
  arguments_.resize(kernel.maps.size() + words * sizeof(std::int64_t) / sizeof(CUtensorMap) + 1);
  auto* scalars =
      reinterpret_cast<std::byte*>(&arguments_[kernel.maps.size()]) + kernel.pointers.size() * sizeof(void*);
  Dims values = ir::evaluate(kernel.scalars, symbols);
  values.push_back(backwards ? 1 : 0);
  std::ranges::copy(std::as_bytes(std::span(values)), scalars);
  addresses_.resize(kernel.maps.size() + kernel.pointers.size());
  update(symbols, places);
}

bool Launch::update(const ir::Bindings& symbols, const Places& places) {
  const std::size_t maps = kernel_->maps.size();
  bool moved = false;
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    void* address = places.resolve(i < maps ? kernel_->maps[i].base : kernel_->pointers[i - maps], symbols);
    if (address == addresses_[i]) continue;
    if (i < maps) encode(arguments_[i], kernel_->maps[i], address, symbols);
    addresses_[i] = address;
    moved = true;
  }
  std::ranges::copy(std::as_bytes(std::span(addresses_).subspan(maps)),
                    reinterpret_cast<std::byte*>(&arguments_[maps]));
  return moved;
}

CUDA_KERNEL_NODE_PARAMS Launch::parameters() {
  argument_list_ = arguments_.data();
  return {.func = function_,
          .gridDimX = blocks_,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(kernel_->threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(kernel_->shared_bytes),
          .kernelParams = &argument_list_};
}

}  // namespace smelt::backends::cuda

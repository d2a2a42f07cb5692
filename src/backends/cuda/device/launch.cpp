#include "backends/cuda/device/launch.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/fail.hpp"
#include "ir/magnitude.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kMostAxes = 5;

CUtensorMapDataType map_type(DType dtype) {
  if (dtype == DType::F32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (dtype == DType::U32) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return dtype == DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

// Drivers up to CUDA 13.1 set a bit in the maps of small tensors that makes the TMA misread them.
void mend_small_map(CUtensorMap& map, std::uint64_t span_bytes) {
  if (driver().version <= 13010 && span_bytes < std::uint64_t{128} * 1024) map.opaque[1] &= ~(std::uint64_t{1} << 21);
}

void encode(CUtensorMap& map, const TensorMapSpec& spec, void* base, void* zeros, const ir::Bindings& symbols) {
  const std::uint64_t element = size_of(spec.dtype);
  // An empty tensor can have no map, but its padding may be read. A few zeros, repeated, stand in for it.
  const bool is_empty =
      std::ranges::any_of(spec.sizes, [&](const ir::Expr& size) { return ir::evaluate(size, symbols) <= 0; });
  if (is_empty) base = zeros;
  const auto axes = static_cast<cuuint32_t>(spec.sizes.size());
  std::array<cuuint64_t, kMostAxes> sizes{};
  std::array<cuuint64_t, kMostAxes - 1> strides{};
  std::uint64_t span = 0;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    sizes[axis] = static_cast<cuuint64_t>(std::max<std::int64_t>(ir::evaluate(spec.sizes[axis], symbols), 1));
    if (axis == 0 && is_empty) sizes[0] = 16 / element;
    if (axis > 0) {
      const auto stride = static_cast<cuuint64_t>(is_empty ? 0 : ir::evaluate(spec.strides[axis - 1], symbols));
      strides[axis - 1] = sizes[axis] > 1 ? stride * element : (span + 15) / 16 * 16;
    }
    span += axis > 0 ? (sizes[axis] - 1) * strides[axis - 1] : sizes[0] * element;
  }
  const auto columns = static_cast<cuuint32_t>(spec.box_columns);
  const auto rows = static_cast<cuuint32_t>(spec.box_rows);
  const CUtensorMapSwizzle swizzle = columns * element == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : columns * element == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                               : CU_TENSOR_MAP_SWIZZLE_32B;
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  if (!spec.windows) {
    const std::array<cuuint32_t, 4> box{columns, rows, static_cast<cuuint32_t>(spec.box_layers), 1};
    check(driver().encode_tiled(&map, map_type(spec.dtype), axes, base, sizes.data(), strides.data(), box.data(),
                                steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a tensor");
  } else {
    std::array<int, 3> lower{};
    std::array<int, 3> upper{};
    for (std::size_t axis = 0; axis + 2 < axes; ++axis) {
      const std::int64_t first = ir::evaluate(spec.windows->first_corner[axis], symbols);
      const std::int64_t last =
          first + (ir::evaluate(spec.windows->counts[axis], symbols) - 1) * spec.windows->strides[axis];
      lower[axis] = static_cast<int>(first);
      upper[axis] = static_cast<int>(last - static_cast<std::int64_t>(sizes[axis + 1] - 1));
      steps[axis + 1] = static_cast<cuuint32_t>(spec.windows->strides[axis]);
    }
    check(driver().encode_im2col(&map, map_type(spec.dtype), axes, base, sizes.data(), strides.data(), lower.data(),
                                 upper.data(), columns, rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a convolution's input");
  }
  mend_small_map(map, span);
}

const schedule::Buffer* boundary_buffer(const Places& places, const Address& address) {
  if (address.space != Address::Space::Buffer) return nullptr;
  const schedule::Buffer& buffer = places.schedule->buffers[static_cast<std::size_t>(address.id)];
  return buffer.kind == schedule::Buffer::Kind::Input || buffer.kind == schedule::Buffer::Kind::Output ? &buffer
                                                                                                       : nullptr;
}

const Address& in_outer(const Region& region, const schedule::Buffer& buffer) {
  return (buffer.kind == schedule::Buffer::Kind::Input ? region.inputs
                                                       : region.outputs)[static_cast<std::size_t>(buffer.source)];
}

// The hint is the launch's, as some releases of ptxas miscompile one on `cp.async`.
void mark_as_streaming(CUgraphNode node, void* start, std::size_t bytes) {
  CUdevice device = 0;
  int most_bytes = 0;
  check(driver().context_device(&device), "describe the GPU");
  check(driver().device_attribute(&most_bytes, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE, device),
        "describe the GPU");
  if (most_bytes == 0) return;
  const CUkernelNodeAttrValue window{.accessPolicyWindow = {.base_ptr = start,
                                                            .num_bytes = std::min<std::size_t>(bytes, most_bytes),
                                                            .hitRatio = 1,
                                                            .hitProp = CU_ACCESS_PROPERTY_STREAMING,
                                                            .missProp = CU_ACCESS_PROPERTY_STREAMING}};
  check(driver().graph_kernel_attribute(node, CU_KERNEL_NODE_ATTRIBUTE_ACCESS_POLICY_WINDOW, &window),
        "mark weights as streaming");
}

}  // namespace

void* Places::resolve(const Address& address, const ir::Bindings& symbols) const {
  if (address.space == Address::Space::Fault) return static_cast<std::byte*>(fault) + address.byte_offset.constant();
  if (address.space == Address::Space::Tickets)
    return static_cast<std::byte*>(tickets) + address.byte_offset.constant();
  const schedule::Buffer* lent = region != nullptr ? boundary_buffer(*this, address) : nullptr;
  void* start = address.space == Address::Space::Weight ? residents->weight(address.id)
                : lent != nullptr                       ? outer->resolve(in_outer(*region, *lent), symbols)
                                                        : buffers[static_cast<std::size_t>(address.id)];
  return static_cast<std::byte*>(start) + ir::evaluate(address.byte_offset, symbols);
}

bool Places::may_move(const Address& address) const {
  const schedule::Buffer* buffer = boundary_buffer(*this, address);
  return buffer != nullptr && (region == nullptr || outer->may_move(in_outer(*region, *buffer)));
}

LaunchSizes::LaunchSizes(const Kernel& kernel, const ir::Bindings& symbols) {
  const std::int64_t count = ir::evaluate(kernel.blocks, symbols);
  if (count <= 0) return;
  if (count > INT32_MAX) fail(ErrorKind::Unsupported, "{} is too large for one GPU launch", kernel.info.detail);
  blocks = static_cast<unsigned>(count);
  has_wide_indices = std::ranges::any_of(kernel.index_ranges, [&](const ir::Expr& range) {
    return ir::magnitude(range, symbols) >= static_cast<double>(kNarrowIndexLimit);
  });
  scalars = ir::evaluate(kernel.scalars, symbols);
}

bool LaunchSizes::are_shared(const Kernel& a, const Kernel& b) {
  return a.blocks == b.blocks && a.scalars == b.scalars && a.index_ranges == b.index_ranges;
}

Launch::Launch(const Kernel& kernel, bool backwards, const ir::Bindings& symbols, const Places& places)
    : kernel_(&kernel), places_(&places) {
  const LaunchSizes sizes(kernel, symbols);
  if (sizes.blocks == 0) return;
  constexpr std::int64_t kNoCondition = -1;
  const std::array<std::int64_t, 3> last_words{backwards ? 1 : 0, kNoCondition, 0};
  const std::size_t words = kernel.pointers.size() + kernel.scalars.size();
  arguments_.resize(kernel.maps.size() + (words + last_words.size()) * sizeof(std::int64_t) / sizeof(CUtensorMap) + 1);
  std::ranges::copy(std::as_bytes(std::span(last_words)), word(words));
  addresses_.resize(kernel.maps.size() + kernel.pointers.size());
  resize(sizes, symbols);
}

void Launch::resize(const LaunchSizes& sizes, const ir::Bindings& symbols) {
  blocks_ = is_cooperative() ? std::min(sizes.blocks, places_->residents->multiprocessors()) : sizes.blocks;
  if (function_ == nullptr || sizes.has_wide_indices != has_wide_indices_) {
    function_ = places_->residents->function(*kernel_, sizes.has_wide_indices);
    has_wide_indices_ = sizes.has_wide_indices;
  }
  std::ranges::copy(std::as_bytes(std::span(sizes.scalars)), word(kernel_->pointers.size()));
  std::ranges::fill(addresses_, nullptr);  // A map holds sizes too, so it is encoded again.
  update(symbols);
}

std::byte* Launch::word(std::size_t position) {
  return reinterpret_cast<std::byte*>(&arguments_[kernel_->maps.size()]) + position * sizeof(std::int64_t);
}

void Launch::steer(CUgraphConditionalHandle condition) {
  std::memcpy(word(kernel_->pointers.size() + kernel_->scalars.size() + 1), &condition, sizeof condition);
}

bool Launch::may_move() const {
  const auto moves = [&](const Address& address) { return places_->may_move(address); };
  return std::ranges::any_of(kernel_->pointers, moves) ||
         std::ranges::any_of(kernel_->maps, moves, &TensorMapSpec::base);
}

CUgraphNode Launch::add_to(CUgraph graph, std::span<const CUgraphNode> before) {
  const CUDA_KERNEL_NODE_PARAMS p = parameters();
  std::optional<ContextScope> scope;
  if (p.ctx != nullptr) scope.emplace(p.ctx);
  CUgraphNode node = nullptr;
  check(driver().graph_add_kernel(&node, graph, before.data(), before.size(), &p), "add a kernel to a graph");
  // CUDA 10 cannot be told. The blocks still all start once other kernels end, as each multiprocessor gets at most one.
  if (is_cooperative() && driver().graph_kernel_attribute != nullptr) {
    const CUkernelNodeAttrValue together{.cooperative = 1};
    check(driver().graph_kernel_attribute(node, CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE, &together),
          "make a kernel cooperative");
  }
  if (kernel_->stream.bytes > 0 && driver().graph_kernel_attribute != nullptr)
    mark_as_streaming(node, places_->resolve(kernel_->stream.start, {}), kernel_->stream.bytes);
  return node;
}

void Launch::patch(CUgraphExec graph, CUgraphNode node) {
  const CUDA_KERNEL_NODE_PARAMS p = parameters();
  std::optional<ContextScope> scope;
  if (p.ctx != nullptr) scope.emplace(p.ctx);
  check(driver().graph_update_kernel(graph, node, &p), "give a kernel new arguments");
}

void Launch::patch_to_read(const void* newer, CUgraphExec graph, CUgraphNode node) {
  if (reading_node_ == std::pair{function_, blocks_}) return;
  std::memcpy(word(kernel_->pointers.size() + kernel_->scalars.size() + 2), static_cast<const void*>(&newer),
              sizeof newer);
  patch(graph, node);
  reading_node_ = {function_, blocks_};
}

void Launch::enqueue(CUstream stream) {
  // A bare launch would go to the stream's context, which has the whole GPU.
  if (places_->residents->green_context() != nullptr) {
    const Owned<CUgraph> graph = make_graph();
    add_to(graph.get(), {});
    return check(driver().graph_launch(instantiate(graph).get(), stream), "launch a kernel");
  }
  const CUDA_KERNEL_NODE_PARAMS p = parameters();
  if (is_cooperative()) {
    return check(driver().launch_cooperative(p.func, p.gridDimX, 1, 1, p.blockDimX, 1, 1, p.sharedMemBytes, stream,
                                             p.kernelParams),
                 "launch a kernel");
  }
  check(driver().launch_kernel(p.func, p.gridDimX, 1, 1, p.blockDimX, 1, 1, p.sharedMemBytes, stream, p.kernelParams,
                               nullptr),
        "launch a kernel");
}

bool Launch::update(const ir::Bindings& symbols) {
  const std::size_t maps = kernel_->maps.size();
  bool moved = false;
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    void* address = places_->resolve(i < maps ? kernel_->maps[i].base : kernel_->pointers[i - maps], symbols);
    if (address == addresses_[i]) continue;
    if (i < maps) encode(arguments_[i], kernel_->maps[i], address, places_->residents->zeros(), symbols);
    addresses_[i] = address;
    moved = true;
  }
  std::ranges::copy(std::as_bytes(std::span(addresses_).subspan(maps)), word(0));
  return moved;
}

CUDA_KERNEL_NODE_PARAMS Launch::parameters() {
  argument_list_ = arguments_.data();
  CUcontext green = places_->residents->green_context();
  return {.func = green == nullptr ? function_ : nullptr,
          .gridDimX = blocks_,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(kernel_->threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(kernel_->shared_bytes),
          .kernelParams = &argument_list_,
          .kern = green != nullptr ? reinterpret_cast<CUkernel>(function_) : nullptr,
          .ctx = green};
}

}  // namespace smelt::backends::cuda

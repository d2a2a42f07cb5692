#include "backends/cuda/device/residents.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/device/green_context.hpp"
#include "base/fail.hpp"
#include "base/mapped_pages.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr std::size_t kWeightAlignment = 256;

// Mirrors pack_weights.cuh.
struct PackArguments {
  const void* from = nullptr;
  void* to = nullptr;
  const void* places = nullptr;
  const void* scales = nullptr;
  std::int64_t count = 0;
  std::array<std::int64_t, WeightTable::kMostAxes> sizes{};
  std::array<std::int64_t, WeightTable::kMostAxes> strides{};
  int rank = 0;
  int interleaved_axis = -1;  // from the innermost
  int from_dtype = 0;
  int to_dtype = 0;
};

std::shared_ptr<void> make_zeros() {
  constexpr std::size_t kBytes = 16;
  std::shared_ptr<void> zeros = allocate_device(kBytes, "padding");
  const Owned<CUstream> stream = make_stream();
  check(driver().fill(device_address(zeros.get()), 0, kBytes, stream.get()), "clear memory");
  check(driver().stream_synchronize(stream.get()), "clear memory");
  return zeros;
}

std::size_t aligned(std::size_t bytes) { return (bytes / kWeightAlignment + 1) * kWeightAlignment; }

ir::Blend blend_of(const Weight& weight) { return weight.blend ? *weight.blend : ir::Blend{{{weight.source}}}; }

std::size_t staging_bytes_of(const Weight& weight) {
  const ir::Blend blend = blend_of(weight);
  std::size_t most = 0;
  for (const auto& [matrix, places] : blend.pieces)
    most = std::max(most, aligned(matrix.byte_count()) + aligned(std::span(places).size_bytes()));
  return most + std::span(blend.row_scales).size_bytes();
}

void upload_tensor(void* to, const Tensor& tensor, CUstream stream) {
  check(driver().upload(device_address(to), tensor.data(), tensor.byte_count(), stream), "upload the weights");
  // The driver has staged them by now. Where the GPU shares the host's memory, they would be there twice.
  drop_mapped_pages({static_cast<const std::byte*>(tensor.data()), tensor.byte_count()});
}

void pack(CUfunction packer, const Weight& weight, const ir::Blend::Piece& piece, void* staging, void* to,
          CUstream stream) {
  upload_tensor(staging, piece.matrix, stream);
  std::byte* next = static_cast<std::byte*>(staging) + aligned(piece.matrix.byte_count());
  const auto stage = [&](std::span<const std::byte> bytes) -> const void* {
    if (bytes.empty()) return nullptr;
    check(driver().upload(device_address(next), bytes.data(), bytes.size(), stream), "upload the weights");
    return std::exchange(next, next + aligned(bytes.size()));
  };
  const int rank = static_cast<int>(weight.strides.size());
  PackArguments arguments{.from = staging,
                          .to = to,
                          .places = stage(std::as_bytes(std::span(piece.places))),
                          .scales = weight.blend ? stage(std::as_bytes(std::span(weight.blend->row_scales))) : nullptr,
                          .count = piece.matrix.element_count(),
                          .rank = rank,
                          .interleaved_axis = weight.interleaved_axis ? rank - 1 - *weight.interleaved_axis : -1,
                          .from_dtype = static_cast<int>(piece.matrix.dtype()),
                          .to_dtype = static_cast<int>(weight.dtype)};
  std::ranges::reverse_copy(piece.matrix.shape(), arguments.sizes.begin());
  std::ranges::reverse_copy(weight.strides, arguments.strides.begin());
  constexpr unsigned kThreads = 256;
  const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(arguments.count / kThreads + 1, 1 << 16));
  void* parameter = &arguments;
  check(driver().launch_kernel(packer, blocks, 1, 1, kThreads, 1, 1, 0, stream, &parameter, nullptr), "pack weights");
}

}  // namespace

Owned<CUmodule> load_module(const std::string& cubin) {
  CUmodule module = nullptr;
  check(driver().module_load(&module, cubin.data()),
        "load a kernel (is the driver older than the NVRTC that built it?)");
  return own(module, driver().module_unload);
}

CUfunction find_function(const Owned<CUmodule>& module, const char* name) {
  CUfunction function = nullptr;
  check(driver().module_function(&function, module.get(), name), "find a kernel in its module");
  return function;
}

std::string weight_packer_source() {
  return fmt::format(
      "#include \"pack_weights.cuh\"\n"
      "extern \"C\" __global__ void {}(const SMELT_IN_PLACE smelt::PackArguments a) {{ smelt::pack_weights(a); }}\n",
      kEntryName);
}

void Residents::load(std::span<const Kernel* const> kernels, const WeightTable& table, const CubinStore& cubins) {
  CUcontext current = nullptr;
  driver().context_current(&current);
  if (cubins.target().is_confined) green_context_ = cuda::green_context(cubins.target());
  multiprocessors_ = multiprocessors_of(green_context_ != nullptr ? green_context_ : current);
  cubins_ = &cubins;
  weights_.resize(table.entries().size());
  std::set<int> missing;
  const auto note = [&](const Address& address) {
    if (address.space == Address::Space::Weight && weight(address.id) == nullptr) missing.insert(address.id);
  };
  for (const Kernel* kernel : kernels) {
    if (!modules_.contains(kernel->key))
      modules_.emplace(kernel->key, load_code(*kernel, cubins.cubin(kernel->key),
                                              !kernel->index_ranges.empty() && kernel->source.empty()));
    if (!zeros_ && !kernel->maps.empty()) zeros_ = make_zeros();
    std::ranges::for_each(kernel->pointers, note);
    std::ranges::for_each(kernel->maps, note, &TensorMapSpec::base);
  }
  if (!missing.empty()) upload(missing, table, cubins);
}

Residents::Module Residents::load_code(const Kernel& kernel, const std::string& cubin, bool has_wide) const {
  Module module;
  std::function<CUfunction(const char*)> find;
  if (green_context_ == nullptr) {
    const Owned<CUmodule> loaded = load_module(cubin);
    module.owner = loaded;
    find = [loaded](const char* name) { return find_function(loaded, name); };
  } else {
    // A graph's node heeds the context that it is given only if its kernel is a library's.
    CUlibrary library = nullptr;
    check(driver().library_load(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    module.owner = own(library, driver().library_unload);
    find = [library](const char* name) {
      CUkernel found = nullptr;
      check(driver().library_kernel(&found, library, name), "find a kernel in its module");
      return reinterpret_cast<CUfunction>(found);
    };
  }
  module.narrow = find(kEntryName);
  if (has_wide) module.wide = find(kWideEntryName);
  if (kernel.shared_bytes > 0)
    set_attribute(module.narrow, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes);
  // Kernels overlap only if they split the multiprocessor's memory alike.
  set_attribute(module.narrow, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return module;
}

void Residents::set_attribute(CUfunction function, CUfunction_attribute attribute, int value) const {
  constexpr const char* kDoing = "give a kernel its shared memory";
  if (green_context_ == nullptr) return check(driver().function_set_attribute(function, attribute, value), kDoing);
  CUdevice device = 0;
  check(driver().context_device(&device), "find the GPU");
  check(driver().kernel_set_attribute(attribute, value, reinterpret_cast<CUkernel>(function), device), kDoing);
}

CUfunction Residents::function(const Kernel& kernel, bool wide) const {
  const Module& module = modules_.at(kernel.key);
  if (!wide) return module.narrow;
  if (module.wide != nullptr) return module.wide;
  const std::scoped_lock lock(late_mutex_);
  if (!late_modules_.contains(kernel.key)) {
    const std::string cubin = cubins_->compile_late(kernel.source, "a tensor of a billion elements or more");
    late_modules_.emplace(kernel.key, load_code(kernel, cubin, /*has_wide=*/true));
  }
  return late_modules_.at(kernel.key).wide;
}

void Residents::upload(const std::set<int>& ids, const WeightTable& table, const CubinStore& cubins) {
  const auto entry = [&](int id) -> const Weight& { return table.entries()[static_cast<std::size_t>(id)]; };
  const auto space = [&](int id) { return aligned(entry(id).byte_count()); };
  std::size_t bytes = 0;
  std::size_t staging_bytes = 0;
  for (const int id : ids) {
    bytes += space(id);
    if (!entry(id).is_verbatim()) staging_bytes = std::max(staging_bytes, staging_bytes_of(entry(id)));
  }
  auto* next = static_cast<std::byte*>(weight_memory_.emplace_back(allocate_device(bytes, "the weights")).get());
  const std::shared_ptr<void> staging =
      staging_bytes > 0 ? allocate_device(staging_bytes, "packing the weights") : nullptr;
  const Owned<CUmodule> module = staging ? load_module(cubins.cubin(cubins.key_of(weight_packer_source()))) : nullptr;
  const Owned<CUstream> stream = make_stream();
  check(driver().fill(device_address(next), 0, bytes, stream.get()), "clear the weights");
  for (const int id : ids) {
    const Weight& weight = entry(id);
    void* place = weights_[static_cast<std::size_t>(id)] = std::exchange(next, next + space(id));
    if (weight.source.byte_count() == 0) continue;
    if (weight.is_verbatim()) {
      upload_tensor(place, weight.source, stream.get());
      continue;
    }
    const ir::Blend blend = blend_of(weight);
    for (const ir::Blend::Piece& piece : blend.pieces)
      pack(find_function(module, kEntryName), weight, piece, staging.get(), place, stream.get());
  }
  check(driver().stream_synchronize(stream.get()), "upload the weights");
}

}  // namespace smelt::backends::cuda

#include "backends/cuda/device/discovery.hpp"

#include <array>

#include "backends/cuda/device/driver.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/target_choice.hpp"
#include "backends/devices.hpp"
#include "base/fail.hpp"

namespace smelt::backends {
namespace cuda {
namespace {

int device_count() {
  int count = 0;
  if (!driver_obstacle()) driver().device_count(&count);
  return count;
}

CUdevice device_at(int index) {
  CUdevice device = 0;
  check(driver().device_get(&device, index), "find the GPU");
  return device;
}

Target target_of(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().device_attribute(&value, which, device), "describe the GPU");
    return value;
  };
  Target target = target_named(fmt::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)));
  target.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.has_conditionals = driver().graph_add_node != nullptr;
  target.driver = driver().version / 1000;
  return target;
}

Finding describe_gpu(int index) {
  const CUdevice device = device_at(index);
  std::array<char, 256> name{};
  std::size_t bytes = 0;
  check(driver().device_name(name.data(), static_cast<int>(name.size()), device), "describe the GPU");
  check(driver().device_memory(&bytes, device), "describe the GPU");
  const Target target = target_of(device);
  return {fmt::format("cuda:{}", index), true,
          fmt::format("{}, {}, {} multiprocessors, {} GiB; {} kernels", name.data(), target.name(),
                      target.multiprocessors, bytes >> 30U, target.family_name())};
}

}  // namespace

std::optional<Target> present_target(int device_index) {
  if (device_index < 0 || device_index >= device_count()) return std::nullopt;
  return target_of(device_at(device_index));
}

}  // namespace cuda

std::optional<std::string> cuda_obstacle(int device_index, bool needs_compiler) {
  if (auto obstacle = cuda::driver_obstacle()) return obstacle;
  if (const int count = cuda::device_count(); device_index >= count) {
    return fmt::format("there is no GPU number {}: the driver reports {}", device_index, count);
  }
  if (!needs_compiler) return std::nullopt;
  return cuda::nvrtc_obstacle(cuda::target_of(cuda::device_at(device_index)));
}

std::optional<std::string> present_architecture(int device_index) {
  const std::optional<cuda::Target> present = cuda::present_target(device_index);
  return present ? std::optional(present->name()) : std::nullopt;
}

std::vector<std::string> architectures_named(std::string_view list) {
  std::vector<std::string> names;
  for (const cuda::Target& target : cuda::targets_named(list)) names.push_back(target.name());
  return names;
}

std::string cuda_identity(int device_index) {
  const std::optional<cuda::Target> present = cuda::present_target(device_index);
  return fmt::format("{} {} {}", present ? serialize(*present) : "", present ? present->driver : 0,
                     cuda::nvrtc_identity());
}

std::optional<std::string> warning_of_newer_code(const std::string& architecture) {
  const cuda::Target target = cuda::target_named(architecture);
  const int version = cuda::nvrtc_for(target).major;
  if (target.driver == 0 || version <= std::max(target.driver, cuda::kOldestDriver)) return std::nullopt;
  return fmt::format(
      "the kernels for {} need a driver of CUDA {}, and that board's is usually of CUDA {}: there "
      "they will be compiled again. To avoid that, build with NVRTC {}. {}",
      target.name(), version, target.driver, target.driver, cuda::how_to_get_nvrtc(target.driver));
}

std::string oldest_driver_for(const Artifacts& artifacts) {
  return cuda::oldest_driver(cuda::recorded_cuda_version(artifacts));
}

std::vector<Finding> diagnose_cuda() {
  std::vector<Finding> findings;
  if (const auto obstacle = cuda_obstacle(0, false)) {
    findings.push_back({"cuda", false, *obstacle});
  } else {
    const int version = cuda::driver().version;
    findings.push_back({"driver", true, fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10)});
  }
  for (int index = 0; index < cuda::device_count(); ++index) findings.push_back(cuda::describe_gpu(index));
  const auto obstacle = cuda::nvrtc_obstacle(cuda::present_target(0));
  findings.push_back({"nvrtc", !obstacle, obstacle ? *obstacle : cuda::nvrtc_identity()});
  return findings;
}

}  // namespace smelt::backends

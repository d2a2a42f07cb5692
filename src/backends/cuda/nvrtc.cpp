#include "backends/cuda/nvrtc.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <vector>

#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

namespace fs = std::filesystem;

struct Nvrtc {
  decltype(&nvrtcCreateProgram) create = nullptr;
  decltype(&nvrtcDestroyProgram) destroy = nullptr;
  decltype(&nvrtcCompileProgram) compile = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size = nullptr;
  decltype(&nvrtcGetProgramLog) log = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size = nullptr;
  decltype(&nvrtcGetCUBIN) cubin = nullptr;
  std::string identity;
  std::optional<std::string> obstacle;
};

// The Python environment that holds this binary comes first, as its version is the one that was asked for.
std::vector<fs::path> candidates() {
  if (const char* named = std::getenv("SMELT_NVRTC"); named != nullptr && *named != 0) return {named};  // NOLINT
  std::vector<fs::path> paths;
  Dl_info own{};
  std::error_code ignored;
  dladdr(reinterpret_cast<void*>(&candidates), &own);
  for (const fs::path& binary : {fs::path(own.dli_fname ? own.dli_fname : ""), fs::path("/proc/self/exe")}) {
    for (fs::path folder = fs::canonical(binary, ignored).parent_path(); folder.has_relative_path();
         folder = folder.parent_path()) {
      std::vector<fs::path> sites{folder};
      for (const auto& entry : fs::directory_iterator(folder / "lib", ignored)) {
        if (entry.path().filename().string().starts_with("python3")) sites.push_back(entry.path() / "site-packages");
      }
      for (const fs::path& site : sites) {
        paths.push_back(site / "nvidia/cu13/lib/libnvrtc.so.13");
        paths.push_back(site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12");
      }
    }
  }
  for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
    paths.insert(paths.end(), {name, fs::path("/usr/local/cuda/lib64") / name});
  }
  return paths;
}

Nvrtc bind(void* library, const fs::path& path) {
  Nvrtc n;
  const auto find = [&]<class Function>(Function& member, const char* name) {
    member = reinterpret_cast<Function>(dlsym(library, name));
    if (member == nullptr) n.obstacle = fmt::format("'{}' lacks {}, so it is not a usable NVRTC", path.string(), name);
  };
  decltype(&nvrtcVersion) version = nullptr;
  find(version, "nvrtcVersion");
  find(n.create, "nvrtcCreateProgram");
  find(n.destroy, "nvrtcDestroyProgram");
  find(n.compile, "nvrtcCompileProgram");
  find(n.log_size, "nvrtcGetProgramLogSize");
  find(n.log, "nvrtcGetProgramLog");
  find(n.cubin_size, "nvrtcGetCUBINSize");
  find(n.cubin, "nvrtcGetCUBIN");
  if (n.obstacle) return n;
  int major = 0;
  int minor = 0;
  version(&major, &minor);
  // NVRTC opens this by its bare name, which fails in a folder that the loader does not search.
  dlopen((path.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(), RTLD_NOW);
  n.identity = fmt::format("NVRTC {}.{} ({})", major, minor, path.string());
  return n;
}

Nvrtc load_nvrtc() {
  const std::vector<fs::path> paths = candidates();
  for (const fs::path& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return bind(library, path);
  }
  return {.obstacle = paths.size() == 1
                          ? fmt::format("SMELT_NVRTC names '{}', which cannot be loaded", paths.front().string())
                          : "NVRTC, which compiles the GPU's kernels, was not found. Run `pip install "
                            "'nvidia-cuda-nvrtc==13.0.*'`, install a CUDA toolkit, or set SMELT_NVRTC to libnvrtc.so"};
}

const Nvrtc& loaded() {
  static const Nvrtc kLoaded = load_nvrtc();
  return kLoaded;
}

const Nvrtc& nvrtc() {
  const Nvrtc& n = loaded();
  if (n.obstacle) throw Error(ErrorKind::Device, *n.obstacle);
  return n;
}

}  // namespace

std::optional<std::string> nvrtc_obstacle() { return loaded().obstacle; }
std::string nvrtc_identity() { return nvrtc().identity; }

Compiled compile_kernel(const std::string& source, const Target& target) {
  const Nvrtc& n = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceHeader& header : device_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  if (n.create(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(), names.data()) !=
      NVRTC_SUCCESS) {
    fail(ErrorKind::Device, "{} could not start", n.identity);
  }
  const std::unique_ptr<nvrtcProgram, decltype(n.destroy)> owner(&program, n.destroy);
  const std::string arch = "-arch=" + target.name() + (target.capability == 90 ? "a" : "");
  const std::array options{arch.c_str(), "-std=c++17", "-default-device", "--diag-suppress=177,550,186,179,39,68",
                           "--ptxas-options=-v"};
  const nvrtcResult result = n.compile(program, static_cast<int>(options.size()), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail(ErrorKind::Unsupported, "{} cannot compile for {}. Set SMELT_NVRTC to a version that can", n.identity,
         target.name());
  }
  std::size_t size = 0;
  n.log_size(program, &size);
  std::string log(size, '\0');
  n.log(program, log.data());
  std::erase(log, '\0');
  if (result != NVRTC_SUCCESS) {
    constexpr std::size_t kMostShown = 2000;
    fail(ErrorKind::Internal, "{} rejected a generated kernel. Please report this, with the model if you can:\n{}",
         n.identity, log.substr(0, kMostShown));
  }
  n.cubin_size(program, &size);
  std::string cubin(size, '\0');
  n.cubin(program, cubin.data());
  return {std::move(cubin), std::move(log)};
}

}  // namespace smelt::backends::cuda

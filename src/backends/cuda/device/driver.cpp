#include "backends/cuda/device/driver.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

#include "backends/cuda/target.hpp"
#include "base/any_locale.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr int kElseBranches = 12080;
constexpr int kProgrammaticEdges = 12030;

constexpr const char* kForked =
    "this process was forked from one that had started CUDA, which does not survive a fork. Start it with "
    "multiprocessing's 'spawn' or 'forkserver', or fork before the GPU is first used";

bool forked = false;  // written only while the child has one thread

struct Loaded {
  Driver functions;
  std::optional<std::string> obstacle;
};

std::string describe(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  functions.error_string(result, &text);
  return fmt::format("{} (error {})", text != nullptr ? text : "unknown error", static_cast<int>(result));
}

Loaded load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {{}, "no NVIDIA driver was found (libcuda.so.1)"};
  const std::string too_old = fmt::format("the NVIDIA driver is older than CUDA {}.0; update it", kOldestDriver);
  const auto resolve = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (resolve == nullptr) return {{}, too_old};
  const auto find = [&](const char* name, int version) {
    void* function = nullptr;
    resolve(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    return function;
  };
  Driver d;
  const char* missing = nullptr;
  const auto bind = [&]<class Function>(Function& member, const char* name, int version) {
    member = reinterpret_cast<Function>(find(name, version));
    if (member == nullptr) missing = name;
  };
#define SMELT_BIND(member, function, version) bind(d.member, #function, version);
  SMELT_DRIVER_FUNCTIONS(SMELT_BIND)
#undef SMELT_BIND
  if (missing != nullptr) return {{}, fmt::format("the NVIDIA driver lacks {}; update it", missing)};
  if (const CUresult result = d.init(0); result != CUDA_SUCCESS) {
    // That is its answer where another library started it before a fork.
    if (result == CUDA_ERROR_NOT_INITIALIZED)
      return {{}, fmt::format("{}. Most likely {}", describe(d, result), kForked)};
    return {{}, "the NVIDIA driver did not start: " + describe(d, result)};
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  d.driver_version(&d.version);
  int usable = d.version;
  if (const char* text = std::getenv("SMELT_DRIVER_VERSION")) {  // NOLINT(concurrency-mt-unsafe)
    int major = 0;
    int minor = 0;
    char point = 0;
    if (!(with_plain_numbers(std::istringstream(text)) >> major >> point >> minor) || point != '.' || major > 99 ||
        minor < 0 || minor > 99) {
      return {{}, fmt::format("SMELT_DRIVER_VERSION is '{}', which is no CUDA version such as 12.6", text)};
    }
    usable = std::min(usable, 1000 * std::max(major, 0) + 10 * minor);
  }
  if (d.version / 1000 < kOldestDriver) return {{}, too_old};
  if (usable >= kProgrammaticEdges) bind(d.graph_add_edges, "cuGraphAddDependencies", kProgrammaticEdges);
  if (usable >= kElseBranches) {
    bind(d.graph_add_node, "cuGraphAddNode", kProgrammaticEdges);
    bind(d.graph_make_condition, "cuGraphConditionalHandleCreate", kProgrammaticEdges);
  }
  return {d, std::nullopt};
}

const Loaded& loaded() {
  static const Loaded kLoaded = load_driver();
  return kLoaded;
}

}  // namespace

bool is_forked() { return forked; }

std::optional<std::string> driver_obstacle() { return forked ? kForked : loaded().obstacle; }

const Driver& driver() {
  const Loaded& state = loaded();
  if (forked || state.obstacle) fail(ErrorKind::Device, "cannot use a GPU: {}", driver_obstacle().value_or(""));
  return state.functions;
}

void check(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  fail(ErrorKind::Device, "CUDA failed to {}: {}", doing, describe(driver(), result));
}

ContextScope::ContextScope(CUcontext context) noexcept {
  if (forked) return;
  const Driver& d = loaded().functions;
  d.capture_mode_exchange(&capture_mode_);
  CUcontext current = nullptr;
  d.context_current(&current);
  pushed_ = current != context && d.context_push(context) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  if (forked) return;
  loaded().functions.capture_mode_exchange(&capture_mode_);
  CUcontext popped = nullptr;
  if (pushed_) loaded().functions.context_pop(&popped);
}

CUcontext primary_context(int device_index) {
  static std::mutex mutex;
  static std::map<int, CUcontext> contexts;
  const std::scoped_lock lock(mutex);
  CUcontext& context = contexts[device_index];
  if (context == nullptr) {
    CUdevice device = 0;
    check(driver().device_get(&device, device_index), "find the GPU");
    check(driver().context_retain(&context, device), "start a context on the GPU");
  }
  return context;
}

}  // namespace smelt::backends::cuda

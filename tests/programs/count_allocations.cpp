// Runs a model from "x" to "y", both float [2, 8, 16, 16], through the C interface, on tensors that move. Prints as
// JSON how many allocations the first two runs and the later ones make. Smelt's memory on a GPU has an owner on the
// host, so it shows here too. What the driver takes for itself is counted apart.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <span>
#include <string_view>

#include "smelt/error.hpp"
#include "smelt/memory.hpp"
#include "smelt/smelt.h"

// NOLINTBEGIN: these take the place of the C library's functions, under its names.
namespace {

std::atomic<std::size_t> allocation_count;
std::array<void*, 1U << 16U> callers;

void* noted(void* memory, void* caller) {
  callers[allocation_count++ % callers.size()] = caller;
  return memory;
}

}  // namespace

extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* memory, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

#define NOTED(call) noted(call, __builtin_return_address(0))
void* malloc(std::size_t size) noexcept { return NOTED(__libc_malloc(size)); }
void* calloc(std::size_t count, std::size_t size) noexcept { return NOTED(__libc_calloc(count, size)); }
void* realloc(void* memory, std::size_t size) noexcept { return NOTED(__libc_realloc(memory, size)); }
void* memalign(std::size_t alignment, std::size_t size) noexcept { return NOTED(__libc_memalign(alignment, size)); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return NOTED(__libc_memalign(alignment, size));
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = NOTED(__libc_memalign(alignment, size));
  return *memory == nullptr;
}
}
// NOLINTEND

namespace {

using smelt::Tensor;

constexpr std::size_t kSteadyRuns = 30;

void check(SmeltStatus status) {
  if (status != SMELT_OK) throw smelt::Error(smelt::ErrorKind::Internal, smelt_last_error());
}

bool is_in_driver(void* address) {
  Dl_info place{};
  return dladdr(address, &place) != 0 && std::string_view(place.dli_fname).find("libcuda.so") != std::string_view::npos;
}

void enqueue(SmeltContext* context, const Tensor& x, const Tensor& y) {
  const std::int32_t device = x.device().is_cpu() ? SMELT_HOST : x.device().index;
  SmeltTensor form{SMELT_FLOAT32, 4, {2, 8, 16, 16}, x.data()};
  check(smelt_context_set_input(context, "x", &form, device));
  form.data = y.data();
  check(smelt_context_set_output(context, "y", &form, device));
  check(smelt_context_enqueue(context, nullptr));
}

void measure(SmeltContext* context, smelt::Device device) {
  const smelt::Dims shape{2, 8, 16, 16};
  const Tensor values(smelt::DType::F32, shape);
  std::ranges::generate(values.elements<float>(), [i = 0]() mutable { return static_cast<float>(++i % 7) / 7; });
  std::array<Tensor, 3> xs;
  std::array<Tensor, 3> ys;
  for (Tensor& x : xs) smelt::copy(x = smelt::allocate(values.dtype(), shape, device), values);
  for (Tensor& y : ys) y = smelt::allocate(values.dtype(), shape, device);

  allocation_count = 0;
  for (int run = 0; run < 2; ++run) enqueue(context, xs[0], ys[0]);
  const std::size_t at_first = allocation_count.exchange(0);
  for (std::size_t run = 0; run < kSteadyRuns; ++run) enqueue(context, xs.at(run % 3), ys.at(1 + run % 2));
  const std::size_t later = allocation_count;
  const auto drivers = static_cast<std::size_t>(
      std::ranges::count_if(std::span(callers).first(std::min(later, callers.size())), is_in_driver));

  check(smelt_context_synchronize(context));
  const Tensor last(values.dtype(), shape);
  smelt::copy(values, ys[0]);
  smelt::copy(last, ys[2]);
  const bool agree = std::ranges::equal(values.elements<float>(), last.elements<float>());
  std::printf(R"({"at_first": %zu, "steady_runs": %zu, "steady": %zu, "drivers": %zu, "results_agree": %s})"
              "\n",
              at_first, kSteadyRuns, later - drivers, drivers, agree ? "true" : "false");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw smelt::Error(smelt::ErrorKind::Usage, "usage: count_allocations MODEL DEVICE PRECISION");
  SmeltOptions* options = nullptr;
  SmeltEngine* engine = nullptr;
  SmeltContext* context = nullptr;
  check(smelt_options_create(&options));
  check(smelt_options_set(options, "device", argv[2]));
  check(smelt_options_set(options, "precision", argv[3]));
  check(smelt_engine_open(argv[1], options, &engine));
  check(smelt_context_create(engine, &context));
  const std::int32_t gpu = smelt_engine_device(engine);
  measure(context, gpu == SMELT_HOST ? smelt::Device{} : smelt::Device{smelt::Device::Kind::Cuda, gpu});
  smelt_context_destroy(context);
  smelt_engine_destroy(engine);
  smelt_options_destroy(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

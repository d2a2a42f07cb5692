#include "backends/cuda/tuning/test_bench.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/device/tickets.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"

namespace smelt::backends::cuda {
namespace {

using schedule::Buffer;

// Of the largest value. Another order of summing moves a BF16 result by up to a quarter of this.
constexpr float kTolerance = 1.0F / 32;

// Mirrors compare.cuh.
struct CompareArguments {
  const void* before;
  const void* expected;
  const void* actual;
  void* largest;
  std::int64_t count;
  int dtype;
};

// Floats between 1/8 and 2, of either sign, since constant data run faster than real data. Other types get 1, which
// is true as a mask and small as an index.
std::vector<std::uint64_t> sample_words(DType dtype, std::size_t bytes) {
  std::vector<std::uint64_t> words(bytes / 8 + 1);
  const auto each = [&](std::uint64_t element) { return element * (~0ULL / (~0ULL >> (64 - 8 * size_of(dtype)))); };
  const auto [fixed, varying] = dtype == DType::F32    ? std::pair{0x3E000000ULL, 0x81FFFFFFULL}
                                : dtype == DType::F16  ? std::pair{0x3000ULL, 0x8FFFULL}
                                : dtype == DType::BF16 ? std::pair{0x3E00ULL, 0x81FFULL}
                                                       : std::pair{1ULL, 0ULL};
  const std::uint64_t ones = each(fixed);
  const std::uint64_t mask = each(varying);
  std::uint64_t state = 1;
  for (std::uint64_t& word : words) word = ones | ((state = hash_combine(state, 0x5EED)) & mask);
  return words;
}

}  // namespace

std::string comparer_source() {
  return fmt::format(
      "#include \"compare.cuh\"\n"
      "extern \"C\" __global__ void {}(const SMELT_IN_PLACE smelt::CompareArguments a) {{ smelt::compare(a); }}\n",
      kEntryName);
}

TestBench::TestBench(const CudaProgram& program, const Target& target, ir::Bindings symbols, const Residents& residents,
                     const std::string& comparer)
    : program_(program),
      overlapping_(target.has(kDependentLaunch)),
      symbols_(std::move(symbols)),
      memory_(schedule::plan_memory(program.schedule(), symbols_)),
      comparer_(load_module(comparer)) {
  const auto allocate = [&](std::size_t bytes) {
    return allocations_.emplace_back(allocate_device(bytes + 1, "tuning")).get();
  };
  arena_ = allocate(memory_.arena_bytes);
  verdict_ = allocate(2 * sizeof(float));
  placement_.emplace(
      program, memory_, symbols_, residents, allocate(program.compilation().fault_words() * sizeof(std::uint32_t)),
      allocations_.emplace_back(make_tickets(program.compilation(), program.schedule().graph.nodes.size())).get(),
      arena_);
  std::size_t largest = 0;
  for (std::size_t id = 0; id < memory_.sizes.size(); ++id) {
    const Buffer::Kind kind = program.schedule().buffers[id].kind;
    if (kind == Buffer::Kind::Input || kind == Buffer::Kind::Output) places().buffers[id] = allocate(memory_.sizes[id]);
    if (kind == Buffer::Kind::Input) make_input(id);
    if (kind == Buffer::Kind::Arena || kind == Buffer::Kind::Output) largest = std::max(largest, memory_.sizes[id]);
  }
  before_ = allocate(largest);
  expected_ = allocate(largest);
}

void TestBench::make_input(std::size_t buffer) {
  const std::vector<std::uint64_t> words =
      sample_words(program_.schedule().buffers[buffer].dtype, memory_.sizes[buffer]);
  check(driver().upload(device_address(places().buffers[buffer]), words.data(), memory_.sizes[buffer], stream_.get()),
        "copy to the GPU");
  check(driver().stream_synchronize(stream_.get()), "copy to the GPU");
}

void TestBench::restart() {
  const auto poison = [&](void* memory, std::size_t bytes) {
    check(driver().fill(device_address(memory), 0xFF, bytes, stream_.get()), "fill memory");
  };
  poison(arena_, memory_.arena_bytes);
  for (std::size_t id = 0; id < memory_.sizes.size(); ++id) {
    if (program_.schedule().buffers[id].kind == Buffer::Kind::Output) poison(places().buffers[id], memory_.sizes[id]);
  }
}

void TestBench::copy(void* to, const void* from, std::size_t bytes) const {
  check(driver().copy(device_address(to), device_address(from), bytes, stream_.get()), "copy on the GPU");
}

void TestBench::run(const Step& step, const Kernel& kernel) {
  if (!step.runs_at(symbols_)) return;
  Launch launch(kernel, step.backwards, symbols_, places());
  if (!launch.is_empty() && step.regions.empty()) launch.enqueue(stream_.get());
}

bool TestBench::agrees(std::size_t buffer) {
  const DType dtype = program_.schedule().buffers[buffer].dtype;
  CompareArguments arguments{before_,
                             expected_,
                             places().buffers[buffer],
                             verdict_,
                             static_cast<std::int64_t>(memory_.sizes[buffer] / size_of(dtype)),
                             static_cast<int>(dtype)};
  void* parameter = &arguments;
  std::array<float, 2> largest{};
  check(driver().fill(device_address(verdict_), 0, sizeof largest, stream_.get()), "fill memory");
  check(driver().launch_kernel(find_function(comparer_, kEntryName), 512, 1, 1, 512, 1, 1, 0, stream_.get(), &parameter,
                               nullptr),
        "compare two results");
  check(driver().download(largest.data(), device_address(verdict_), sizeof largest, stream_.get()), "try a kernel");
  check(driver().stream_synchronize(stream_.get()), "try a kernel");
  // Neighbouring FP8 values lie up to an eighth apart.
  return largest[0] <= (dtype == DType::F8E4M3FN ? 1.0F / 8 : kTolerance) * largest[1];
}

std::vector<std::optional<double>> TestBench::try_out(const Step& step, const Kernel& trusted,
                                                      std::span<const Kernel* const> candidates) {
  const schedule::Schedule& schedule = program_.schedule();
  const ir::ValueId result = schedule.graph.nodes[static_cast<std::size_t>(step.node)].outputs.front();
  const auto buffer = static_cast<std::size_t>(schedule.layout(result).buffer);
  // The buffer may hold other tensors, the step's inputs among them, so it is restored and not cleared.
  void* place = places().buffers[buffer];
  const std::size_t bytes = memory_.sizes[buffer];
  copy(before_, place, bytes);
  run(step, trusted);
  copy(expected_, place, bytes);
  std::vector<std::optional<double>> times;
  for (const Kernel* candidate : candidates) {
    copy(place, before_, bytes);
    run(step, *candidate);
    times.emplace_back();
    if (!agrees(buffer)) continue;
    times.back() = time_launches({Launch(*candidate, step.backwards, symbols_, places())}, overlapping_, stream_.get());
  }
  copy(place, expected_, bytes);
  return times;
}

double TestBench::time_all(std::span<const Kernel* const> kernels) {
  const auto choose = [&](const Step& step) {
    return step.regions.empty() ? kernels[static_cast<std::size_t>(&step - program_.steps().data())] : nullptr;
  };
  constexpr int kRounds = 18;
  std::vector<double> times = LaunchGraph(placement_.value().jobs(choose), overlapping_).time(kRounds, stream_.get());
  std::ranges::sort(times);
  return times[kRounds / 3];
}

}  // namespace smelt::backends::cuda

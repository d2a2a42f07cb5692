#include "backends/cuda/device/session.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/cuda/device/capture.hpp"
#include "backends/cuda/device/faults.hpp"
#include "backends/cuda/device/job_profiler.hpp"
#include "backends/cuda/device/mapped_memory.hpp"
#include "backends/cuda/device/plan_store.hpp"
#include "backends/cuda/device/queue.hpp"
#include "backends/cuda/device/tickets.hpp"
#include "backends/cuda/program.hpp"
#include "base/fail.hpp"
#include "base/memory_budget.hpp"
#include "base/stop.hpp"

namespace smelt::backends::cuda {
namespace {

// A smaller copy is over before a waiting thread has woken.
constexpr std::size_t kLeastBytesInTurn = std::size_t{1} << 20U;

bool is_ordinary_memory(const void* memory) {
  unsigned type = 0;
  void* answer = &type;
  CUpointer_attribute question = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  check(driver().pointer_attributes(1, &question, &answer, device_address(memory)), "look up an input's memory");
  return type == 0;
}

/// Uploads that share the bus end together, and their contexts then stay in step: all copy, and then all compute.
/// In turns, one context computes while the next copies.
std::mutex& upload_turn(int device_index) {
  static std::mutex guard;
  static std::map<int, std::mutex> turns;
  const std::scoped_lock lock(guard);
  return turns[device_index];
}

class CudaSession final : public Session {
 public:
  CudaSession(const Compilation& compilation, const Residents& residents, int device_index)
      : compilation_(compilation),
        residents_(residents),
        context_(working_context(device_index)),
        device_index_(device_index),
        queue_(std::make_shared<Queue>(device_index)),
        upload_turn_(upload_turn(device_index)),
        faults_(compilation) {}

  CudaSession(const CudaSession&) = delete;
  CudaSession& operator=(const CudaSession&) = delete;
  ~CudaSession() override {
    if (is_gone(context_)) return;
    try {
      const ContextScope scope(context_);
      driver().stream_synchronize(queue_->stream());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): after a failure, nothing is running
    }
  }

  void use_stream(std::optional<void*> stream) override { queue_->enter(stream); }
  void leave_stream() override { queue_->leave(); }

  std::unique_ptr<Session> capture(void* stream) const override {
    if (stream == nullptr) return nullptr;  // The legacy stream cannot be captured.
    const ContextScope scope(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(driver().stream_is_capturing(static_cast<CUstream>(stream), &status), "order a run on the given stream");
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return nullptr;
    if (driver().capture_info == nullptr)
      fail(ErrorKind::Unsupported, "capturing a run in a CUDA graph needs a driver of CUDA 11.3");
    return make_capture(compilation_, residents_, context_, static_cast<CUstream>(stream));
  }

  std::shared_ptr<MappedMemory> mapped_memory() const override {
    const ContextScope scope(context_);
    return PinnedPool::of({Device::Kind::Cuda, device_index_});
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return queue_->allocate(bytes, "a tensor"); }

  void upload(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    // The driver stages ordinary memory before it returns, but reads pinned memory later.
    const bool is_pinned = !is_ordinary_memory(from);
    std::unique_lock turn(upload_turn_, std::defer_lock);
    if (is_pinned && bytes >= kLeastBytesInTurn) {
      wait();  // or the others would wait for this stream's earlier work too
      turn.lock();
    }
    check(driver().upload(device_address(to), from, bytes, queue_->stream()), "copy to the GPU");
    if (is_pinned) wait();
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    const ContextScope scope(context_);
    // The driver waits for the stream before it copies to ordinary memory.
    if (faults_.can_cancel()) wait_or_cancel();
    if (bytes > 0) check(driver().download(to, device_address(from), bytes, queue_->stream()), "copy from the GPU");
    wait();
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    check(driver().copy(device_address(to), device_address(from), bytes, queue_->stream()), "copy on the GPU");
  }

  void run(const Program& program, const Arguments& arguments) override {
    const ContextScope scope(context_);
    const auto& own = static_cast<const CudaProgram&>(program);
    Plan* plan = plans_.find(own, *arguments.symbols);
    // Under a cap on memory there is none to spare.
    if (plan == nullptr)
      plan = &plans_.add(*arguments.symbols, *queue_,
                         [&](bool headroom) { return place(own, arguments, headroom && !budget_); });
    plan->run(arguments, queue_->stream());
  }

  std::vector<KernelTime> profile(const Program& program, const Arguments& arguments) override {
    const ContextScope scope(context_);
    const auto placement = place(static_cast<const CudaProgram&>(program), arguments, /*headroom=*/false);
    std::vector<Job> jobs = placement->jobs();
    JobProfiler profiler(arguments, compilation_.target.has(kDependentLaunch), queue_->stream());
    if (!arguments.after_node) return profiler.run(jobs);
    profiler.observe(jobs);
    wait();
    return {};
  }

  void lend_stream(const std::function<void(void*)>& work) override {
    const ContextScope scope(context_);
    work(queue_->stream());
  }

  void raise_fault() override {
    if (!faults_.any()) return;
    wait();
    faults_.raise();
  }

  void synchronize() override {
    wait();
    raise_fault();
  }

  std::vector<double> time(int count, const std::function<void()>& work) override {
    const ContextScope scope(context_);
    std::vector<Owned<CUevent>> marks(2 * static_cast<std::size_t>(count));
    std::ranges::generate(marks, [] { return make_event(true); });
    for (std::size_t i = 0; i < marks.size(); ++i) {
      if (i % 2 == 1) work();
      check(driver().event_record(marks[i].get(), queue_->stream()), "record an event");
    }
    synchronize();
    std::vector<double> times;
    for (std::size_t i = 0; i < marks.size(); i += 2) times.push_back(milliseconds_between(marks[i], marks[i + 1]));
    return times;
  }

  void charge_to(const std::shared_ptr<MemoryBudget>& budget) override { budget_ = budget; }

  void release_memory() override {
    const ContextScope scope(context_);
    wait();
    plans_.clear();
    arena_.reset();
    arena_bytes_ = 0;
    queue_->trim();
  }

 private:
  void wait() {
    const ContextScope scope(context_);
    if (faults_.can_cancel()) wait_or_cancel();
    check(driver().stream_synchronize(queue_->stream()), "finish a run");
  }

  void wait_or_cancel() try {
    while (driver().stream_query(queue_->stream()) == CUDA_ERROR_NOT_READY) {
      check_stop();
      std::this_thread::yield();
    }
  } catch (...) {
    faults_.cancel();
    driver().stream_synchronize(queue_->stream());
    faults_.clear();
    throw;
  }

  // Plans hold addresses in the arena, so they go with it. It grows by half at least, so that this stays rare.
  void reserve_arena(std::size_t bytes) {
    if (arena_ && bytes <= arena_bytes_) return;
    plans_.clear();
    arena_.reset();
    constexpr std::size_t kMostSlack = std::size_t{256} << 20U;
    const std::size_t size = budget_ ? bytes : std::max(bytes, arena_bytes_ + std::min(arena_bytes_ / 2, kMostSlack));
    arena_bytes_ = 0;
    const auto allocate = [&] { return queue_->allocate(size, "the activations"); };
    // Under a cap, the pool must not keep the old arena beside the new.
    if (budget_) queue_->trim();
    arena_ = budget_ ? budget_->charge(size, "the activations", allocate) : allocate();
    arena_bytes_ = size;
  }

  std::unique_ptr<Placement> place(const CudaProgram& program, const Arguments& arguments, bool headroom) {
    schedule::MemoryPlan memory = schedule::plan_memory(program.schedule(), *arguments.symbols, headroom);
    reserve_arena(program.regions().empty() ? memory.arena_bytes : program.arena_bytes(*arguments.symbols));
    auto placement = std::make_unique<Placement>(program, std::move(memory), *arguments.symbols, residents_,
                                                 faults_.words(), tickets_.get(), arena_.get());
    placement->bind(arguments);
    return placement;
  }

  const Compilation& compilation_;
  const Residents& residents_;
  CUcontext context_;
  int device_index_;
  std::shared_ptr<Queue> queue_;
  std::mutex& upload_turn_;
  std::shared_ptr<MemoryBudget> budget_;
  Faults faults_;
  std::shared_ptr<void> tickets_ = make_tickets(compilation_);
  std::shared_ptr<void> arena_;
  std::size_t arena_bytes_ = 0;
  PlanStore plans_;
};

}  // namespace

std::unique_ptr<Session> make_session(const Compilation& compilation, const Residents& residents, int device_index) {
  const ContextScope scope(working_context(device_index));
  return std::make_unique<CudaSession>(compilation, residents, device_index);
}

}  // namespace smelt::backends::cuda

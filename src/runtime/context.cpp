#include <malloc.h>

#include <algorithm>

#include "base/boundary.hpp"
#include "base/fail.hpp"
#include "base/memory_budget.hpp"
#include "base/notice.hpp"
#include "base/stop.hpp"
#include "runtime/nvtx.hpp"
#include "runtime/watcher.hpp"
#include "runtime/worker.hpp"

namespace smelt {
namespace {

using runtime::Worker;

// Each overflow hides those behind it. From the third on, ever more nodes are widened on suspicion, so that a deep
// network is compiled a few times and not once for each layer.
int reach_of_widening(int attempt) { return attempt < 2 ? 0 : 1 << std::min(attempt, 24); }

// A replay repeats only what the GPU did.
void check_capturable(const runtime::Plan& plan) {
  for (const runtime::Step& step : plan.steps) {
    for (const runtime::Plan& region : step.regions) check_capturable(region);
    const bool calls_host = step.node != nullptr && step.node->as<ir::HostCall>() != nullptr;
    if (!calls_host || step.takes_device_tensors) continue;
    fail(ErrorKind::Unsupported, "this run cannot be captured in a CUDA graph, as the host computes {}",
         step.node->origins.empty() ? "a part of it" : step.node->origins.front());
  }
}

void check_capturable(const Feeds& feeds, const RunOptions& options) {
  if (runtime::waits(options)) {
    fail(ErrorKind::Usage, "a run on a stream that is being captured must leave its outputs on the GPU and not wait");
  }
  for (const auto& [name, value] : feeds) {
    const auto on_host = [](const Tensor& tensor) { return tensor.device().is_cpu(); };
    const auto* tensor = std::get_if<Tensor>(&value);
    const auto* sequence = std::get_if<Sequence>(&value);
    if (tensor != nullptr ? on_host(*tensor) : sequence != nullptr && std::ranges::any_of(*sequence, on_host)) {
      fail(ErrorKind::Input, "input '{}' is on the host, but a run that is captured in a CUDA graph takes GPU tensors",
           name);
    }
  }
}

}  // namespace

class Context::Impl {
 public:
  explicit Impl(std::shared_ptr<const runtime::ExecutableSource> source)
      : engine_(std::move(source)), source_(engine_) {
    worker();
  }

  /// The one that has the runs so far.
  const std::shared_ptr<Worker>& worker() {
    if (worker_ == nullptr) {
      const auto executable = source_->executable();
      worker_ = std::make_shared<Worker>(executable, executable->backend->create_session());
    }
    return worker_;
  }

  /// Has `work` make one run on a worker, and again on a wider one for as long as that overflows.
  template <class Work>
  void run(const Feeds& feeds, const RunOptions& options, const char* label, const Work& work) try {
    const StopScope stop(options.should_stop);
    const runtime::NvtxRange range([&] { return label; });
    choose_source(feeds);
    if (auto session = options.stream ? worker()->session().capture(*options.stream) : nullptr) {
      check_capturable(feeds, options);
      check_capturable(worker_->executable()->plan);
      return work(*captured_.emplace_back(std::make_unique<Worker>(worker_->executable(), std::move(session))));
    }
    look_after_captured_runs();
    std::string widened;
    for (int attempt = 0; !try_run(options, work, attempt, widened);) ++attempt;
    if (widened.empty()) return;
    notify({.on_notice = options.on_notice},
           widened +
               " overflowed 16 bits, so the engine now keeps it in fp32, and ran again. Save the engine to keep that");
  } catch (...) {
    rethrow_for_caller();
  }

  void synchronize() try {
    worker()->synchronize();
    look_after_captured_runs();
  } catch (...) {
    rethrow_for_caller();
  }

  void release_memory() {
    worker()->release_memory();
    idle_worker_.reset();
    look_after_captured_runs();
  }

  Device device() { return worker()->transfers().device(); }

  void copy(const Tensor& to, const Tensor& from) {
    check_place(to);
    check_place(from);
    if (to.dtype() != from.dtype() || to.shape() != from.shape()) {
      fail(ErrorKind::Usage, "cannot copy {} {} into {} {}", name_of(from.dtype()), to_string(from.shape()),
           name_of(to.dtype()), to_string(to.shape()));
    }
    worker()->transfers().write(to, 0, from);
  }

  Tensor move(const Tensor& tensor, Device place) {
    check_place(tensor);
    if (tensor.device() == place || tensor.dtype() == DType::String) return tensor;
    Tensor copy = worker()->transfers().copy(tensor, place);
    worker_->synchronize();  // The copy may next be used on any stream.
    MemoryBudget::hand_over(copy.storage());
    return copy;
  }

 private:
  /// Turns to the engine or to its variant, whichever takes these feeds.
  void choose_source(const Feeds& feeds) {
    const auto variant = engine_->variant_for(feeds);
    if ((variant ? variant : engine_) == source_) return;
    if (worker_) worker_->synchronize();  // Each worker has a stream of its own.
    source_ = variant ? variant : engine_;
    std::swap(worker_, idle_worker_);
  }

  template <class Work>
  bool try_run(const RunOptions& options, const Work& work, int attempt, std::string& first_widened) {
    const bool is_stale = !source_->is_current(*worker()->executable());
    // An earlier run's overflow must reach the caller, and not be mended as if it were this one's.
    if (is_stale || (runtime::waits(options) && worker_->has_runs_under_way())) worker_->synchronize();
    // First, so that the old weights can go before the new ones come.
    if (is_stale) worker_.reset();
    const bool is_alone = !worker()->has_runs_under_way();
    try {
      work(*worker_);
      return true;
    } catch (const backends::Overflow& overflow) {
      if (!is_alone) throw;
      const bool is_own_doing = source_->widen(*worker_->executable(), overflow, reach_of_widening(attempt));
      if (is_own_doing && first_widened.empty()) first_widened = overflow.tensors().front().tensor;
      return false;
    }
  }

  /// Raises the faults of their replays, and frees those whose graphs are gone.
  void look_after_captured_runs() {
    for (const auto& captured : captured_) captured->session().raise_fault();
    std::erase_if(captured_, [](const auto& captured) { return !captured->session().is_captured(); });
  }

  void check_place(const Tensor& tensor) {
    if (!tensor.device().is_cpu() && tensor.device() != device()) {
      fail(ErrorKind::Usage, "the tensor is on {}, but the engine runs on {}", to_string(tensor.device()),
           to_string(device()));
    }
  }

  std::shared_ptr<const runtime::ExecutableSource> engine_;
  std::shared_ptr<const runtime::ExecutableSource> source_;  // the engine, or its variant
  std::shared_ptr<Worker> idle_worker_;                      // that of the other one
  std::shared_ptr<Worker> worker_;
  std::vector<std::unique_ptr<Worker>> captured_;
};

Context runtime::make_context(std::shared_ptr<const ExecutableSource> source) {
  return Context(std::make_unique<Context::Impl>(std::move(source)));
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Value> Context::run(const Feeds& feeds, const RunOptions& options) {
  std::vector<Value> outputs;
  impl_->run(feeds, options, "run", [&](Worker& worker) { outputs = worker.run(feeds, options, nullptr); });
  return outputs;
}

void Context::run_into(const Feeds& feeds, const RunOptions& options) {
  impl_->run(feeds, options, "run", [&](Worker& worker) { worker.run_into(feeds, options); });
}

void Context::synchronize() { impl_->synchronize(); }
Tensor Context::to_device(const Tensor& tensor) { return impl_->move(tensor, impl_->device()); }
Tensor Context::to_host(const Tensor& tensor) { return impl_->move(tensor, {}); }
void Context::copy(const Tensor& to, const Tensor& from) { impl_->copy(to, from); }

std::vector<double> Context::time(int count, const std::function<void()>& work) {
  if (count < 0) fail(ErrorKind::Usage, "cannot time {} calls: the count must not be negative", count);
  const std::shared_ptr<Worker> timed = impl_->worker();
  const std::vector<double> times = timed->session().time(count, work);
  // The clock was on the stream of a worker that a widening or a variant has replaced.
  return timed == impl_->worker() ? times : time(count, work);
}

void Context::release_memory() {
  impl_->release_memory();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Profile Context::profile(const Feeds& feeds) {
  Profile profile;
  impl_->run(feeds, {}, "profile", [&](Worker& worker) {
    runtime::Profiler profiler;
    worker.run(feeds, {}, &profiler);
    profile = profiler.take(worker.executable()->plan);
  });
  return profile;
}

std::vector<Value> Context::observe(const Feeds& feeds, Observer& observer) {
  std::vector<Value> outputs;
  impl_->run(feeds, {}, "profile", [&](Worker& worker) {
    runtime::Watcher watcher(worker.executable()->plan, observer, worker.session(), worker.transfers());
    runtime::Profiler profiler(&watcher);
    outputs = worker.run(feeds, {}, &profiler);
  });
  return outputs;
}

}  // namespace smelt

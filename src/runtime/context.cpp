#include <malloc.h>

#include <algorithm>

#include "base/boundary.hpp"
#include "base/fail.hpp"
#include "base/memory_budget.hpp"
#include "base/stop.hpp"
#include "runtime/engine_impl.hpp"
#include "runtime/executor.hpp"
#include "runtime/nvtx.hpp"
#include "runtime/steady_run.hpp"
#include "runtime/watcher.hpp"

namespace smelt {

class Context::Impl {
 public:
  explicit Impl(std::shared_ptr<const Engine::Impl> engine)
      : engine_(std::move(engine)),
        session_(engine_->backend->create_session()),
        transfers_(*session_, engine_->backend->device(), engine_->budget.get()),
        executor_(*session_, transfers_, engine_->model.symbol_names.size()),
        steady_(*engine_, *session_, transfers_) {
    if (engine_->budget) session_->charge_to(engine_->budget);
    for (const auto& fallback : engine_->model.defaults) executor_.upload_once(fallback.second);
  }

  backends::Session& session() { return *session_; }
  Device device() const { return transfers_.device(); }

  std::vector<Value> run(const Feeds& feeds, const RunOptions& options, runtime::Profiler* profiler) try {
    const StopScope stop(options.should_stop);
    const runtime::NvtxRange range([&] { return profiler != nullptr ? "profile" : "run"; });
    std::vector<Value> frame;
    frame.reserve(engine_->plan.slots.size());
    engine_->signature.bind_feeds(feeds, device(), frame, executor_.symbols());
    runtime::Delivery delivery(engine_->model.outputs, feeds, options, transfers_);
    session_->use_stream(options.stream);
    transfers_.start_run(!options.outputs_on_device);
    try {
      session_->raise_fault();
      std::vector<Value> outputs = executor_.run(engine_->plan, std::move(frame), delivery, profiler);
      if (!options.outputs_on_device) session_->synchronize();
      if (engine_->budget) std::ranges::for_each(outputs, stop_counting);
      return outputs;
    } catch (...) {
      abandon_run();
      throw;
    }
  } catch (...) {
    rethrow_for_caller();
  }

  void run_into(const Feeds& feeds, const RunOptions& options) try {
    if (!steady_.fits(feeds, options)) {
      check_all_given(options);
      steady_.forget();
      run(feeds, options, nullptr);
      steady_.learn(feeds, options, executor_.symbols());
      return;
    }
    const StopScope stop(options.should_stop);
    const runtime::NvtxRange range([] { return "run"; });
    session_->use_stream(options.stream);
    transfers_.start_run(!options.outputs_on_device);
    try {
      session_->raise_fault();
      steady_.run(feeds, options);
      if (!options.outputs_on_device) session_->synchronize();
    } catch (...) {
      abandon_run();
      throw;
    }
  } catch (...) {
    rethrow_for_caller();
  }

  void release_memory() {
    steady_.forget();
    session_->release_memory();
    transfers_.release_memory();
  }

  Profile profile(const Feeds& feeds) {
    runtime::Profiler profiler;
    run(feeds, {}, &profiler);
    return profiler.take(engine_->plan);
  }

  std::vector<Value> observe(const Feeds& feeds, Observer& observer) {
    runtime::Watcher watcher(engine_->plan, observer, *session_, transfers_);
    runtime::Profiler profiler(&watcher);
    return run(feeds, {}, &profiler);
  }

  void copy(const Tensor& to, const Tensor& from) {
    check_place(to);
    check_place(from);
    if (to.dtype() != from.dtype() || to.shape() != from.shape()) {
      fail(ErrorKind::Usage, "cannot copy {} {} into {} {}", name_of(from.dtype()), to_string(from.shape()),
           name_of(to.dtype()), to_string(to.shape()));
    }
    transfers_.write(to, 0, from);
  }

  Tensor move(const Tensor& tensor, Device place) {
    check_place(tensor);
    if (tensor.device() == place || tensor.dtype() == DType::String) return tensor;
    Tensor copy = transfers_.copy(tensor, place);
    session_->synchronize();  // The copy may next be used on any stream.
    MemoryBudget::hand_over(copy.storage());
    return copy;
  }

 private:
  static void stop_counting(const Value& output) {
    if (const auto* tensor = std::get_if<Tensor>(&output)) MemoryBudget::hand_over(tensor->storage());
    if (const auto* sequence = std::get_if<Sequence>(&output)) {
      for (const Tensor& element : *sequence) MemoryBudget::hand_over(element.storage());
    }
  }

  void check_all_given(const RunOptions& options) const {
    for (const Port& port : engine_->model.outputs) {
      if (options.outputs.contains(port.name)) continue;
      fail(ErrorKind::Input, "run_into needs a tensor for every output, but '{}' has none", port.name);
    }
  }

  void check_place(const Tensor& tensor) const {
    if (!tensor.device().is_cpu() && tensor.device() != device()) {
      fail(ErrorKind::Usage, "the tensor is on {}, but the engine runs on {}", to_string(tensor.device()),
           to_string(device()));
    }
  }

  /// Waits until nothing uses the caller's memory, and keeps this run's faults from being blamed on the next.
  void abandon_run() {
    try {
      session_->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is already on its way
    }
  }

  std::shared_ptr<const Engine::Impl> engine_;
  std::unique_ptr<backends::Session> session_;
  runtime::Transfers transfers_;
  runtime::Executor executor_;
  runtime::SteadyRun steady_;
};

Context Engine::create_context() const { return Context(std::make_unique<Context::Impl>(impl_)); }

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Value> Context::run(const Feeds& feeds, const RunOptions& options) {
  return impl_->run(feeds, options, nullptr);
}

void Context::run_into(const Feeds& feeds, const RunOptions& options) { impl_->run_into(feeds, options); }
void Context::synchronize() { impl_->session().synchronize(); }
Tensor Context::to_device(const Tensor& tensor) { return impl_->move(tensor, impl_->device()); }
Tensor Context::to_host(const Tensor& tensor) { return impl_->move(tensor, {}); }
void Context::copy(const Tensor& to, const Tensor& from) { impl_->copy(to, from); }

std::vector<double> Context::time(int count, const std::function<void()>& work) {
  if (count < 0) fail(ErrorKind::Usage, "cannot time {} calls: the count must not be negative", count);
  return impl_->session().time(count, work);
}

void Context::release_memory() {
  impl_->release_memory();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Profile Context::profile(const Feeds& feeds) { return impl_->profile(feeds); }
std::vector<Value> Context::observe(const Feeds& feeds, Observer& observer) { return impl_->observe(feeds, observer); }

}  // namespace smelt

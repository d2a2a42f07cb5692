#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "common.hpp"

namespace smelt::python {

/// Runs Python's signal handlers, which only the main thread may. What one raises stays set, for the call to raise.
bool is_interrupted();

/// Borrows the tensors of a dictionary of ready feeds.
Feeds view_feeds(nb::handle feeds);

/// Runs an engine on Python's values, from any number of threads.
///
/// A feed is ready if it is None, a dense NumPy array, a dense tensor of a framework with DLPack's C functions, a
/// DLPack capsule, `Memory`, or a list of those. Given another, the runs return None, and the Python side converts it.
class Runner {
 public:
  explicit Runner(Engine engine) : engine_(std::move(engine)) {}

  const Engine& engine() const { return engine_; }
  Engine& engine() { return engine_; }
  const nb::object& listener() const { return listener_; }
  /// Outputs are the feeds' framework's tensors. With only capsules on the GPU they are `Memory`; else NumPy arrays.
  nb::object run(nb::handle feeds, std::optional<std::uintptr_t> stream);
  /// Writes into `given`, a dictionary of `Memory`, and returns the other outputs: `Memory` if they stay on a GPU, else
  /// NumPy arrays. `should_stop` is None or a function.
  nb::object run_into(nb::handle feeds, const nb::dict& given, std::optional<std::uintptr_t> stream, bool on_device,
                      bool waits, nb::handle should_stop);
  nb::bytes serialize() const;
  nb::object profile(nb::handle feeds);
  void synchronize() { on_each_context(&Context::synchronize); }
  void release_memory() { on_each_context(&Context::release_memory); }
  /// `listener` is called with each notice of a run, once that has ended.
  void send_notices_to(nb::object listener) { listener_ = std::move(listener); }

 private:
  struct Worker {
    explicit Worker(Context own) : context(std::move(own)) {}
    std::mutex busy;
    Context context;
  };
  struct Lease {
    std::unique_lock<std::mutex> lock;
    Context& context;
  };

  /// The first idle context, or a new one. A lone thread so always gets the same, and meets its earlier faults.
  Lease lease();
  Worker* worker_at(std::size_t position);

  /// Calls `work` with a context and without the GIL.
  template <class Work>
  void with_context(RunOptions& options, const Work& work);
  /// Calls `work` with each context once that is idle, and without the GIL.
  void on_each_context(const std::function<void(Context&)>& work);

  Engine engine_;
  nb::object listener_;
  std::mutex growing_;
  std::deque<Worker> workers_;
};

}  // namespace smelt::python

#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/description.hpp"
#include "smelt/error.hpp"
#include "smelt/options.hpp"

namespace smelt {
class MemoryBudget;
}

namespace smelt::schedule {
struct Schedule;
}

namespace smelt::backends {

/// Named blobs that a back end wants back when its engine is loaded: its target and its compiled kernels.
using Artifacts = std::map<std::string, std::string>;

struct Settings {
  BuildOptions options;
  /// A likely value for every symbol of the model, to tune for.
  ir::Bindings hints;
  /// Which of the hints come from the user's shapes; the rest are guesses.
  std::vector<bool> hint_is_given;
  /// From a saved engine. They may be stale or for another target, so each is used only if it fits.
  Artifacts artifacts;
  /// Tensors that must not be narrowed, as `ir::Narrowing` names them, each with a count of nodes after it whose
  /// results must not be either.
  std::map<std::string, int> widened{};
  /// The origins of the products whose factors must not be rounded.
  std::set<std::string> exact_products{};
  /// If set, the CPU emulates a GPU, and this fuses and narrows a segment as for that one.
  std::function<void(ir::Graph&)> emulated_gpu{};
};

/// A finite value became infinite as it was narrowed. The run's results are void.
class Overflow : public Error {
 public:
  explicit Overflow(std::vector<ir::Narrowing> tensors);
  const std::vector<ir::Narrowing>& tensors() const { return tensors_; }

 private:
  std::vector<ir::Narrowing> tensors_;
};

/// Host memory that a device's kernels use in place, where the two share their memory, as on a Jetson.
class MappedMemory {
 public:
  virtual ~MappedMemory() = default;
  /// Whether kernels reach host memory at this very address.
  virtual bool holds(const void* data) const = 0;
  /// No kernel may be using the memory when it is dropped, but for one that precedes its next use.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Hands back what is not in use.
  virtual void trim() = 0;
};

/// A compiled segment: a graph whose symbols are all bound before it starts. Immutable, and shared by sessions.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::vector<KernelInfo> kernels() const = 0;
  virtual std::size_t arena_bytes(const ir::Bindings& symbols) const = 0;
  /// What its kernels compute. They are listed and timed in the order of its nodes, whose origins they carry.
  virtual const schedule::Schedule& schedule() const = 0;

  /// A branch or a loop body that the device steers by itself.
  struct Region {
    std::size_t node = 0;  ///< In the schedule.
    const char* role = "";
    const Program* program = nullptr;
  };
  /// In the order of their nodes. `arena_bytes` counts them, and `kernels` does not.
  virtual std::vector<Region> regions() const { return {}; }
};

struct Arguments {
  /// Dense tensors on the session's device, aligned to 16 bytes, in the order of the segment's inputs and outputs.
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  const ir::Bindings* symbols = nullptr;
  /// In a profile, receives the times of each run of one of the program's regions, or of theirs.
  std::function<void(const Program&, std::vector<KernelTime>)> on_region{};
  /// If set, a profile times nothing. It calls this once each node of the schedule is queued, with where each of the
  /// schedule's buffers starts on the device. A node's regions count as part of it.
  std::function<void(std::size_t node, std::span<void* const> buffers)> after_node{};
};

/// One context's share of a device: its queue, its arena and its plans for each shape. One thread uses it at a time.
/// Work is ordered, and may still be under way when a call returns, unless the call says otherwise.
class Session {
 public:
  virtual ~Session() = default;
  /// Orders what follows on a caller's stream, or on the session's own, and after all its earlier work.
  virtual void use_stream(std::optional<void*> stream) = 0;
  /// Ends the use of a caller's stream, which may then be destroyed. Later work still follows what was queued on it.
  virtual void leave_stream() {}
  /// If `stream` is being captured, a session for one run that goes into the caller's graph; else null.
  virtual std::unique_ptr<Session> capture(void* /*stream*/) const { return nullptr; }
  /// Whether a caller's graph still holds this session's run.
  virtual bool is_captured() const { return false; }
  /// Null unless the device shares the host's memory.
  virtual std::shared_ptr<MappedMemory> mapped_memory() const { return nullptr; }
  /// The memory may be dropped while work that uses it is queued, and may outlive the session.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// `from` may be reused on return.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for the copy.
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void run(const Program& program, const Arguments& arguments) = 0;
  /// Lets a custom operator queue work of its own on the device's stream. A CPU has none to give.
  virtual void lend_stream(const std::function<void(void* stream)>& /*work*/) {
    throw Error(ErrorKind::Internal, "this device has no stream for a custom operator");
  }
  /// As `run`, but kernel by kernel, and it waits.
  virtual std::vector<KernelTime> profile(const Program& program, const Arguments& arguments) = 0;
  /// Throws, once, a failed check or an `Overflow` of work that has ended. It does not wait.
  virtual void raise_fault() = 0;
  /// Waits, then raises any fault.
  virtual void synchronize() = 0;
  /// As `Context::time`.
  virtual std::vector<double> time(int count, const std::function<void()>& work) = 0;
  /// Counts the arena against `budget` from now on. Called before any run.
  virtual void charge_to(const std::shared_ptr<MemoryBudget>& /*budget*/) {}
  /// As `Context::release_memory`.
  virtual void release_memory() {}
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual Device device() const = 0;
  /// Whether a segment may hold this node. The runtime asks only about nodes on ranked numeric tensors that define no
  /// symbol, and never about Require or HostCall. It runs the rest itself.
  virtual bool takes(const ir::Graph& graph, const ir::Node& node) const = 0;
  /// The segment's outputs are distinct, and nodes produce them all. The program is usable after `finish`.
  virtual std::shared_ptr<const Program> compile(ir::Graph segment) = 0;
  /// Completes all the programs at once, so that their kernels compile side by side.
  virtual void finish() = 0;
  virtual Artifacts artifacts() const = 0;
  /// Fills in the target, the family and the count of kernels compiled.
  virtual void describe(Description& description) const = 0;
  /// Safe from several threads. Throws if the target is not present. The back end must outlive the session.
  virtual std::unique_ptr<Session> create_session() const = 0;
};

}  // namespace smelt::backends

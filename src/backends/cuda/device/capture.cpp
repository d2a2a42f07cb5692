#include "backends/cuda/device/capture.hpp"

#include "backends/cuda/device/faults.hpp"
#include "backends/cuda/device/launch_graph.hpp"
#include "backends/cuda/device/tickets.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

[[noreturn]] void refuse() {
  fail(
      ErrorKind::Unsupported,
      "this run cannot be captured in a CUDA graph, as the host must read a size or a condition that the GPU computes");
}

class Capture final : public Session {
 public:
  Capture(const Compilation& compilation, const Residents& residents, CUcontext context, CUstream stream)
      : compilation_(compilation), residents_(residents), context_(context), stream_(stream), faults_(compilation) {
    // The graph and its instances own this token, and the last of them drops it.
    using Token = std::shared_ptr<int>;
    auto token = std::make_unique<Token>(std::make_shared<int>());
    graphs_ = *token;
    CUuserObject object = nullptr;
    check(driver().user_object_create(
              &object, token.get(), [](void* dropped) { delete static_cast<Token*>(dropped); }, 1,
              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
          "join a capture");
    std::ignore = token.release();
    check(driver().graph_retain_object(frontier().graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), "join a capture");
  }

  bool is_captured() const override { return !graphs_.expired(); }
  void use_stream(std::optional<void*> /*stream*/) override {}

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const ContextScope scope(context_);
    return memory_.emplace_back(allocate_device(bytes, "a captured run"));
  }

  // Only constants and what follows from shapes come from the host. They go up now, and each replay copies them on.
  void upload(void* to, const void* from, std::size_t bytes) override {
    const ContextScope scope(context_);
    const std::shared_ptr<void> snapshot = allocate(bytes);
    const Owned<CUstream> aside = make_stream();
    check(driver().upload(device_address(snapshot.get()), from, bytes, aside.get()), "copy to the GPU");
    check(driver().stream_synchronize(aside.get()), "copy to the GPU");
    copy(to, snapshot.get(), bytes);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    const ContextScope scope(context_);
    check(driver().copy(device_address(to), device_address(from), bytes, stream_), "copy on the GPU");
  }

  void run(const Program& program, const Arguments& arguments) override {
    const ContextScope scope(context_);
    const auto& own = static_cast<const CudaProgram&>(program);
    if (const std::size_t bytes = own.arena_bytes(*arguments.symbols); arena_ == nullptr || bytes > arena_bytes_) {
      arena_ = allocate(bytes).get();
      arena_bytes_ = bytes;
    }
    Placement placement(own, schedule::plan_memory(own.schedule(), *arguments.symbols), *arguments.symbols, residents_,
                        faults_.words(), tickets_.get(), arena_);
    placement.bind(arguments);
    std::vector<Job> jobs = placement.jobs();
    if (jobs.empty()) return;
    const auto [graph, before] = frontier();
    const std::vector<CUgraphNode> ends =
        LaunchGraph::add_to(graph, before, jobs, compilation_.target.has(kDependentLaunch));
    std::vector<CUgraphNode> last;
    for (const std::size_t position : last_jobs(jobs)) last.push_back(ends[position]);
    check(driver().capture_update(stream_, last.data(), last.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "join a capture");
  }

  void lend_stream(const std::function<void(void*)>& work) override {
    const ContextScope scope(context_);
    work(stream_);
  }

  void raise_fault() override {
    if (faults_.any()) faults_.raise();
  }
  // Only the caller knows where its replays are queued.
  void synchronize() override { raise_fault(); }

  void download(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { refuse(); }
  std::vector<KernelTime> profile(const Program& /*program*/, const Arguments& /*arguments*/) override { refuse(); }
  std::vector<double> time(int /*count*/, const std::function<void()>& /*work*/) override { refuse(); }

 private:
  /// The graph so far, and the nodes that the stream's next work follows.
  struct Frontier {
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> nodes;
  };

  Frontier frontier() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
    check(driver().capture_info(stream_, &status, nullptr, &graph, &nodes, &count), "join a capture");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
      fail(ErrorKind::Usage, "the stream's capture had failed before this run");
    return {graph, {nodes, nodes + count}};
  }

  const Compilation& compilation_;
  const Residents& residents_;
  CUcontext context_;
  CUstream stream_;
  Faults faults_;
  std::shared_ptr<void> tickets_ = make_tickets(compilation_);
  std::weak_ptr<int> graphs_;
  std::vector<std::shared_ptr<void>> memory_;
  void* arena_ = nullptr;
  std::size_t arena_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Session> make_capture(const Compilation& compilation, const Residents& residents, CUcontext context,
                                      CUstream stream) {
  return std::make_unique<Capture>(compilation, residents, context, stream);
}

}  // namespace smelt::backends::cuda

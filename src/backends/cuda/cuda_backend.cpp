#include <algorithm>
#include <mutex>
#include <sstream>
#include <utility>

#include "backends/cuda/cubin_store.hpp"
#include "backends/cuda/device/discovery.hpp"
#include "backends/cuda/device/green_context.hpp"
#include "backends/cuda/device/session.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/ops/control_flow/control_flow.hpp"
#include "backends/cuda/prepare.hpp"
#include "backends/cuda/program.hpp"
#include "backends/cuda/target_choice.hpp"
#include "backends/cuda/tuning/tuner.hpp"
#include "backends/devices.hpp"
#include "base/any_locale.hpp"
#include "base/fail.hpp"
#include "passes/precision/narrow_weights.hpp"

namespace smelt::backends {
namespace cuda {
namespace {

constexpr const char* kOwnKernelsArtifact = "own kernels";

std::string tactics_artifact(std::size_t program) { return fmt::format("tactics/{}", program); }

// A line for each tuned step: its node, and the name of its tactic.
std::string write_tactics(const CudaProgram& program) {
  std::string text;
  for (const Step& step : program.steps()) {
    if (!step.tuned.empty()) text += fmt::format("{} {}\n", step.node, step.tuned);
  }
  return text;
}

// Engines of Smelt 0.1 store these words.
void respell(std::string& tactic) {
  for (const auto& [stored, current] : {std::pair<std::string_view, std::string_view>{" shared", " cooperative"},
                                        {" alternating", " ping-pong"},
                                        {" split ", " split-K "},
                                        {" twinned", " multicast"},
                                        {" patches", " halo"}}) {
    if (const std::size_t at = tactic.find(stored); at != std::string::npos) tactic.replace(at, stored.size(), current);
  }
}

std::map<int, std::string> read_tactics(const Artifacts& artifacts, std::size_t program) {
  std::map<int, std::string> tactics;
  const auto saved = artifacts.find(tactics_artifact(program));
  auto lines = with_plain_numbers(std::istringstream(saved != artifacts.end() ? saved->second : ""));
  for (int node = 0; lines >> node >> std::ws;) {
    std::getline(lines, tactics[node]);
    respell(tactics[node]);
  }
  return tactics;
}

// Where the user gave no shape, sizes from small to large each get their say in the choice of tiles.
std::vector<ir::Bindings> spread_hints(const Target& target, const Settings& settings) {
  std::vector<ir::Bindings> hints{settings.hints};
  // A Jetson's few multiprocessors are full at the smallest of them, and its cores are slow to compile more.
  if (is_jetson(target)) return hints;
  for (const std::int64_t scale : {8, 64}) {
    ir::Bindings larger = settings.hints;
    for (std::size_t symbol = 0; symbol < larger.size(); ++symbol) {
      const bool is_guess = symbol >= settings.hint_is_given.size() || !settings.hint_is_given[symbol];
      if (is_guess) larger[symbol] = std::max(larger[symbol], scale);
    }
    if (larger != hints.back()) hints.push_back(std::move(larger));
  }
  return hints;
}

// A Jetson's cores are slow to compile, but one who tunes has time. A saved engine keeps to the plan that it has code
// for.
bool spares_kernels(const Target& target, const Settings& settings) {
  const bool wants_own = settings.artifacts.empty()
                             ? settings.options.own_kernels || settings.options.tuning_seconds > 0
                             : settings.artifacts.contains(kOwnKernelsArtifact);
  return is_jetson(target) && !wants_own;
}

Compilation compilation_for(const Target& target, const Settings& settings) {
  return {.target = target,
          .precision = settings.options.precision,
          .hints = spread_hints(target, settings),
          .pins = passes::Pins(settings.options.fp32_nodes, settings.exact_products),
          .widened = settings.widened,
          .spares_kernels = spares_kernels(target, settings)};
}

// A Jetson seldom has room for a tensor that needs the entry with 64-bit indices, so there the kernel keeps its source
// and that entry waits for its first use.
std::string take_source(Kernel& kernel, const Target& target) {
  const std::size_t wide = is_jetson(target) ? kernel.source.rfind(kWideEntryName) : std::string::npos;
  if (wide == std::string::npos) return std::exchange(kernel.source, {});
  return kernel.source.substr(0, kernel.source.rfind("extern \"C\"", wide));
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Settings settings, int device_index)
      : settings_(std::move(settings)),
        device_index_(device_index),
        present_(present_target(device_index)),
        compilation_(compilation_for(choose_target(settings_, present_), settings_)),
        cubins_(compilation_.target, settings_) {
    if (compilation_.target.is_confined) check_confinement(compilation_.target, device_index);
  }

  Device device() const override { return {Device::Kind::Cuda, device_index_}; }
  bool takes(const ir::Graph& graph, const ir::Node& node) const override {
    return node.regions().empty() ||
           (compilation_.target.has_conditionals && can_steer_on_device(graph, node) && cubins_.can_set_conditions());
  }

  std::shared_ptr<const Program> compile(ir::Graph segment) override { return add_program(std::move(segment)); }

  void finish() override {
    if (settings_.options.tuning_seconds > 0 && !target_is_present()) {
      fail(ErrorKind::Usage, "tuning needs the GPU that the engine is for, {}: build it there, or leave tuning out",
           compilation_.target.name());
    }
    // A saved engine keeps the choices for which it holds the code.
    if (settings_.artifacts.empty()) tune(programs_, compilation_, settings_, cubins_, device_index_);
    for_each_kernel([&](Kernel& kernel) { kernel.key = cubins_.request(take_source(kernel, compilation_.target)); });
    if (!std::ranges::all_of(compilation_.weights.entries(), &Weight::is_verbatim)) {
      packer_key_ = cubins_.request(weight_packer_source());
    }
    cubins_.complete();
    settings_.artifacts.clear();
  }

  Artifacts artifacts() const override {
    Artifacts saved;
    cubins_.record(saved);
    if (is_jetson(compilation_.target) && !compilation_.spares_kernels) saved[kOwnKernelsArtifact] = "1";
    const auto save = [&](const std::string& key) {
      saved.emplace(CubinStore::artifact_name(key), cubins_.cubin(key));
    };
    for_each_kernel([&](const Kernel& kernel) { save(kernel.key); });
    if (!packer_key_.empty()) save(packer_key_);
    for (std::size_t i = 0; i < programs_.size(); ++i) {
      if (std::string text = write_tactics(*programs_[i]); !text.empty()) saved.emplace(tactics_artifact(i), text);
    }
    return saved;
  }

  void describe(Description& description) const override {
    description.target = compilation_.target.name();
    description.family = compilation_.target.family_name();
    description.kernels_compiled = cubins_.compiled_count();
    const bool steers = std::ranges::any_of(programs_, [](const auto& program) { return !program->regions().empty(); });
    description.stored_targets = {{description.target, oldest_driver(cubins_.cuda_version(), steers)}};
  }

  std::unique_ptr<Session> create_session() const override {
    if (!target_is_present()) {
      fail(ErrorKind::Device, "this engine was built for {}, but {}. Save it, and load it where it is to run",
           compilation_.target.name(),
           present_ ? "the GPU is " + present_->name() : cuda_obstacle(device_index_, false).value_or(""));
    }
    if (cubins_.cuda_version() > compilation_.target.driver) {
      fail(ErrorKind::Device, "these kernels need a driver of CUDA {}, and this one is of CUDA {}. {}",
           cubins_.cuda_version(), compilation_.target.driver, how_to_get_nvrtc(compilation_.target.driver));
    }
    const std::scoped_lock lock(mutex_);
    // Every session works in the context that holds the kernels and the weights.
    if (!residents_) context_ = working_context(device_index_);
    driver();  // After a fork, it names that as the cause.
    if (is_gone(context_)) fail(ErrorKind::Device, "this engine's CUDA context is gone: load the engine again");
    const ContextScope scope(context_);
    if (!residents_) residents_ = move_in();
    return make_session(compilation_, *residents_, device_index_);
  }

 private:
  std::shared_ptr<CudaProgram> add_program(ir::Graph segment) {
    passes::absorb_weight_casts(segment);
    const std::size_t position = programs_.size();
    programs_.emplace_back();
    auto program =
        std::make_shared<CudaProgram>(compilation_, std::move(segment), read_tactics(settings_.artifacts, position),
                                      [this](ir::Graph region) { return add_program(std::move(region)).get(); });
    return programs_[position] = std::move(program);
  }

  bool target_is_present() const { return present_ && present_->capability == compilation_.target.capability; }

  template <class Visit>
  void for_each_kernel(Visit visit) const {
    for (const auto& program : programs_) {
      for (Step& step : program->steps()) {
        std::ranges::for_each(step.alternatives, visit);
        if (step.advance) visit(*step.advance);
      }
    }
  }

  // Left until the first session, so that building and inspecting an engine take no GPU memory.
  std::unique_ptr<Residents> move_in() const {
    auto residents = std::make_unique<Residents>();
    std::vector<const Kernel*> kernels;
    for_each_kernel([&](const Kernel& kernel) { kernels.push_back(&kernel); });
    residents->load(kernels, compilation_.weights, cubins_);
    return residents;
  }

  Settings settings_;
  int device_index_;
  std::optional<Target> present_;
  Compilation compilation_;
  CubinStore cubins_;
  std::vector<std::shared_ptr<CudaProgram>> programs_;
  std::string packer_key_;
  mutable std::mutex mutex_;
  mutable CUcontext context_ = nullptr;
  mutable std::unique_ptr<Residents> residents_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const Settings& settings, int device_index) {
  return std::make_unique<cuda::CudaBackend>(settings, device_index);
}

std::function<void(ir::Graph&)> cuda_arithmetic(const Settings& settings) {
  cuda::Target target = cuda::targets_named(settings.options.arch.empty() ? "sm_90" : settings.options.arch).front();
  if (settings.options.multiprocessors > 0) target.multiprocessors = settings.options.multiprocessors;
  return [start = cuda::compilation_for(target, settings)](ir::Graph& segment) {
    cuda::Compilation compilation = start;
    cuda::plan_arithmetic(compilation, segment);
  };
}

}  // namespace smelt::backends

#include "backends/cuda/tuning/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>

#include "backends/cuda/tuning/test_bench.hpp"
#include "backends/cuda/tuning/timing_cache.hpp"
#include "base/fail.hpp"
#include "base/stop.hpp"

namespace smelt::backends::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// In a shorter program a kernel's time depends on its neighbours, and the whole is steady enough to show how.
constexpr double kLongestProgramTimedWhole = 1.0;  // milliseconds
constexpr double kLeastGain = 1e-4;                // milliseconds
constexpr std::size_t kFinalists = 8;
constexpr double kShareForTimingWhole = 0.25;

struct Trial {
  const Kernel* kernel;
  std::size_t tactic;
  double milliseconds;
};

// The steps of a program that do the same work, and so share a tactic.
struct Problem {
  std::string key;
  std::vector<std::size_t> steps{};
  std::vector<Tactic> tactics{};
  std::size_t tried = 0;
  std::vector<Trial> trials{};  // the fastest first

  // What another trial is likely to gain. It falls as the cost model's favourites are used up.
  double promise() const {
    if (tried == tactics.size()) return 0;
    const double total = trials.empty() ? 1e3 : trials.front().milliseconds * static_cast<double>(steps.size());
    return total / static_cast<double>((tried + 1) * (tried + 1));
  }
};

// The untuned kernel says all that matters about a step, once its sizes are filled in.
std::string key_of(const Kernel& kernel, const ir::Bindings& symbols, const Target& target, const CubinStore& cubins) {
  ir::Shape sizes = kernel.scalars;
  sizes.push_back(kernel.blocks);
  for (const TensorMapSpec& map : kernel.maps) {
    sizes.insert(sizes.end(), map.sizes.begin(), map.sizes.end());
    sizes.insert(sizes.end(), map.strides.begin(), map.strides.end());
  }
  return cubins.key_of(kernel.source + ir::to_string(ir::to_shape(ir::evaluate(sizes, symbols))) + serialize(target));
}

std::vector<Problem> find_problems(const CudaProgram& program, const Compilation& compilation,
                                   const CubinStore& cubins) {
  const ir::Bindings& symbols = compilation.hints.front();
  std::vector<Problem> problems;
  for (std::size_t i = 0; i < program.steps().size(); ++i) {
    const Step& step = program.steps()[i];
    const ir::Graph& graph = program.schedule().graph;
    const DType dtype = graph.dtype(graph.nodes[static_cast<std::size_t>(step.node)].outputs.front());
    const Kernel& kernel = step.alternatives.front();
    if (!is_factor_type(dtype) || step.is_shortcut || !step.runs_at(symbols) || graph.likely(kernel.blocks) <= 0) {
      continue;
    }
    // A shared kernel depends on the rest of its model.
    const std::vector<Tactic> own =
        compilation.spares_kernels ? program.tactics(step.node, symbols) : std::vector<Tactic>{};
    const std::string key = key_of(own.empty() ? kernel : own.front().kernel(), symbols, compilation.target, cubins);
    auto found = std::ranges::find(problems, key, &Problem::key);
    if (found == problems.end()) found = problems.insert(found, {key, {}, program.tactics(step.node, symbols)});
    found->steps.push_back(i);
  }
  std::erase_if(problems, [](const Problem& problem) { return problem.tactics.size() < 2; });
  return problems;
}

// Gives the problem's steps the tactic of that name, if they have one.
bool adopt(CudaProgram& program, const Problem& problem, const std::string& name, const ir::Bindings& symbols) {
  if (std::ranges::find(problem.tactics, name, &Tactic::name) == problem.tactics.end()) return false;
  for (const std::size_t position : problem.steps) {
    Step& step = program.steps()[position];
    const std::vector<Tactic> own = program.tactics(step.node, symbols);
    if (const auto found = std::ranges::find(own, name, &Tactic::name); found != own.end())
      program.adopt(step, *found, true);
  }
  return true;
}

class Search {
 public:
  Search(const CudaProgram& program, std::vector<Problem>& problems, const Compilation& compilation,
         const BuildOptions& options, CubinStore& cubins)
      : program_(program), problems_(problems), compilation_(compilation), options_(options), cubins_(cubins) {}

  void run(Seconds budget) {
    const Clock::time_point start = Clock::now();
    for (const Step& step : program_.steps()) in_use_.push_back(keep(step.alternatives.front()));
    cubins_.request(weight_packer_source());
    const std::string comparer = cubins_.request(comparer_source());
    load_new_kernels();
    TestBench bench(program_, compilation_.target, symbols(), residents_, cubins_.cubin(comparer));
    const bool is_short = bench.time_all(in_use_) < kLongestProgramTimedWhole;
    const Seconds for_rounds = budget * (is_short ? 1 - kShareForTimingWhole : 1);
    // The first round only times the kernels in hand. Each later one is sized to fit at the pace of the last.
    try_round(bench, problems_.size());
    for (double count = 16; count >= 4 && Clock::now() - start < for_rounds;) {
      const Clock::time_point before = Clock::now();
      const std::size_t tried = try_round(bench, static_cast<std::size_t>(count));
      const Clock::time_point now = Clock::now();
      count = std::min(192.0, 0.8 * static_cast<double>(tried) * ((for_rounds - (now - start)) / (now - before)));
      check_stop();
      if (options_.on_progress) {
        options_.on_progress({"tuning", static_cast<std::size_t>(Seconds(now - start).count()),
                              static_cast<std::size_t>(budget.count()) + 1});
      }
    }
    if (is_short) compare_in_place(bench, start + std::chrono::duration_cast<Clock::duration>(budget));
  }

 private:
  const ir::Bindings& symbols() const { return compilation_.hints.front(); }

  const Kernel* keep(Kernel kernel) {
    kernel.key = cubins_.request(std::move(kernel.source));
    return unloaded_.emplace_back(&kernels_.emplace_back(std::move(kernel)));
  }

  void load_new_kernels() {
    cubins_.complete();
    residents_.load(std::exchange(unloaded_, {}), compilation_.weights, cubins_);
  }

  std::size_t try_round(TestBench& bench, std::size_t count) {
    std::map<std::size_t, std::pair<Problem*, std::vector<const Kernel*>>> by_step;
    std::size_t chosen = 0;
    for (; chosen < count; ++chosen) {
      Problem& problem = *std::ranges::max_element(problems_, {}, &Problem::promise);
      if (problem.promise() == 0) break;
      auto& [owner, candidates] = by_step[problem.steps.front()];
      owner = &problem;
      candidates.push_back(keep(problem.tactics[problem.tried++].kernel()));
    }
    load_new_kernels();
    bench.restart();
    for (std::size_t position = 0; position < in_use_.size(); ++position) {
      const Step& step = program_.steps()[position];
      if (const auto found = by_step.find(position); found != by_step.end()) {
        const auto& [problem, candidates] = found->second;
        record(*problem, candidates, bench.try_out(step, *in_use_[position], candidates));
      } else {
        bench.run(step, *in_use_[position]);
      }
    }
    return chosen;
  }

  void record(Problem& problem, const std::vector<const Kernel*>& kernels,
              const std::vector<std::optional<double>>& times) const {
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      if (const std::optional<double>& time = times[i]) {
        problem.trials.push_back({kernels[i], problem.tried - kernels.size() + i, *time});
      } else if (options_.on_notice) {
        options_.on_notice(fmt::format("tuning left out a kernel whose result differed. Please report this: {} {}",
                                       kernels[i]->info.name, kernels[i]->info.detail));
      }
    }
    std::ranges::stable_sort(problem.trials, {}, &Trial::milliseconds);
  }

  std::vector<const Kernel*> with_tactic(std::vector<const Kernel*> kernels, const Problem& problem,
                                         const Trial& trial) {
    for (const std::size_t position : problem.steps) {
      kernels[position] = keep(program_.tactics(program_.steps()[position].node, symbols()).at(trial.tactic).kernel());
    }
    load_new_kernels();
    return kernels;
  }

  void compare_in_place(TestBench& bench, Clock::time_point deadline) {
    std::vector<Problem*> order;
    for (Problem& problem : problems_) {
      // The cost model's choice is in place, and must be beaten there.
      const auto untuned = std::ranges::find(problem.trials, std::size_t{0}, &Trial::tactic);
      if (untuned == problem.trials.end()) continue;
      std::rotate(problem.trials.begin(), untuned, untuned + 1);
      order.push_back(&problem);
    }
    std::ranges::sort(order, std::greater{}, [](const Problem* problem) {
      return problem->trials.front().milliseconds * static_cast<double>(problem->steps.size());
    });
    for (Problem* problem : order) {
      double best = bench.time_all(in_use_);
      for (std::size_t i = 1; i < std::min(problem->trials.size(), kFinalists) && Clock::now() < deadline; ++i) {
        std::vector<const Kernel*> kernels = with_tactic(in_use_, *problem, problem->trials[i]);
        if (const double time = bench.time_all(kernels); time < best - kLeastGain) {
          best = time;
          in_use_ = std::move(kernels);
          std::swap(problem->trials.front(), problem->trials[i]);
        }
      }
    }
  }

  const CudaProgram& program_;
  std::vector<Problem>& problems_;
  const Compilation& compilation_;
  const BuildOptions& options_;
  CubinStore& cubins_;
  Residents residents_;
  std::deque<Kernel> kernels_;
  std::vector<const Kernel*> unloaded_;
  std::vector<const Kernel*> in_use_;  // by step
};

// Guessed sizes need not fit together, and a kernel that ran at them could leave its tensors.
bool has_given_shape(const CudaProgram& program, const Settings& settings) {
  return std::ranges::all_of(program.symbols(), [&](int symbol) {
    return symbol < std::ssize(settings.hint_is_given) && settings.hint_is_given[static_cast<std::size_t>(symbol)];
  });
}

void remember(TimingCache& cache, const CudaProgram& program, const Problem& problem) {
  const KernelInfo& info = program.steps()[problem.steps.front()].alternatives.front().info;
  TimingCache::Entry entry{info.name + " " + info.detail, {}};
  for (const Trial& trial : problem.trials) {
    const Tactic& tactic = problem.tactics[trial.tactic];
    entry.timings.push_back({tactic.name, 1e3 * trial.milliseconds, tactic.features ? tactic.features() : ""});
  }
  cache.add(problem.key, std::move(entry));
}

}  // namespace

void tune(std::span<const std::shared_ptr<CudaProgram>> programs, const Compilation& compilation,
          const Settings& settings, CubinStore& cubins, int device_index) {
  const BuildOptions& options = settings.options;
  const bool uses_folder = options.timing_cache.empty() && cubins.folder();
  TimingCache cache =
      uses_folder ? TimingCache(*cubins.folder(), options.on_notice) : TimingCache(options.timing_cache);
  if (cache.empty() && options.tuning_seconds <= 0) return;
  const Clock::time_point start = Clock::now();
  std::size_t steps_left = 0;
  for (const auto& program : programs) steps_left += program->steps().size();
  bool lacks_shape = false;
  for (const auto& program : programs) {
    const Seconds left = Seconds(options.tuning_seconds) - (Clock::now() - start);
    const double share =
        static_cast<double>(program->steps().size()) / static_cast<double>(std::max<std::size_t>(steps_left, 1));
    steps_left -= program->steps().size();
    std::vector<Problem> problems = find_problems(*program, compilation, cubins);
    std::erase_if(problems, [&](const Problem& problem) {
      const TimingCache::Entry* known = cache.find(problem.key);
      return known != nullptr && adopt(*program, problem, known->timings.front().tactic, compilation.hints.front());
    });
    if (left.count() <= 0) continue;
    if (!has_given_shape(*program, settings)) {
      // At a guessed size of one row, a shortcut may have taken the place of all that could be tuned.
      lacks_shape |= !problems.empty() || std::ranges::any_of(program->steps(), &Step::is_shortcut);
      continue;
    }
    if (problems.empty()) continue;
    const ContextScope scope(working_context(device_index));
    Search(*program, problems, compilation, options, cubins).run(left * share);
    for (const Problem& problem : problems) {
      // One trial is no comparison, and must not keep a later build from making one.
      if (problem.trials.size() < 2) continue;
      remember(cache, *program, problem);
      adopt(*program, problem, problem.tactics[problem.trials.front().tactic].name, compilation.hints.front());
    }
  }
  for (const auto& program : programs) program->check_accesses();
  if (lacks_shape && options.on_notice) {
    options.on_notice("kernels whose sizes are not known were not tuned: give the shapes of all the inputs");
  }
  cache.save();
}

}  // namespace smelt::backends::cuda

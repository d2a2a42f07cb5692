#include "backends/cuda/device/plan.hpp"

#include <algorithm>
#include <utility>

namespace smelt::backends::cuda {
namespace {

std::uint64_t bit_of(int symbol) { return std::uint64_t{1} << (static_cast<unsigned>(symbol) % 64); }

std::uint64_t symbols_in(std::span<const ir::Expr> sizes) {
  std::uint64_t mask = 0;
  for (const ir::Expr& size : sizes)
    ir::for_each_leaf(size, [&](const ir::Atom& symbol) { mask |= bit_of(symbol.id); });
  return mask;
}

std::uint64_t symbols_in(const Kernel& kernel) {
  std::uint64_t mask = symbols_in({&kernel.blocks, 1}) | symbols_in(kernel.scalars) | symbols_in(kernel.index_ranges);
  for (const Address& pointer : kernel.pointers) mask |= symbols_in({&pointer.byte_offset, 1});
  for (const TensorMapSpec& map : kernel.maps) {
    mask |= symbols_in({&map.base.byte_offset, 1}) | symbols_in(map.sizes) | symbols_in(map.strides);
    if (map.windows) mask |= symbols_in(map.windows->first_corner) | symbols_in(map.windows->counts);
  }
  return mask;
}

// Costs cannot be compared, so a step that has a choice stands alone.
bool are_sized_alike(const Step& a, const Step& b) {
  return a.alternatives.size() == 1 && b.alternatives.size() == 1 && a.runs == b.runs &&
         LaunchSizes::are_shared(a.alternatives.front(), b.alternatives.front());
}

}  // namespace

Plan::Plan(const CudaProgram& program, std::unique_ptr<Placement> placement, const ir::Bindings& symbols, Queue& queue)
    : program_(&program),
      placement_(std::move(placement)),
      graph_(placement_->jobs(), program.compilation().target.has(kDependentLaunch)),
      symbols_(symbols) {
  graph_.allocate_table(queue);
  note_free_buffers();
  note_free_steps();
}

void Plan::note_free_buffers() {
  const std::vector<schedule::Buffer>& buffers = program_->schedule().buffers;
  for (std::size_t id = 0; id < buffers.size(); ++id) {
    const ir::Expr& count = buffers[id].element_count;
    if (buffers[id].kind != schedule::Buffer::Kind::Arena || !count.has_symbols()) continue;
    const std::size_t capacity = placement_->memory().sizes[id] / size_of(buffers[id].dtype);
    const auto alike = std::ranges::find(free_buffers_, count, &FreeBuffers::element_count);
    if (alike == free_buffers_.end()) {
      free_buffers_.push_back({count, capacity, symbols_in({&count, 1})});
    } else {
      alike->capacity = std::min(alike->capacity, capacity);
    }
  }
}

void Plan::note_free_steps() {
  std::size_t next_job = 0;
  for (const Step& step : program_->steps()) {
    FreeSteps own{.first = &step, .gate = symbols_in({&step.runs, 1})};
    if (next_job < graph_.jobs().size() && graph_.jobs()[next_job].step == &step) own.jobs = {next_job++};
    for (const Kernel& kernel : step.alternatives) own.symbols |= symbols_in(kernel);
    if ((own.symbols | own.gate) == 0) continue;
    const auto alike = std::ranges::find_if(free_steps_, [&](const FreeSteps& others) {
      return others.symbols == own.symbols && are_sized_alike(*others.first, step);
    });
    if (alike == free_steps_.end()) {
      free_steps_.push_back(std::move(own));
    } else if (!own.jobs.empty()) {
      alike->jobs.push_back(own.jobs.front());
    }
  }
}

Plan::SymbolMask Plan::changes(const ir::Bindings& symbols) const {
  SymbolMask mask = 0;
  for (const int symbol : program_->symbols()) {
    if (symbols.at(static_cast<std::size_t>(symbol)) != symbols_[static_cast<std::size_t>(symbol)])
      mask |= bit_of(symbol);
  }
  return mask;
}

bool Plan::serves(const ir::Bindings& symbols) const {
  const SymbolMask changed = changes(symbols);
  const auto fits = [&](const FreeBuffers& free) {
    return (free.symbols & changed) == 0 ||
           static_cast<std::size_t>(ir::evaluate(free.element_count, symbols)) <= free.capacity;
  };
  const auto stays = [&](const FreeSteps& free) {
    if (((free.symbols | free.gate) & changed) == 0) return true;
    if (!free.first->runs_at(symbols)) return free.jobs.empty();
    const Kernel& kernel = free.first->choose(symbols);
    const std::int64_t blocks = ir::evaluate(kernel.blocks, symbols);
    if (free.jobs.empty()) return blocks <= 0;
    return blocks > 0 && blocks <= INT32_MAX && &kernel == &graph_.jobs()[free.jobs.front()].launch.kernel();
  };
  return std::ranges::all_of(free_buffers_, fits) && std::ranges::all_of(free_steps_, stays);
}

void Plan::run(const Arguments& arguments, CUstream stream) {
  const ir::Bindings& symbols = *arguments.symbols;
  const bool has_moved = placement_->bind(arguments);
  if (const SymbolMask changed = changes(symbols); changed != 0) {
    // Should a patch fail, the next run must not take any kernel's sizes for granted.
    std::ranges::fill(symbols_, INT64_MIN);
    for (const FreeSteps& free : free_steps_) {
      if (free.jobs.empty() || (free.symbols & changed) == 0) continue;
      const LaunchSizes sizes(graph_.jobs()[free.jobs.front()].launch.kernel(), symbols);
      for (const std::size_t job : free.jobs) graph_.resize(job, sizes, symbols);
    }
    symbols_ = symbols;
  }
  if (has_moved) graph_.update(symbols);
  graph_.enqueue(stream);
}

}  // namespace smelt::backends::cuda

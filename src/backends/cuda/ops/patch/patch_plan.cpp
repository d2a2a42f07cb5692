#include "backends/cuda/ops/patch/patch_plan.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "backends/cuda/ops/depthwise/depthwise.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cuda {
namespace {

using Kind = PatchLink::Kind;

constexpr std::array<int, 8> kSides{1, 4, 7, 8, 10, 14, 16, 32};
constexpr std::int64_t kWidestPatch = 64;  // of a band
constexpr std::array<int, 6> kSlabWidths{16, 32, 48, 64, 80, 96};
// With 128 registers each.
constexpr int kMostThreads = 512;

// In cycles, for a whole multiprocessor and for a lone warp. Fitted to 269 chains on an H200, which they meet within
// 11%.
constexpr double kProduct = 2.1;
constexpr double kFragmentRead = 5.2;
constexpr double kInstruction = 0.32;
constexpr double kLoneProduct = 9;
constexpr double kLoneInstruction = 2.4;
constexpr double kBarrier = 150;
constexpr double kLaunch = 2800;
constexpr double kExposedWeights = 0.7;

struct Time {
  double busy = 0;
  double lone = 0;
  double bytes = 0;
};

// What a link's time depends on, beside its patches.
struct Arithmetic {
  double of_result = 0;  // instructions
  double loaded_bytes = 0;
};

int pieces(int count, int piece) { return (count + piece - 1) / piece; }
double real_count(std::int64_t count) { return static_cast<double>(std::max<std::int64_t>(count, 1)); }
int padded(int channels) { return 16 * pieces(channels, 16); }

Arithmetic arithmetic_of(const PatchLink& link) {
  const Lowering& lowering = link.link.lowering;
  const ir::Graph& graph = lowering.graph();
  const ir::Body& body = *lowering.node.body();
  const double terms = link.kind == Kind::Map ? passes::likely_count(graph, lowering.node.as<ir::Map>()->reduced) : 1;
  Arithmetic own{3 + 0.4 * passes::arithmetic_cost(body) * terms};
  for (const ir::Instruction& load : body.instructions) {
    if (load.op != ir::Op::Load) continue;
    const ir::ValueId value = lowering.input(load.operand);
    own.of_result += 2 * terms;
    const double share = passes::likely_count(graph, graph.shape(value)) / passes::likely_count(graph, link.shape());
    if (value != link.input)
      own.loaded_bytes += std::min(share, terms) * static_cast<double>(size_of(graph.dtype(value)));
  }
  return own;
}

Time conv_time(const PatchLink& link, const PatchStep& step, int threads, const Arithmetic& arithmetic) {
  const int items = pieces(step.result.pixels(), 16 * step.rows) * (step.result.channels / step.columns);
  const double slices = link.taps() * step.input.channels / 16.0;
  const double products = slices * step.rows * step.columns / 8;
  // With an even stride, pairs of pixels meet in their banks.
  const double reads = slices * (step.rows * (link.windows[1].stride % 2 == 0 ? 2 : 1) + step.columns / 16.0);
  const double finish = 40 + step.rows * (40 + step.columns / 2.0 * (arithmetic.of_result + 6.0 / step.run));
  return {items * (std::max(products * kProduct, reads * kFragmentRead) + finish * kInstruction),
          pieces(items, threads / 32) * (products * kLoneProduct + (reads + finish) * kLoneInstruction + kBarrier)};
}

Time threads_time(int items, int threads, double instructions) {
  return {pieces(items, 32) * instructions * kInstruction, pieces(items, threads) * instructions * kLoneInstruction};
}

Time depthwise_time(const PatchLink& link, const PatchStep& step, int threads, const Arithmetic& arithmetic) {
  const int results = step.rows * step.columns;
  const int loads = link.windows[0].input_size(step.rows) * link.windows[1].input_size(step.columns);
  return threads_time(
      step.result.pixels() / results * (step.result.channels / step.run), threads,
      60 + 4 * link.taps() + loads * (3 + step.run) + results * (12 + step.run * (link.taps() + arithmetic.of_result)));
}

// Chooses the step's shares.
Time plan_step(const PatchLink& link, PatchStep& step, int threads, const Arithmetic& arithmetic) {
  const int channels = step.result.channels;
  if (link.kind == Kind::Pool) {
    constexpr int kMostTeams = 32;
    step.teams = std::min({4 * threads / channels, kMostTeams, step.result.pixels()});
    if (step.teams == 0) return {HUGE_VAL};
    return threads_time(step.teams * channels / 4, threads,
                        30 + step.teams + 10.0 * pieces(step.result.pixels(), step.teams));
  }
  if (link.kind == Kind::Map) {
    // A rewritten stem's indices only fold where a thread has a whole pixel.
    step.run = !link.input && link.channels == 16 ? 16 : 8;
    return threads_time(step.result.pixels() * channels / step.run, threads, 40 + step.run * arithmetic.of_result);
  }
  Time best{HUGE_VAL};
  PatchStep trial = step;
  const auto consider = [&](const Time& time) {
    if (time.busy + time.lone / 2 < best.busy + best.lone / 2) best = time, step = trial;
  };
  if (link.kind == Kind::Conv) {
    for (trial.columns = 16; trial.columns <= 96; trial.columns += 16) {
      trial.run = trial.columns % 32 == 0 ? 8 : 4;
      for (trial.rows = 1; channels % trial.columns == 0 && trial.rows * trial.columns <= 128 && trial.rows <= 4;
           ++trial.rows)
        consider(conv_time(link, trial, threads, arithmetic));
    }
    return best;
  }
  constexpr std::int64_t kMostRegisters = 96;
  for (trial.run = 2; trial.run <= 4; trial.run *= 2) {
    for (const int rows : {1, 2, 3, 4, 5, 7}) {
      for (const int columns : {1, 2, 3, 4, 5, 7}) {
        const std::int64_t open_rows = std::min<std::int64_t>(rows, link.windows[0].input_size(1));
        const std::int64_t registers =
            trial.run * (link.taps() + open_rows * columns + link.windows[1].input_size(columns));
        if (step.result.height % rows != 0 || step.result.width % columns != 0 || registers > kMostRegisters) continue;
        trial.rows = rows, trial.columns = columns;
        consider(depthwise_time(link, trial, threads, arithmetic));
      }
    }
  }
  return best;
}

// From the last patch back. Links after the last dense convolution keep to their channels, and so can go by slabs.
PatchPlan lay_out(std::span<const PatchLink> links, PatchShape patch) {
  const int most_bytes = links.front().link.lowering.compilation.target.shared_bytes;
  PatchPlan plan{.steps = std::vector<PatchStep>(links.size()), .slabs = pieces(links.back().channels, patch.channels)};
  const auto reserve = [&](int bytes) { return std::exchange(plan.shared_bytes, plan.shared_bytes + bytes); };
  for (std::size_t i = links.size(); i-- > 0;) {
    const PatchLink& link = links[i];
    PatchStep& step = plan.steps[i];
    step.result = patch;
    if (!link.input) break;
    patch.height = link.windows[0].input_size(patch.height);
    patch.width = link.windows[1].input_size(patch.width);
    if (link.kind == Kind::Pool) step.sums_at = reserve(16 * kMostThreads);
    if (link.kind == Kind::Conv) {
      patch.channels = padded(link.input_channels), patch.is_slab = false;
      const std::int64_t bytes = step.result.channels * (std::int64_t{2} * link.taps() * patch.channels + 16);
      if (bytes > most_bytes) return {};
      step.weights_at = reserve(static_cast<int>(bytes));
      plan.weight_bytes += static_cast<int>(bytes);
    }
    // 16 bytes of padding put neighbouring pixels in different banks.
    patch.pitch = 2 * patch.channels + 16;
    if (plan.shared_bytes + std::int64_t{patch.pixels()} * patch.pitch > most_bytes) return {};
    patch.at = reserve(patch.pixels() * patch.pitch);
    step.input = patch;
  }
  return plan;
}

void share_out(std::span<const PatchLink> links, std::span<const Arithmetic> arithmetic, PatchPlan& plan) {
  const auto add = [&](const Time& time) {
    plan.busy_cycles += time.busy, plan.lone_cycles += time.lone + kBarrier, plan.moved_bytes += time.bytes;
  };
  if (const PatchShape& input = plan.steps.front().input; links.front().input) {
    Time request = threads_time(input.pixels() * input.channels / 8, plan.threads, 25);
    request.bytes = 2.0 * input.pixels() * std::min(input.channels, links.front().input_channels);
    add(request);
  }
  for (std::size_t i = 0; i < links.size(); ++i) {
    const PatchShape& result = plan.steps[i].result;
    Time time = plan_step(links[i], plan.steps[i], plan.threads, arithmetic[i]);
    const auto stored =
        static_cast<double>(links[i].link.stores_result ? size_of(links[i].link.lowering.result_dtype()) : 0);
    if (links[i].kind != Kind::Pool)
      time.bytes = result.pixels() * result.channels * (arithmetic[i].loaded_bytes + stored);
    add(time);
  }
}

// Were it stored by each slab's block, they would race.
bool repeats_a_store(std::span<const PatchLink> links, const PatchPlan& plan) {
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (links[i].link.stores_result && plan.slabs > 1 && !plan.steps[i].result.is_slab) return true;
  }
  return false;
}

double rounds_cycles(const PatchPlan& plan, const Target& target, double patches, double series) {
  const double slots = std::max(target.multiprocessors * plan.resident / plan.slabs, 1);
  const double blocks = std::min(patches / series, slots) * plan.slabs;
  const double on_each = std::ceil(blocks / target.multiprocessors);
  const double together = std::min<double>(on_each, plan.resident);
  const double rate = cache_rate(target, blocks) / together;
  const double transfers = plan.moved_bytes / rate;
  const double round = overlapped({together * plan.busy_cycles, plan.lone_cycles, (1 + kExposedShare) * transfers}) +
                       kExposedShare * transfers;
  return kLaunch + kExposedWeights * plan.weight_bytes / rate +
         std::ceil(patches / series / slots) * series * on_each / together * round;
}

// No patch reaches across two bands.
std::vector<std::array<int, 2>> sides_of_patches(const PatchLink& last, const Dims& size) {
  std::set<int> heights(kSides.begin(), kSides.end());
  std::set<int> widths = heights;
  if (last.bands > 1) {
    const auto lines = static_cast<int>(size[2] / last.bands);
    heights.insert(lines);
    std::erase_if(heights, [&](int height) { return lines % height != 0; });
    for (const int parts : {1, 2}) {
      if (size[3] <= kWidestPatch * parts) widths.insert(pieces(static_cast<int>(size[3]), parts));
    }
  }
  std::vector<std::array<int, 2>> sides;
  for (const int height : heights) {
    for (const int width : widths) {
      if (height <= width && height < 2 * size[2] + 4 && (height > 1 || size[2] <= 1)) sides.push_back({height, width});
    }
  }
  return sides;
}

}  // namespace

std::optional<std::int64_t> lines_of_band(const Target& target, const ir::Graph& graph, const ir::Node& conv) {
  // A block takes a smaller image whole.
  constexpr std::int64_t kFewestPixels = 512;
  // Low bands give more blocks work, and high ones compute fewer rims.
  constexpr std::int64_t kElementsForLine = 1500;
  constexpr std::int64_t kLowest = 4;
  constexpr std::int64_t kHighEnough = 14;
  const ir::Shape& images = graph.shape(conv.outputs.front());
  const std::int64_t height = images[2].constant();
  if (!target.has(kAsyncCopy) || !suits_depthwise(graph, conv) || height * images[3].constant() < kFewestPixels)
    return std::nullopt;
  const std::int64_t least =
      std::clamp(graph.likely(ir::product(images)) / target.multiprocessors / kElementsForLine, kLowest, kHighEnough);
  for (std::int64_t lines = least; lines <= 2 * least && 2 * lines <= height; ++lines) {
    if (height % lines == 0) return lines;
  }
  return std::nullopt;
}

std::array<ir::Expr, 2> patch_counts(const PatchLink& last, const PatchPlan& plan) {
  const PatchShape& patch = plan.steps.back().result;
  // A pool has a result even for an image of no pixels.
  const auto count = [&](const ir::Expr& size, int side) {
    return last.kind == Kind::Pool ? max(ir::ceil_div(size, side), 1) : ir::ceil_div(size, side);
  };
  return {count(last.shape()[2], patch.height), count(last.shape()[3], patch.width)};
}

ir::Expr series_length(const PatchLink& last, const PatchPlan& plan) {
  const auto [down, across] = patch_counts(last, plan);
  return last.kind == Kind::Pool ? down / last.bands * across : 1;
}

std::optional<PatchPlan> plan_patches(std::span<const PatchLink> links) {
  const Compilation& compilation = links.front().link.lowering.compilation;
  const Target& target = compilation.target;
  const Dims size = ir::evaluate(links.back().shape(), compilation.hints.front());
  std::vector<Arithmetic> arithmetic;
  for (const PatchLink& link : links) arithmetic.push_back(arithmetic_of(link));
  std::vector<int> widths{padded(links.back().channels)};
  std::ranges::copy_if(kSlabWidths, std::back_inserter(widths),
                       [all = widths.front()](int width) { return width < all; });
  const std::vector<std::array<int, 2>> sides = sides_of_patches(links.back(), size);
  std::optional<PatchPlan> best;
  double least = HUGE_VAL;
  for (const int channels : widths) {
    for (const auto [height, width] : sides) {
      const PatchPlan laid = lay_out(links, {height, width, channels, channels != widths.front()});
      if (laid.steps.empty() || repeats_a_store(links, laid)) continue;
      const double of_image = real_count((size[2] + height - 1) / height * ((size[3] + width - 1) / width));
      for (const int threads : {128, 256, 512}) {
        PatchPlan plan = laid;
        plan.threads = threads;
        plan.resident = std::min(kMostThreads / threads, target.shared_bytes / (plan.shared_bytes + 1024));
        if (2 * plan.resident * threads < kMostThreads) continue;
        share_out(links, arithmetic, plan);
        const double cycles = rounds_cycles(plan, target, real_count(size[0]) * of_image,
                                            links.back().kind == Kind::Pool ? of_image / links.back().bands : 1);
        if (cycles < least) least = cycles, best = std::move(plan);
      }
    }
  }
  return best;
}

double predicted_cycles(std::span<const PatchLink> links, const PatchPlan& plan, const ir::Bindings& symbols) {
  const Target& target = links.front().link.lowering.compilation.target;
  const auto [down, across] = patch_counts(links.back(), plan);
  return rounds_cycles(plan, target, real_count(ir::evaluate(links.back().shape()[0] * down * across, symbols)),
                       real_count(ir::evaluate(series_length(links.back(), plan), symbols)));
}

}  // namespace smelt::backends::cuda

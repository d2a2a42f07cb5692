#include "backends/cuda/ops/patch/patch_chain.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/depthwise/depthwise.hpp"
#include "backends/cuda/ops/gemm/exact_sums.hpp"
#include "backends/cuda/ops/map/map_kernel.hpp"
#include "backends/cuda/ops/patch/patch_plan.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using Kind = PatchLink::Kind;

// Patch number n starts at n * step - pad.
struct Start {
  std::int64_t step = 0;
  Expr pad{};
};
using Starts = std::array<Start, 2>;

Starts starts_of_input(const PatchLink& link, Starts starts) {
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const PatchLink::Window& window = link.windows[axis];
    starts[axis] = {starts[axis].step * window.stride, starts[axis].pad * window.stride + window.pad};
  }
  return starts;
}

std::string patch_members(KernelWriter& writer, ir::ValueId value, const PatchShape& patch, const Starts& starts,
                          int threads) {
  const ir::Graph& graph = writer.lowering().graph();
  const ir::Shape& shape = graph.shape(value);
  const auto start_hook = [&](const char* name, const Start& start) {
    return member(fmt::format("int {}(const Args& a, int number)", name),
                  fmt::format("return number * {} - int({});", start.step, writer.scalar(start.pad)));
  };
  std::string members = fmt::format("using Element = {};\n", element_name(graph.dtype(value)));
  members += constants({{"kHeight", patch.height},
                        {"kWidth", patch.width},
                        {"kChannels", patch.channels},
                        {"kAllChannels", shape[1].constant()},
                        {"kAt", patch.at},
                        {"kPitch", patch.pitch},
                        {"kThreads", threads}});
  members += flags({{"kIsSlab", patch.is_slab}});
  members += start_hook("top", starts[0]);
  members += start_hook("left", starts[1]);
  members += size_hook(writer, "height", shape[2]);
  return members + size_hook(writer, "width", shape[3]);
}

std::string locate_hook(KernelWriter& writer, ir::ValueId value) {
  const Operand tensor = writer.operand(value);
  const std::array texts{writer.pointer(tensor), writer.scalar(tensor.strides[0]), writer.scalar(tensor.strides[2]),
                         writer.scalar(tensor.strides[3])};
  return member(
      "const Element* locate(const Args& a, I image, I y, I x)",
      fmt::format("return {} + (image * I({}) + y * I({}) + x * I({}));", texts[0], texts[1], texts[2], texts[3]));
}

constexpr const char* kPlace = "int image, int y, int x, int run";

// Where each of a run's results lies, in a function that has the parameters `kPlace`.
std::vector<ir::Index> indices_of_run(Code& code, const PatchLink& link, int run) {
  const ir::Shape& shape = link.shape();
  const Expr first = code.coordinate("run", ir::ceil_div(link.channels, run)) * run;
  std::vector<ir::Index> indices;
  indices.reserve(run);
  for (int i = 0; i < run; ++i)
    indices.push_back({code.coordinate("image", shape[0]), first + i, code.coordinate("y", shape[2]),
                       code.coordinate("x", shape[3])});
  return indices;
}

std::vector<std::string> elements_of(const char* array, int count) {
  std::vector<std::string> elements;
  elements.reserve(count);
  for (int i = 0; i < count; ++i) elements.push_back(fmt::format("{}.at[{}]", array, i));
  return elements;
}

std::string run_function(const Code& code, const std::string& signature, const std::vector<std::string>& values) {
  return code.function("auto " + signature, fmt::format("array_of({})", fmt::join(values, ", ")));
}

std::string filter_members(KernelWriter& writer, const PatchLink& link, const PatchStep& step) {
  Code code(writer);
  std::vector<Point> points;
  for (ir::Index& index : indices_of_run(code, link, step.run)) {
    index[1] = min(index[1], link.channels - 1);
    points.push_back({std::move(index)});
  }
  const std::vector<std::string> values = emit_epilogue(code, points, elements_of("sums", step.run));
  return constants({{"kTapsY", link.windows[0].taps},
                    {"kTapsX", link.windows[1].taps},
                    {"kStrideY", link.windows[0].stride},
                    {"kStrideX", link.windows[1].stride},
                    {"kDilationY", link.windows[0].dilation},
                    {"kDilationX", link.windows[1].dilation},
                    {link.kind == Kind::Conv ? "kBlocks" : "kRows", step.rows},
                    {"kColumns", step.columns}}) +
         run_function(code, fmt::format("finish(const Args& a, {}, const Array<float, kRun>& sums)", kPlace), values);
}

std::string conv_members(KernelWriter& writer, const PatchLink& link, const PatchStep& step) {
  const Lowering& lowering = writer.lowering();
  const auto& conv = std::get<ir::Conv>(lowering.node.primitive);
  const int tap = step.input.channels;
  const int depth = link.taps() * tap;
  const Operand weights = writer.repacked(lowering.input(1), lowering.graph().dtype(lowering.input(0)),
                                          {depth, 1, link.windows[1].taps * tap, tap}, link.channels * depth);
  std::string members = constants({{"kWeightsAt", step.weights_at}}) +
                        flags({{"kHasBias", conv.has_bias}, {"kMendsSums", conv.weight_kinds.has_value()}}) +
                        getter("auto", "weights", writer.pointer(weights));
  // The last slab may reach past the channels.
  const Expr biases = ir::round_up(link.channels, step.result.channels);
  members +=
      getter("const float*", "bias",
             conv.has_bias ? writer.pointer(writer.repacked(lowering.input(2), DType::F32, {1}, biases)) : "nullptr");
  if (conv.weight_kinds)
    members += getter("const u8*", "weight_kinds", writer.pointer(kinds_operand(lowering, *conv.weight_kinds)));
  return members + filter_members(writer, link, step);
}

std::string map_members(KernelWriter& writer, const PatchLink& link, const PatchStep& step) {
  const Lowering& lowering = writer.lowering();
  const auto operand = [&](int slot) {
    if (lowering.input(slot) != link.input) return writer.operand(lowering.input(slot));
    const int pitch = step.input.pitch / 2;
    writer.note_range(
        (lowering.graph().shape(*link.input)[2] * step.input.width + lowering.graph().shape(*link.input)[3]) * pitch);
    return Operand{.base = {},
                   .dtype = lowering.graph().dtype(lowering.input(slot)),
                   .strides = {0, 1, pitch * step.input.width, pitch},
                   .pointer = "origin_of<Input>(a, patch)"};
  };
  Code code(writer);
  const std::vector<std::string> values = evaluate_map(code, indices_of_run(code, link, step.run), operand);
  return run_function(code, fmt::format("compute(const Args& a, const Patch& patch, {})", kPlace), values);
}

std::string put_hooks(KernelWriter& writer, const PatchLink& link, int run) {
  Code code(writer);
  const std::vector<ir::Index> indices = indices_of_run(code, link, run);
  if (link.link.stores_result) store_run(code, link.channels, indices.front()[1], indices, elements_of("values", run));
  return writer.watch_hook() + "template <class Run>\n" +
         code.function(fmt::format("void put(const Args& a, NoWatch watch, {}, const Run& values)", kPlace));
}

std::string pool_members(KernelWriter& writer, const PatchLink& link, const PatchStep& step) {
  const Lowering& lowering = writer.lowering();
  const ir::Body& body = *lowering.node.body();
  Code code(writer);
  Point point{{code.coordinate("image", link.shape()[0]), code.coordinate("channel", link.channels)}};
  point.coords.resize(lowering.graph().shape(lowering.result()).size());
  if (link.bands > 1) point.coords.back() = code.coordinate("band", link.bands);
  const auto sum = std::ranges::find(body.instructions, ir::Op::ReduceSum, &ir::Instruction::op);
  point.values[static_cast<int>(sum - body.instructions.begin())] = "sum";
  emit_stores(code, lowering.result(), {&point.coords, 1}, BodyEmitter(code).result({&point, 1}));
  return constants({{"kTeams", step.teams}, {"kSumsAt", step.sums_at}}) + writer.watch_hook() +
         code.function("void finish(const Args& a, Watch& watch, int image, int band, int channel, float sum)");
}

std::string link_members(KernelWriter& writer, const PatchLink& link, const PatchStep& step) {
  if (link.kind == Kind::Pool) return pool_members(writer, link, step);
  std::string members = constants({{"kRun", step.run}});
  if (link.kind == Kind::Depthwise) {
    members += constants({{"kLanes", step.run}, {"kVectors", link.channels / step.run}});
    members += depthwise_weight_hooks(writer);
    members += filter_members(writer, link, step);
  } else {
    members += (link.kind == Kind::Conv ? conv_members : map_members)(writer, link, step);
  }
  return members + put_hooks(writer, link, step.run);
}

std::string detail_of(const PatchLink& link) {
  const std::string result = describe(link.link.lowering.graph(), link.link.lowering.result());
  if (link.kind == Kind::Conv) return fmt::format("{} depth {}x{}", result, link.taps(), link.input_channels);
  if (link.kind != Kind::Depthwise) return result + (link.kind == Kind::Map ? " map" : " pool");
  return fmt::format("{} depthwise {}x{}", result, link.windows[0].taps, link.windows[1].taps);
}

Kernel kernel_of(std::span<const PatchLink> links, const PatchPlan& plan) {
  constexpr std::array kTemplates{"PatchConv", "PatchDepthwise", "PatchMap", "PatchPool"};
  const PatchShape& last = plan.steps.back().result;
  std::vector<Starts> starts{{{{last.height}, {last.width}}}};
  for (std::size_t i = links.size(); i-- > 0;) starts.insert(starts.begin(), starts_of_input(links[i], starts.front()));

  KernelWriter writer(links.front().link.lowering, "conv");
  const auto define = [&](const std::string& name, const std::string& members) {
    writer.define(fmt::format("template <class I>\nstruct {} {{\n{}}};\n", name, members));
  };
  if (const std::optional<ir::ValueId> input = links.front().input) {
    const std::string members = patch_members(writer, *input, plan.steps.front().input, starts.front(), plan.threads);
    define("Link0", members + locate_hook(writer, *input));
  }
  std::string steps;
  std::vector<std::string> details;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const PatchLink& link = links[i];
    if (i > 0) writer.go_on_to(link.link.lowering);
    std::string members = link.input ? fmt::format("using Input = Link{}<I>;\n", i) : "";
    members += patch_members(writer, link.covered(), plan.steps[i].result, starts[i + 1], plan.threads);
    define(fmt::format("Link{}", i + 1), members + link_members(writer, link, plan.steps[i]));
    steps += fmt::format(", {}<Link{}<I>>", kTemplates[static_cast<std::size_t>(link.kind)], i + 1);
    details.push_back(detail_of(link));
  }
  const auto [down, across] = patch_counts(links.back(), plan);
  const Expr patches = links.back().shape()[0] * down * across;
  const bool pools = links.back().kind == Kind::Pool;
  const int slots = std::max(writer.lowering().compilation.target.multiprocessors * plan.resident / plan.slabs, 1);
  writer.note_range(patches + slots * series_length(links.back(), plan));
  std::string problem = constants({{"kSlabs", plan.slabs}, {"kBands", links.back().bands}}) +
                        flags({{"kLoadsInput", links.front().input.has_value()}, {"kPools", pools}});
  for (const auto& [name, count] : {std::pair{"down", down}, {"across", across}, {"patches", patches}})
    problem += getter("I", name, writer.scalar(count));
  define("Problem", problem);
  return writer.finish("patch_chain.cuh", fmt::format("patch_chain<Problem<I>, I{}>(a);\n", steps),
                       {min(pools ? links.back().shape()[0] * links.back().bands : patches, slots) * plan.slabs,
                        plan.threads, plan.shared_bytes, plan.resident},
                       fmt::format("{}, patches of {}x{}x{}, {} threads", fmt::join(details, ", chained into "),
                                   last.height, last.width, last.channels, plan.threads));
}

}  // namespace

std::optional<ChainPlan> plan_patch_chain(std::span<const ChainLink> links) {
  if (!links.front().lowering.compilation.target.has(kAsyncCopy)) return std::nullopt;
  const std::vector<PatchLink> described = as_patch_links(links);
  const bool has_filter = std::ranges::any_of(
      described, [](const PatchLink& link) { return link.kind == Kind::Conv || link.kind == Kind::Depthwise; });
  const std::optional<PatchPlan> plan = has_filter ? plan_patches(described) : std::nullopt;
  if (!plan) return std::nullopt;
  return ChainPlan{
      [described, plan = *plan](const ir::Bindings& symbols) { return predicted_cycles(described, plan, symbols); },
      [described, plan = *plan] { return kernel_of(described, plan); }};
}

}  // namespace smelt::backends::cuda

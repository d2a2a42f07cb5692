#include "backends/cuda/ops/control_flow/control_flow.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "base/fail.hpp"
#include "ir/builder.hpp"
#include "passes/analysis/captures.hpp"
#include "passes/canonical/remove_dead_code.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using ir::ValueId;

constexpr int kThreads = 256;
constexpr const char* kPrologue = "release_next_kernel();\nwait_for_earlier_kernels();\n";

bool is_numeric(const ir::Type& type) { return type.kind == ir::Type::Kind::Tensor && type.dtype != DType::String; }

bool is_self_contained(const ir::Graph& region) {
  const auto numeric = [&](const std::vector<ValueId>& values) {
    return std::ranges::all_of(values, [&](ValueId value) { return is_numeric(region.type(value)); });
  };
  return region.defines.empty() && numeric(region.inputs) && numeric(region.outputs) &&
         std::ranges::all_of(region.nodes, [&](const ir::Node& node) {
           return !node.as<ir::Require>() && !node.as<ir::HostCall>() && !node.as<ir::ReadScalars>() &&
                  node.defines.empty() && numeric(node.outputs) && can_steer_on_device(region, node);
         });
}

bool always_proceeds(const ir::Graph& body) {
  const Tensor* fixed = body.constant(body.outputs.front());
  return body.outputs.front() == body.inputs[1] || (fixed != nullptr && *static_cast<const char*>(fixed->data()) != 0);
}

// What one iteration must store, each value once.
std::vector<ValueId> stored_results(const ir::Graph& body) {
  std::vector<ValueId> values;
  for (const ValueId value : std::span(body.outputs).subspan(always_proceeds(body) ? 1 : 0)) {
    if (std::ranges::find(values, value) == values.end()) values.push_back(value);
  }
  return values;
}

Address address_in(const Lowering& lowering, const schedule::Layout& layout) {
  return KernelWriter(lowering, "").operand(layout).base;
}
Address address_of(const Lowering& lowering, ValueId value) {
  return address_in(lowering, lowering.schedule.layout(value));
}

Expr byte_count(const ir::Type& type) {
  return ir::product(type.shape) * static_cast<std::int64_t>(size_of(type.dtype));
}

// The region gets the whole buffer, and `inner` as a view of it, so that nothing is copied for a branch not taken.
Address view_capture(ir::Builder& builder, const Lowering& lowering, ValueId outer, ValueId inner) {
  const schedule::Layout& layout = lowering.schedule.layout(outer);
  const schedule::Buffer& buffer = lowering.schedule.buffer_of(outer);
  const ValueId whole = builder.input({buffer.dtype, {buffer.element_count}});
  builder.map(builder.dtype(inner), builder.shape(inner),
              [&](ir::BodyBuilder& b, const ir::Index& at) { return b.load(whole, {layout.address(at)}); });
  builder.graph().nodes.back().outputs = {inner};
  return address_in(lowering, {layout.buffer, 0, {}});
}

// `sources` are the outer values that the region's inputs stand for. Constants move in, where they can be repacked.
LoweredRegion lower_region(const Lowering& lowering, ir::Graph region, std::span<const ValueId> sources,
                           std::span<const ValueId> targets) {
  LoweredRegion lowered;
  const std::vector<ValueId> inputs = std::exchange(region.inputs, {});
  std::vector<ir::Node> nodes = std::exchange(region.nodes, {});
  std::set<ValueId> unclaimed;
  for (const ir::Node& node : nodes) unclaimed.insert(node.outputs.begin(), node.outputs.end());
  ir::Builder builder(region);
  builder.set_origins(lowering.node.origins);
  const std::size_t first_slot = lowering.node.inputs.size() - inputs.size();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor* constant = lowering.graph().constant(sources[i])) {
      region.values[static_cast<std::size_t>(inputs[i])].constant = *constant;
    } else if (passes::is_capture(lowering.node, first_slot + i)) {
      lowered.inputs.push_back(view_capture(builder, lowering, sources[i], inputs[i]));
    } else {
      region.inputs.push_back(inputs[i]);
      lowered.inputs.push_back(address_of(lowering, sources[i]));
    }
  }
  std::ranges::move(nodes, std::back_inserter(region.nodes));
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const ValueId value = region.outputs[i];
    if (unclaimed.erase(value) == 0) {
      region.outputs[i] = builder.map(builder.dtype(value), builder.shape(value),
                                      [&](ir::BodyBuilder& b, const ir::Index& at) { return b.load(value, at); });
    }
    lowered.outputs.push_back(address_of(lowering, targets[i]));
  }
  passes::remove_dead_code(region);
  lowered.segment = std::move(region);
  return lowered;
}

LoweredControl lower_if(const Lowering& lowering) {
  KernelWriter writer(lowering, "if");
  const Operand condition = writer.operand(lowering.input(0));
  const std::string body = fmt::format("{}decide(a.condition, widen(*{}));\n", kPrologue, writer.pointer(condition));
  LoweredControl control{writer.finish("control_flow.cuh", body, {1, 1}, "decided on the GPU"), {}, condition.base, {}};
  for (const ir::Graph* branch : lowering.node.regions()) {
    control.regions.push_back(
        lower_region(lowering, *branch, std::span(lowering.node.inputs).subspan(1), lowering.node.outputs));
  }
  return control;
}

// The carried values live in the node's outputs from the start.
class LoopLowering {
 public:
  explicit LoopLowering(const Lowering& lowering)
      : lowering_(lowering),
        loop_(std::get<ir::Loop>(lowering.node.primitive)),
        carried_(static_cast<std::size_t>(loop_.carried_count)),
        outputs_(lowering.node.outputs),
        stored_(stored_results(loop_.body)),
        state_(outputs_[loop_.body.outputs.size() - 1]) {}

  LoweredControl run() const {
    ir::Graph body = loop_.body;
    body.outputs = stored_;
    // While the body runs, the decision is true, and so serves as its condition.
    std::vector<ValueId> sources = lowering_.node.inputs;
    sources[0] = sources[1] = state_;
    std::copy_n(outputs_.begin(), carried_, sources.begin() + 2);
    LoweredRegion region = lower_region(lowering_, std::move(body), sources, outputs_.last(stored_.size()));
    region.inputs[1].byte_offset += static_cast<std::int64_t>(sizeof(std::int64_t));
    const Address decision = region.inputs[1];
    return {start(), advance(), decision, {std::move(region)}};
  }

 private:
  // Where an iteration leaves the body's output of that position.
  ValueId result(std::size_t position) const {
    const auto found = std::ranges::find(stored_, loop_.body.outputs[position]);
    return outputs_.last(stored_.size())[static_cast<std::size_t>(found - stored_.begin())];
  }

  static std::string pointer(KernelWriter& writer, ValueId value) {
    Operand operand = writer.operand(value);
    operand.element_count = 0;  // these kernels always index with 64 bits
    return writer.pointer(operand);
  }

  std::string copy(KernelWriter& writer, ValueId to, ValueId from, bool stacks) const {
    const std::string bytes = writer.scalar(byte_count(lowering_.graph().type(from)));
    const std::string target = pointer(writer, to);
    return fmt::format("copy_bytes((u8*){}{}, {}, {});\n", target, stacks ? " + iteration * " + bytes : "",
                       pointer(writer, from), bytes);
  }

  Kernel finish(KernelWriter& writer, const std::string& body) const {
    Expr largest = 1;
    for (const ValueId value : stored_) largest = max(largest, byte_count(loop_.body.type(value)));
    const Expr blocks = min(ir::ceil_div(largest, 16 * kThreads), 8 * lowering_.compilation.target.multiprocessors);
    const std::string state = fmt::format("const auto control = (LoopControl*){};\n", pointer(writer, state_));
    return writer.finish("control_flow.cuh", kPrologue + state + body, {blocks, kThreads}, "decided on the GPU");
  }

  Kernel start() const {
    KernelWriter writer(lowering_, "loop");
    std::string body;
    for (std::size_t i = 0; i < carried_; ++i) body += copy(writer, outputs_[i], lowering_.node.inputs[2 + i], false);
    const std::string limit = pointer(writer, lowering_.input(0));
    return finish(writer, body + fmt::format("start_loop(a.condition, control, *{} > 0 && widen(*{}));\n", limit,
                                             pointer(writer, lowering_.input(1))));
  }

  Kernel advance() const {
    KernelWriter writer(lowering_, "loop");
    std::string body = "const i64 iteration = control->iteration;\n";
    for (std::size_t i = 1; i < loop_.body.outputs.size(); ++i)
      body += copy(writer, outputs_[i - 1], result(i), i > carried_);
    std::string proceeds = "iteration + 1 < *" + pointer(writer, lowering_.input(0));
    if (!always_proceeds(loop_.body)) proceeds += fmt::format(" && widen(*{})", pointer(writer, result(0)));
    return finish(writer, body + fmt::format("end_iteration(a.condition, control, iteration, {}, {});\n", proceeds,
                                             cancellation(writer)));
  }

  /// The word through which the host may end the loop, unless that is short anyway.
  std::string cancellation(KernelWriter& writer) const {
    constexpr std::int64_t kMostTripsOfShortLoop = 4096;
    const Tensor* trips = lowering_.graph().constant(lowering_.input(0));
    if (trips != nullptr && trips->elements<const std::int64_t>()[0] <= kMostTripsOfShortLoop) return "nullptr";
    std::vector<std::string>& faults = lowering_.compilation.faults;
    if (std::ranges::count(faults, kCancelledLoop) == 0) faults.emplace_back(kCancelledLoop);
    return writer.pointer({{Address::Space::Fault}, DType::U32});
  }

  const Lowering& lowering_;
  const ir::Loop& loop_;
  std::size_t carried_;
  std::span<const ValueId> outputs_;
  std::vector<ValueId> stored_;
  ValueId state_;
};

// A loop's state, and a place for each result of one iteration.
std::vector<ir::Type> workspace_of(const Compilation& /*compilation*/, const ir::Graph& /*graph*/,
                                   const ir::Node& node) {
  const auto* loop = node.as<ir::Loop>();
  if (loop == nullptr) return {};
  std::vector<ir::Type> types{{DType::I64, {3}}};
  for (const ValueId value : stored_results(loop->body)) types.push_back(loop->body.type(value));
  return types;
}

}  // namespace

bool can_steer_on_device(const ir::Graph& graph, const ir::Node& node) {
  const std::vector<const ir::Graph*> regions = node.regions();
  if (regions.empty()) return true;
  const std::size_t deciding = node.as<ir::If>() != nullptr ? 1 : 2;
  for (std::size_t slot = 0; slot < deciding; ++slot) {
    if (ir::product(graph.shape(node.inputs[slot])) != 1) return false;
  }
  return !node.outputs.empty() &&
         std::ranges::all_of(regions, [](const ir::Graph* region) { return is_self_contained(*region); });
}

// The program lowers the regions itself, through `lower_control_flow`.
Generator control_flow_generator() {
  return {.accepts = [](const Compilation&, const ir::Graph&, const ir::Node& node) { return !node.regions().empty(); },
          .workspace = workspace_of};
}

LoweredControl lower_control_flow(const Lowering& lowering) {
  return lowering.node.as<ir::If>() != nullptr ? lower_if(lowering) : LoopLowering(lowering).run();
}

}  // namespace smelt::backends::cuda

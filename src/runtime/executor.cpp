#include "runtime/executor.hpp"

#include <algorithm>
#include <chrono>

#include "reference/control_flow.hpp"
#include "reference/evaluate.hpp"
#include "reference/host/host_calls.hpp"
#include "runtime/nvtx.hpp"
#include "runtime/plugins/call.hpp"
#include "runtime/watcher.hpp"
#include "schedule/layout.hpp"

namespace smelt::runtime {
namespace {

/// Such as "Conv '/stem' to Gemm '/head'".
std::string name_of(const Step& step) {
  if (step.node != nullptr) return reference::describe(*step.node);
  const std::vector<ir::Node>& nodes = step.program->schedule().graph.nodes;
  if (nodes.empty() || nodes.front().origins.empty() || nodes.back().origins.empty()) return "kernels";
  const std::string& first = nodes.front().origins.front();
  const std::string& last = nodes.back().origins.back();
  return first == last ? first : first + " to " + last;
}

}  // namespace

void* Uploads::address_of(const Tensor& tensor) {
  if (transfers_.reaches(tensor)) return tensor.data();
  const Key key(tensor.data(), tensor.byte_count());
  const auto pinned = pinned_.find(key);
  std::shared_ptr<void>& copy = pinned != pinned_.end()
                                    ? pinned->second
                                    : passing_.try_emplace(key, Copy{tensor.storage()}).first->second.on_device;
  if (copy == nullptr) copy = transfers_.copy(tensor, transfers_.device()).storage();
  return copy.get();
}

void Uploads::drop_unused() {
  std::erase_if(passing_, [](const auto& entry) { return entry.second.source.use_count() == 1; });
}

/// Runs the regions of one If or Loop, with their values left where they are made.
class Executor::Regions : public reference::RegionRunner {
 public:
  Regions(Executor& executor, const Step& step) : executor_(executor), step_(step) {}

  std::vector<Value> run(const ir::Graph& region, std::span<const Value> inputs, ir::Bindings& /*symbols*/) override {
    const Plan& plan = *std::ranges::find(step_.regions, &region, &Plan::graph);
    if (executor_.profiler_ != nullptr) executor_.profiler_->enter(plan);
    std::vector<Value> frame;
    frame.reserve(plan.slots.size());
    frame.assign(inputs.begin(), inputs.end());
    return executor_.run_plan(plan, std::move(frame), nullptr);
  }

  Tensor to_host(const Tensor& tensor) override { return std::get<Tensor>(executor_.transfers_.to_host(tensor)); }

  Tensor stack(std::span<const Tensor> slices, DType dtype, const Dims& shape) override {
    const Transfers& transfers = executor_.transfers_;
    Tensor stacked = transfers.allocate(dtype, shape, transfers.home_of(dtype));
    for (std::size_t i = 0; i < slices.size(); ++i) {
      transfers.write(stacked, i * static_cast<std::size_t>(slices[i].element_count()), slices[i]);
    }
    return stacked;
  }

 private:
  Executor& executor_;
  const Step& step_;
};

std::vector<Value> Executor::run(const Plan& plan, std::vector<Value> inputs, Delivery& delivery, Profiler* profiler) {
  profiler_ = profiler;
  std::vector<Value> outputs;
  try {
    outputs = run_plan(plan, std::move(inputs), &delivery);
  } catch (...) {
    uploads_.end_run();
    throw;
  }
  uploads_.end_run();
  return delivery.deliver(std::move(outputs));
}

std::vector<Value> Executor::run_plan(const Plan& plan, std::vector<Value> frame, Delivery* delivery) {
  reference::bind_inputs(*plan.graph, frame, symbols_);
  frame.resize(plan.slots.size());
  for (const auto& [slot, constant] : plan.constants) {
    uploads_.pin(*constant);
    frame[slot] = *constant;
  }
  const auto gather = [&](const std::vector<Slot>& slots) {
    std::vector<Value> values;
    values.reserve(slots.size());
    for (const Slot slot : slots) values.push_back(frame[slot]);
    return values;
  };

  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::Segment) {
      run_segment(plan, step, frame, delivery);
    } else if (step.kind == Step::Kind::Require) {
      reference::require(*step.node, symbols_);
    } else {
      std::vector<Value> outputs = run_node(plan, step, gather(step.inputs));
      if (profiler_ != nullptr && profiler_->watcher() != nullptr) profiler_->watcher()->after_step(step, outputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) frame[step.outputs[i]] = std::move(outputs[i]);
    }
    for (const Slot slot : step.released) frame[slot] = {};
    uploads_.drop_unused();
  }
  return gather(plan.outputs);
}

void Executor::run_segment(const Plan& plan, const Step& step, std::vector<Value>& frame, Delivery* delivery) {
  const NvtxRange range([&] { return name_of(step); });
  addresses_.clear();
  for (const Slot slot : step.inputs) addresses_.push_back(uploads_.address_of(std::get<Tensor>(frame[slot])));
  for (const Slot slot : step.outputs) {
    const Plan::SlotInfo& info = plan.slots[slot];
    const ir::Type& type = plan.graph->type(info.value);
    Dims shape = ir::evaluate(type.shape, symbols_);
    const Tensor& result = frame[slot].emplace<Tensor>(
        delivery != nullptr && info.output >= 0
            ? delivery->allocate_result(static_cast<std::size_t>(info.output), type.dtype, std::move(shape))
            : transfers_.allocate(type.dtype, std::move(shape), transfers_.device()));
    addresses_.push_back(result.data());
  }
  const std::span<void* const> addresses = addresses_;
  backends::Arguments arguments{addresses.first(step.inputs.size()), addresses.last(step.outputs.size()), &symbols_};
  if (profiler_ != nullptr) {
    arguments.on_region = [this](const backends::Program& program, std::vector<KernelTime> times) {
      profiler_->add_program(program, std::move(times), symbols_);
    };
    if (profiler_->watcher() != nullptr) profiler_->watcher()->watch(step, arguments);
    profiler_->add_program(*step.program, session_.profile(*step.program, arguments), symbols_);
  } else {
    session_.run(*step.program, arguments);
  }
}

std::vector<Value> Executor::run_node(const Plan& plan, const Step& step, std::vector<Value> inputs) {
  const NvtxRange range([&] { return name_of(step); });
  if (!step.regions.empty()) {
    Regions regions(*this, step);
    return reference::run_control_flow(*plan.graph, *step.node, inputs, symbols_, regions);
  }
  const auto start = std::chrono::steady_clock::now();
  if (!step.takes_device_tensors) {
    for (Value& input : inputs) input = transfers_.to_host(std::move(input));
  }
  std::vector<Value> outputs = step.plugin != nullptr
                                   ? run_plugin(plan, step, inputs)
                                   : reference::evaluate_node(*plan.graph, *step.node, inputs, symbols_);
  if (profiler_ != nullptr) {
    session_.synchronize();
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    profiler_->add_host_step(step, elapsed.count());
  }
  return outputs;
}

std::vector<Value> Executor::run_plugin(const Plan& plan, const Step& step, const std::vector<Value>& inputs) {
  const bool on_gpu = step.takes_device_tensors;
  std::vector<PluginCall::Operand> operands;
  for (const Value& input : inputs) {
    const auto& tensor = std::get<Tensor>(input);
    operands.push_back({tensor.dtype(), tensor.shape(), on_gpu ? uploads_.address_of(tensor) : tensor.data()});
  }
  const std::string label = reference::describe(*step.node) + ": ";
  PluginCall call(*step.plugin, *step.node->as<ir::HostCall>(), operands, step.outputs.size(), label);
  std::vector<Value> outputs;
  for (PluginCall::Operand& output : call.describe_outputs()) {
    if (std::ranges::any_of(output.shape, [](std::int64_t size) { return size < 0; })) {
      fail(ErrorKind::Model, "{}its plugin left a size of output {} unknown in a run", label, outputs.size());
    }
    outputs.emplace_back(
        transfers_.allocate(output.dtype, std::move(output.shape), on_gpu ? transfers_.device() : Device{}));
  }
  reference::accept_outputs(*plan.graph, *step.node, outputs, symbols_);
  if (on_gpu) {
    session_.lend_stream([&](void* stream) { call.run_cuda(outputs, stream); });
  } else {
    call.run_cpu(outputs);
  }
  return outputs;
}

}  // namespace smelt::runtime

#include "runtime/watcher.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "ir/joined_tensors.hpp"
#include "reference/primitives.hpp"
#include "runtime/describe.hpp"
#include "runtime/stored_form.hpp"
#include "schedule/layout.hpp"

namespace smelt::runtime {
namespace {

/// A host copy of the stretch of device memory in which a strided tensor lies.
class StridedCopy {
 public:
  StridedCopy(backends::Session& session, void* start, DType dtype, Dims shape, Dims strides)
      : session_(session), start_(start), shape_(std::move(shape)), strides_(std::move(strides)) {
    std::int64_t length = 1;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) length += (shape_[axis] - 1) * strides_[axis];
    stretch_ = Tensor(dtype, {length});
    session_.download(stretch_.data(), start_, stretch_.byte_count());
  }

  Tensor read() const {
    Tensor dense(stretch_.dtype(), shape_);
    for_each_element(
        dense, [](void* in_dense, void* in_stretch, std::size_t size) { std::memcpy(in_dense, in_stretch, size); });
    return dense;
  }

  /// What lies between the tensor's elements stays as it was.
  void write(const Tensor& dense) const {
    for_each_element(
        dense, [](void* in_dense, void* in_stretch, std::size_t size) { std::memcpy(in_stretch, in_dense, size); });
    session_.upload(start_, stretch_.data(), stretch_.byte_count());
  }

 private:
  template <class Visit>
  void for_each_element(const Tensor& dense, Visit visit) const {
    const std::size_t size = size_of(dense.dtype());
    Dims index(shape_.size());
    for (std::int64_t i = 0, count = dense.element_count(); i < count; ++i, reference::next_index(index, shape_)) {
      std::int64_t address = 0;
      for (std::size_t axis = 0; axis < index.size(); ++axis) address += index[axis] * strides_[axis];
      visit(static_cast<std::byte*>(dense.data()) + i * size, static_cast<std::byte*>(stretch_.data()) + address * size,
            size);
    }
  }

  backends::Session& session_;
  void* start_;
  Dims shape_;
  Dims strides_;
  Tensor stretch_;
};

// An ONNX tensor may be held both as floats and in 8 bits.
std::pair<std::string, bool> key_of(const ir::ValueInfo& value) { return {value.name, value.quantization != nullptr}; }

}  // namespace

/// One run of a segment. A kernel's result may have no name of its own, as when it holds a transposition's source. The
/// named views of its buffer then stand in for it, once the whole buffer is written.
class Watcher::Segment {
 public:
  Segment(Watcher& watcher, const backends::Program& program, const ir::Bindings& symbols)
      : watcher_(watcher),
        schedule_(program.schedule()),
        kernels_(program.kernels()),
        symbols_(symbols),
        buffers_(schedule_.buffers.size()) {
    const ir::Graph& graph = schedule_.graph;
    std::set<ir::ValueId> results;
    for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
      for (const ir::ValueId result : graph.nodes[node].outputs) {
        results.insert(result);
        if (is_stored(result)) buffer_of(result).last_writer = node;
      }
    }
    for (ir::ValueId value = 0; value < std::ssize(graph.values); ++value) {
      if (is_stored(value) && !results.contains(value)) buffer_of(value).views.push_back(value);
    }
  }

  void after_node(std::size_t node, std::span<void* const> starts) {
    std::vector<ir::ValueId> results = schedule_.graph.nodes[node].outputs;
    // A chain of products makes its own result last.
    if (schedule_.graph.nodes[node].anchor() != nullptr)
      std::rotate(results.begin(), results.begin() + 1, results.end());
    for (const ir::ValueId result : results) {
      if (!is_stored(result)) continue;
      Buffer& buffer = buffer_of(result);
      buffer.has_unseen_part |= !offer(result, node, starts);
      if (node != buffer.last_writer || !buffer.has_unseen_part) continue;
      for (const ir::ValueId view : std::exchange(buffer.views, {})) offer(view, node, starts);
    }
  }

 private:
  struct Buffer {
    std::size_t last_writer = 0;
    std::vector<ir::ValueId> views;
    bool has_unseen_part = false;
  };

  bool is_stored(ir::ValueId value) const { return schedule_.layout(value).buffer >= 0; }
  Buffer& buffer_of(ir::ValueId value) { return buffers_[static_cast<std::size_t>(schedule_.layout(value).buffer)]; }

  KernelInfo kernel_of(const ir::Node& node) const {
    const auto same_nodes = [&](const KernelInfo& kernel) { return kernel.nodes == node.origins; };
    const auto found = std::ranges::find_if(kernels_, [&](const KernelInfo& kernel) {
      return same_nodes(kernel) && kernel.name == ir::name_of(node.primitive);
    });
    if (found != kernels_.end()) return *found;
    const auto alike = std::ranges::find_if(kernels_, same_nodes);
    return alike != kernels_.end() ? *alike
                                   : KernelInfo{std::string(ir::name_of(node.primitive)), "", "", node.origins};
  }

  bool offer(ir::ValueId value, std::size_t node, std::span<void* const> starts) {
    return offer(schedule_.graph.values[static_cast<std::size_t>(value)], schedule_.layout(value), node, starts);
  }

  bool offer_parts(const ir::ValueInfo& whole, schedule::Layout layout, std::size_t node,
                   std::span<void* const> starts) {
    bool all_are_seen = true;
    for (ir::ValueInfo part : whole.joined->parts) {
      part.type.dtype = whole.type.dtype;
      all_are_seen &= offer(part, layout, node, starts);
      layout.offset += layout.strides.back() * part.type.shape.back();
    }
    return all_are_seen;
  }

  bool offer(const ir::ValueInfo& info, const schedule::Layout& layout, std::size_t node,
             std::span<void* const> starts) {
    const Dims shape = ir::evaluate(info.type.shape, symbols_);
    if (element_count(shape) == 0) return true;
    if (info.joined) return offer_parts(info, layout, node, starts);
    if (!watcher_.is_wanted(info)) return false;
    std::byte* const start = static_cast<std::byte*>(starts[static_cast<std::size_t>(layout.buffer)]) +
                             ir::evaluate(layout.offset, symbols_) * size_of(info.type.dtype);
    const StridedCopy copy(watcher_.session_, start, info.type.dtype, shape, ir::evaluate(layout.strides, symbols_));
    const auto replacement = watcher_.show(info, copy.read(), kernel_of(schedule_.graph.nodes[node]));
    if (replacement) copy.write(*replacement);
    return true;
  }

  Watcher& watcher_;
  const schedule::Schedule& schedule_;
  std::vector<KernelInfo> kernels_;
  const ir::Bindings& symbols_;
  std::vector<Buffer> buffers_;
};

Watcher::Watcher(const Plan& plan, Observer& observer, backends::Session& session, const Transfers& transfers)
    : plan_(plan),
      observer_(observer),
      session_(session),
      transfers_(transfers),
      uses_(*plan.graph),
      is_observed_(plan.graph->values.size()) {
  for (const ir::Node& node : plan.graph->nodes) {
    for (const ir::ValueId value : node.outputs) {
      const ir::ValueInfo& info = plan.graph->values[static_cast<std::size_t>(value)];
      if (!info.name.empty()) values_.emplace(key_of(info), value);
    }
  }
}

bool Watcher::is_in_main_graph(const Step& step) const {
  return std::ranges::any_of(plan_.steps, [&](const Step& own) { return &own == &step; });
}

void Watcher::watch(const Step& step, backends::Arguments& arguments) {
  arguments.after_node = [](std::size_t, std::span<void* const>) {};
  if (!is_in_main_graph(step)) return;
  arguments.after_node = [segment = std::make_shared<Segment>(*this, *step.program, *arguments.symbols)](
                             std::size_t node, std::span<void* const> starts) { segment->after_node(node, starts); };
}

void Watcher::after_step(const Step& step, std::vector<Value>& outputs) {
  if (!is_in_main_graph(step)) return;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const ir::ValueInfo& info = plan_.graph->values[static_cast<std::size_t>(step.node->outputs[i])];
    if (!std::holds_alternative<Tensor>(outputs[i]) || !is_wanted(info)) continue;
    const auto replacement = show(info, std::get<Tensor>(transfers_.to_host(outputs[i])).clone(), describe_step(step));
    // Sizes that the step has defined stay as they are, since the replacement has the same shape.
    if (replacement) outputs[i] = *replacement;
  }
}

bool Watcher::is_wanted(const ir::ValueInfo& value) {
  const StoredForm form(value);
  return values_.contains(key_of(value)) && !form.name().empty() && observer_.wants(form.name());
}

std::optional<Tensor> Watcher::show(const ir::ValueInfo& value, const Tensor& stored, KernelInfo kernel) {
  const StoredForm form(value);
  const ir::ValueId id = values_.at(key_of(value));
  is_observed_[static_cast<std::size_t>(id)] = true;
  const std::optional<Tensor> replacement =
      observer_.see({form.name(), form.decode(stored), stored.dtype(), std::move(kernel), nodes_behind(id)});
  if (!replacement) return std::nullopt;
  if (replacement->shape() != stored.shape() || !replacement->device().is_cpu() ||
      (replacement->dtype() == DType::String) != (stored.dtype() == DType::String)) {
    fail(ErrorKind::Usage, "the replacement for '{}' must be a host tensor like {} {}", form.name(),
         name_of(stored.dtype()), to_string(stored.shape()));
  }
  return form.encode(*replacement);
}

std::vector<std::string> Watcher::nodes_behind(ir::ValueId value) const {
  const auto node_at = [&](int position) -> const ir::Node& {
    return plan_.graph->nodes[static_cast<std::size_t>(position)];
  };
  std::set<int> positions;
  for (std::vector open{value}; !open.empty();) {
    const int producer = uses_.producer(open.back());
    open.pop_back();
    if (producer < 0 || !positions.insert(producer).second) continue;
    for (const ir::ValueId input : node_at(producer).inputs) {
      if (!is_observed_[static_cast<std::size_t>(input)]) open.push_back(input);
    }
  }
  std::vector<std::string> nodes;
  for (const int position : positions) {
    for (const std::string& origin : node_at(position).origins) {
      if (std::ranges::count(nodes, origin) == 0) nodes.push_back(origin);
    }
  }
  return nodes;
}

}  // namespace smelt::runtime

#include "runner.hpp"

#include <unistd.h>

#include "dlpack.hpp"
#include "numpy.hpp"

namespace smelt::python {

bool is_interrupted() {
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

namespace {

/// What `question` raises stays set, as with a signal's handler.
bool says_yes(nb::handle question) {
  const nb::gil_scoped_acquire acquire;
  const nb::object answer = nb::steal(PyObject_CallNoArgs(question.ptr()));
  return !answer.is_valid() || PyObject_IsTrue(answer.ptr()) != 0;
}

/// The feeds of one call, and the kind of outputs that they ask for.
class Call {
 public:
  /// Whether all the feeds are ready.
  bool read(nb::handle given) {
    if (!nb::isinstance<nb::dict>(given)) return false;
    for (const auto [key, object] : nb::borrow<nb::dict>(given)) {
      std::string name;
      if (!from_text(key, name) || !read_value(object, feeds_[std::move(name)])) return false;
    }
    return true;
  }

  const Feeds& feeds() const { return feeds_; }

  RunOptions options(Device device, std::optional<std::uintptr_t> stream) const {
    RunOptions result{.outputs_on_device = on_gpu_, .should_stop = is_interrupted};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes a stream's handle as a number
    if (stream) result.stream = reinterpret_cast<void*>(*stream);
    if (!framework_ || on_gpu_ == device.is_cpu()) return result;
    if (on_gpu_ && !stream) result.stream = framework_->current_stream(device);
    result.allocate_output = [framework = *framework_, device](std::size_t bytes) {
      return framework.allocate(bytes, device);
    };
    return result;
  }

  /// The outputs will be Smelt's own, whatever the feeds are.
  void leave_framework(RunOptions& options) {
    framework_.reset();
    options.allocate_output = nullptr;
  }

  /// The outputs, but for those that `options` gave a place.
  nb::dict by_name(const std::vector<Port>& ports, std::vector<Value> values, const RunOptions& options) const {
    nb::dict outputs;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!options.outputs.contains(ports[i].name)) outputs[to_text(ports[i].name)] = to_python(std::move(values[i]));
    }
    return outputs;
  }

 private:
  bool read_value(nb::handle object, Value& value) {
    if (object.is_none()) return true;
    if (!nb::isinstance<nb::list>(object)) return read_tensor(object, value.emplace<Tensor>());
    Sequence& sequence = value.emplace<Sequence>();
    for (const nb::handle element : nb::borrow<nb::list>(object)) {
      if (!read_tensor(element, sequence.emplace_back())) return false;
    }
    return true;
  }

  bool read_tensor(nb::handle object, Tensor& tensor) {
    std::optional<Exchange> framework;
    std::optional<Tensor> view;
    if (is_array(object)) {
      view = view_array(object);
    } else if (nb::isinstance<Memory>(object)) {
      view = nb::inst_ptr<Memory>(object)->tensor;
    } else {
      framework = Exchange::of(object);
      view = framework ? framework->view(object) : view_capsule(object);
    }
    if (!view) return false;
    // The first tensor on a GPU decides, else the first of a framework.
    const bool on_gpu = !view->device().is_cpu();
    if (!on_gpu_ && (on_gpu || !framework_)) framework_ = framework;
    on_gpu_ |= on_gpu;
    tensor = std::move(*view);
    lenders_.push_back(nb::borrow(object));
    return true;
  }

  nb::object to_python(Value value) const {
    if (auto* tensor = std::get_if<Tensor>(&value)) return wrap(std::move(*tensor));
    auto* sequence = std::get_if<Sequence>(&value);
    if (sequence == nullptr) return nb::none();
    nb::list list;
    for (Tensor& element : *sequence) list.append(wrap(std::move(element)));
    return list;
  }

  nb::object wrap(Tensor tensor) const {
    if (framework_ && tensor.dtype() != DType::String) return framework_->wrap(tensor);
    return tensor.device().is_cpu() ? make_array(std::move(tensor)) : nb::cast(Memory{std::move(tensor)});
  }

  Feeds feeds_;
  std::vector<nb::object> lenders_;  // held, since another thread may change the dictionary during the run
  std::optional<Exchange> framework_;
  bool on_gpu_ = false;
};

}  // namespace

Feeds view_feeds(nb::handle feeds) {
  Call call;
  if (!call.read(feeds)) throw Error(ErrorKind::Input, "the feeds must be arrays or tensors, by their inputs' names");
  return call.feeds();
}

Runner::Worker* Runner::worker_at(std::size_t position) {
  const std::lock_guard lock(growing_);
  return position < workers_.size() ? &workers_[position] : nullptr;
}

Runner::Lease Runner::lease() {
  for (std::size_t i = 0; Worker* worker = worker_at(i); ++i) {
    if (std::unique_lock lock(worker->busy, std::try_to_lock); lock) return {std::move(lock), worker->context};
  }
  Context context = engine_.create_context();
  const std::lock_guard lock(growing_);
  Worker& worker = workers_.emplace_back(std::move(context));
  return {std::unique_lock(worker.busy), worker.context};
}

template <class Work>
void Runner::with_context(RunOptions& options, const Work& work) {
  std::string notice;
  options.on_notice = [&notice](std::string_view line) { notice = line; };
  {
    const nb::gil_scoped_release release;
    work(lease().context);
  }
  if (!notice.empty()) listener_(to_text(notice));
}

nb::object Runner::run(nb::handle feeds, std::optional<std::uintptr_t> stream) {
  Call call;
  if (!call.read(feeds)) return nb::none();
  RunOptions options = call.options(engine_.device(), stream);
  std::vector<Value> values;
  with_context(options, [&](Context& context) { values = context.run(call.feeds(), options); });
  return call.by_name(engine_.outputs(), std::move(values), options);
}

nb::object Runner::run_into(nb::handle feeds, const nb::dict& given, std::optional<std::uintptr_t> stream,
                            bool on_device, bool waits, nb::handle should_stop) {
  Call call;
  if (!call.read(feeds)) return nb::none();
  RunOptions options = call.options(engine_.device(), stream);
  call.leave_framework(options);
  options.outputs_on_device = on_device;
  options.waits = waits;
  if (!should_stop.is_none()) options.should_stop = [should_stop] { return is_interrupted() || says_yes(should_stop); };
  for (const auto [key, memory] : given) {
    std::string name;
    if (!from_text(key, name)) throw Error(ErrorKind::Usage, "an output's name must be a string");
    options.outputs.emplace(std::move(name), nb::cast<const Memory&>(memory).tensor);
  }
  std::vector<Value> values;
  with_context(options, [&](Context& context) {
    if (options.outputs.size() == engine_.outputs().size()) {
      context.run_into(call.feeds(), options);
    } else {
      values = context.run(call.feeds(), options);
    }
  });
  return call.by_name(engine_.outputs(), std::move(values), options);
}

nb::bytes Runner::serialize() const {
  std::vector<std::byte> bytes;
  {
    const nb::gil_scoped_release release;
    bytes = engine_.serialize();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object Runner::profile(nb::handle feeds) {
  Call call;
  if (!call.read(feeds)) return nb::none();
  RunOptions options = call.options(engine_.device(), std::nullopt);
  Profile profile;
  with_context(options, [&](Context& context) {
    options.waits = true;
    // A first run keeps the work for a new shape out of the times, and orders the context after the feeds' stream.
    context.run(call.feeds(), options);
    profile = context.profile(call.feeds());
  });
  return to_python(profile.kernels);
}

void Runner::on_each_context(const std::function<void(Context&)>& work) {
  const nb::gil_scoped_release release;
  for (std::size_t i = 0; Worker* worker = worker_at(i); ++i) {
    const std::lock_guard lock(worker->busy);
    work(worker->context);
  }
}

}  // namespace smelt::python

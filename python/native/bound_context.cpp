#include "bound_context.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "runner.hpp"
#include "smelt/memory.hpp"

namespace smelt::python {
namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes addresses and streams as numbers
void* pointer_at(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

/// A context with its tensors. A position counts the inputs and then the outputs.
class BoundContext {
 public:
  /// An address, a shape, and whether it is on the host although the engine is not.
  using Binding = std::tuple<std::uintptr_t, Dims, bool>;

  explicit BoundContext(const Runner& runner)
      : engine_(runner.engine()), context_(engine_.create_context()), listener_(runner.listener()) {
    options_.outputs_on_device = true;
    options_.should_stop = is_interrupted;
    options_.on_notice = [this](std::string_view line) { notice_ = line; };
  }

  void bind(std::vector<std::optional<Binding>> bindings) {
    const Turn turn(is_busy_);
    feeds_.clear();
    options_.outputs.clear();
    tensors_.assign(bindings.size(), nullptr);
    const std::size_t input_count = engine_.inputs().size();
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      std::optional<Binding>& binding = bindings[i];
      if (!binding) continue;
      const Port& port = i < input_count ? engine_.inputs()[i] : engine_.outputs().at(i - input_count);
      tensors_[i] = i < input_count ? &feeds_[port.name].emplace<Tensor>() : &options_.outputs[port.name];
      *tensors_[i] = borrow(port.dtype, std::move(*binding));
    }
  }

  void move(std::size_t position, std::uintptr_t address) {
    const Turn turn(is_busy_);
    if (Tensor* tensor = tensors_.at(position)) {
      *tensor = Tensor::borrow(tensor->dtype(), tensor->shape(), pointer_at(address), tensor->device());
    }
  }

  /// `provide` takes the position and the shape of each output that is not bound, and returns its `Binding`.
  void run(std::uintptr_t stream, bool waits, nb::handle provide) {
    const Turn turn(is_busy_);
    std::exception_ptr failure;
    const bool binds_all = options_.outputs.size() == engine_.outputs().size();
    options_.stream = pointer_at(stream);
    options_.waits = waits;
    options_.provide_output = nullptr;
    if (!binds_all) {
      options_.provide_output = [&](std::size_t position, DType dtype, const Dims& shape) {
        const nb::gil_scoped_acquire acquire;
        try {
          return borrow(dtype, nb::cast<Binding>(provide(engine_.inputs().size() + position, shape)));
        } catch (const nb::python_error&) {
          failure = std::current_exception();
          throw Error(ErrorKind::Cancelled, "an output got no memory");
        }
      };
    }
    try {
      const nb::gil_scoped_release release;
      if (binds_all) {
        context_.run_into(feeds_, options_);
      } else {
        context_.run(feeds_, options_);
      }
    } catch (const Error&) {
      if (failure) std::rethrow_exception(failure);
      throw;
    }
    if (!notice_.empty()) listener_(to_text(std::exchange(notice_, {})));
  }

  nb::list profile() {
    const Turn turn(is_busy_);
    Profile profile;
    {
      const nb::gil_scoped_release release;
      profile = context_.profile(feeds_);
    }
    return to_python(profile.kernels);
  }

  void synchronize() {
    const Turn turn(is_busy_);
    const nb::gil_scoped_release release;
    context_.synchronize();
  }

 private:
  /// Refuses a second caller while the first has let go of the GIL.
  class Turn {
   public:
    explicit Turn(bool& is_busy) : is_busy_(is_busy) {
      if (std::exchange(is_busy, true)) {
        throw Error(ErrorKind::Usage, "this context is in the middle of a run: give each thread its own");
      }
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { is_busy_ = false; }

   private:
    bool& is_busy_;
  };

  Tensor borrow(DType dtype, Binding binding) const {
    auto& [address, shape, on_host] = binding;
    return Tensor::borrow(dtype, std::move(shape), pointer_at(address), on_host ? Device{} : engine_.device());
  }

  Engine engine_;
  Context context_;
  nb::object listener_;
  Feeds feeds_;
  RunOptions options_;
  std::vector<Tensor*> tensors_;
  std::string notice_;
  bool is_busy_ = false;
};

using Range = std::tuple<Dims, Dims, Dims, bool>;
using Profiles = std::vector<std::map<std::string, Range>>;

Profiles profiles_of(const Runner& runner) {
  Profiles profiles;
  for (const ShapeProfile& profile : runner.engine().shape_profiles()) {
    auto& ranges = profiles.emplace_back();
    for (const auto& [name, range] : profile) ranges[name] = {range.min, range.opt, range.max, range.is_of_values};
  }
  return profiles;
}

void set_profiles(Runner& runner, const Profiles& given) {
  std::vector<ShapeProfile> profiles;
  for (const auto& ranges : given) {
    ShapeProfile& profile = profiles.emplace_back();
    for (const auto& [name, range] : ranges) {
      const auto& [min, opt, max, is_of_values] = range;
      profile[name] = {min, opt, max, is_of_values};
    }
  }
  runner.engine().set_shape_profiles(std::move(profiles));
}

nb::tuple ports_of(const nb::bytes& source, bool is_path) {
  const std::string_view bytes(source.c_str(), source.size());
  Ports ports;
  {
    const nb::gil_scoped_release release;
    ports = is_path ? read_ports(std::filesystem::path(bytes)) : read_ports(std::as_bytes(std::span(bytes)));
  }
  return nb::make_tuple(to_python(ports.inputs), to_python(ports.outputs));
}

}  // namespace

void define_bound_context(nb::module_& module) {
  nb::class_<BoundContext>(module, "BoundContext")
      .def(nb::init<const Runner&>())
      .def("bind", &BoundContext::bind)
      .def("move", &BoundContext::move)
      .def("run", &BoundContext::run)
      .def("profile", &BoundContext::profile)
      .def("synchronize", &BoundContext::synchronize);
  module.def("output_shapes", [](const Runner& runner, const std::map<std::string, Dims>& shapes) {
    return runner.engine().output_shapes(shapes);
  });
  module.def("tuned_shapes", [](const Runner& runner) { return runner.engine().tuned_shapes(); });
  module.def("shape_profiles", profiles_of);
  module.def("set_shape_profiles", set_profiles);
  module.def("read_ports", ports_of);
  module.def("current_gpu", current_gpu);
  module.def("gpu_of", [](std::uintptr_t address) {
    const Device place = place_of(pointer_at(address));
    return place.is_cpu() ? std::nullopt : std::optional(place.index);
  });
}

}  // namespace smelt::python

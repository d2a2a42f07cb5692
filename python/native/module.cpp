#include <nanobind/stl/optional.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bound_context.hpp"
#include "decoder.hpp"
#include "memory.hpp"
#include "options.hpp"
#include "runner.hpp"
#include "smelt/operators.hpp"
#include "tools/compare/comparison.hpp"
#include "tools/compare/onnx_runtime.hpp"

namespace smelt::python {
namespace {

void raise_error(ErrorKind kind, const char* message) {
  static constexpr std::array kClasses = {"UsageError",       "FileError",        "ModelError",
                                          "UnsupportedError", "InputError",       "DeviceError",
                                          "InternalError",    "OutOfMemoryError", "CancelledError"};
  const nb::object type = nb::module_::import_("smelt._errors").attr(kClasses.at(static_cast<std::size_t>(kind)));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, std::ssize(std::string_view(message)), "replace"));
  PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A signal's handler has raised what is to be seen, such as KeyboardInterrupt.
    if (error.kind() != ErrorKind::Cancelled || PyErr_Occurred() == nullptr) raise_error(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise_error(ErrorKind::Memory, "out of host memory");
  } catch (const std::exception& error) {
    raise_error(ErrorKind::Internal, (std::string("internal error: ") + error.what()).c_str());
  }
}

/// Calls Python for as long as it lives. The engine keeps its options, and may drop them without the GIL.
class Callbacks {
 public:
  Callbacks(nb::handle reporter, LoadOptions& options) : targets_(std::make_shared<Targets>(Targets{reporter})) {
    options.on_notice = [weak = std::weak_ptr(targets_)](std::string_view line) {
      call(weak, [&](const Targets& targets) { targets.reporter.attr("notice")(to_text(line)); });
    };
    options.on_progress = [weak = std::weak_ptr(targets_)](const Progress& progress) {
      call(weak, [&](const Targets& targets) {
        targets.reporter.attr("progress")(to_text(progress.stage), progress.done, progress.total);
      });
    };
    options.should_stop = [weak = std::weak_ptr(targets_)] {
      bool has_failed = true;
      call(weak, [&](const Targets& /*targets*/) {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        has_failed = false;
      });
      return has_failed;
    };
  }

  /// Raises what a callback raised, such as KeyboardInterrupt. It cannot cross the compiler's threads.
  void rethrow() const {
    if (targets_->failure) std::rethrow_exception(targets_->failure);
  }

 private:
  struct Targets {
    nb::handle reporter;
    std::exception_ptr failure{};
  };

  template <class Use>
  static void call(const std::weak_ptr<Targets>& weak, const Use& use) {
    const std::shared_ptr<Targets> targets = weak.lock();
    if (targets == nullptr) return;
    const nb::gil_scoped_acquire acquire;
    try {
      if (!targets->failure) use(*targets);
    } catch (const nb::python_error&) {
      targets->failure = std::current_exception();
    }
  }

  std::shared_ptr<Targets> targets_;
};

/// Calls `work` without the GIL. `reporter` is a `Reporter` of _progress.py.
void with_reporter(nb::handle reporter, LoadOptions& options, const std::function<void()>& work) {
  const Callbacks callbacks(reporter, options);
  try {
    const nb::gil_scoped_release release;
    work();
  } catch (const Error&) {
    callbacks.rethrow();
    throw;
  }
  callbacks.rethrow();
}

/// `source` is a path, or a file's bytes as a memoryview.
template <class Options, class Open>
std::unique_ptr<Runner> make_runner(nb::handle source, const nb::dict& keywords, nb::handle reporter, Options& options,
                                    const Open& open) {
  read_keywords(table_of(options), keywords);
  std::variant<std::filesystem::path, std::span<const std::byte>> model;
  if (PyMemoryView_Check(source.ptr())) {
    const Py_buffer* buffer = PyMemoryView_GET_BUFFER(source.ptr());
    model = std::span(static_cast<const std::byte*>(buffer->buf), static_cast<std::size_t>(buffer->len));
  } else {
    model = text_of(source);
  }
  std::unique_ptr<Runner> runner;
  with_reporter(reporter, options, [&] { runner = std::make_unique<Runner>(std::visit(open, model)); });
  runner->send_notices_to(reporter.attr("notice"));
  return runner;
}

void read_samples(nb::handle reader, const std::vector<Port>& inputs, const CalibrationOptions::Take& take) {
  const nb::gil_scoped_acquire acquire;
  const nb::object samples = reader(to_python(inputs));
  for (const nb::handle sample : samples) {
    const Feeds feeds = view_feeds(sample);
    const nb::gil_scoped_release release;
    take(feeds);
  }
}

/// `texts` has a list for each of the command's options. Returns the report as JSON.
nb::object compare(nb::handle model, const nb::dict& texts, const nb::list& python_path, nb::handle reporter) {
  const auto all = [](nb::handle list) {
    std::vector<std::string> items;
    for (const nb::handle item : list) items.push_back(text_of(item));
    return items;
  };
  const std::vector<std::string> folders = all(python_path);
  tools::set_python_path({folders.begin(), folders.end()});
  tools::Request request{text_of(model)};
  const OptionTable table = comparison_options(request);
  for (const auto [name, values] : texts) request.set(table.at(text_of(name)), text_of(name), all(values));
  std::string report;
  with_reporter(reporter, request.build, [&] { report = json_report(tools::compare(request)); });
  return to_text(report);
}

template <class Source>
std::unique_ptr<BoundDecoder> make_decoder(const Source& source, std::int64_t max_length, const nb::dict& keywords,
                                           nb::handle reporter) {
  DecoderOptions options;
  options.max_length = max_length;
  read_keywords(table_of(options), keywords);
  std::optional<Decoder> decoder;
  with_reporter(reporter, options, [&] { decoder.emplace(source, options); });
  return std::make_unique<BoundDecoder>(std::move(decoder.value()), reporter.attr("notice"));
}

void define_builders(nb::module_& module) {
  module.def("open_decoder",
             [](nb::handle model, std::int64_t max_length, const nb::dict& keywords, nb::handle reporter) {
               return make_decoder(std::filesystem::path(text_of(model)), max_length, keywords, reporter);
             });
  module.def(
      "make_decoder",
      [](const Runner& decoder, const Runner* prompt, const Runner* encoder, std::int64_t max_length,
         const nb::dict& keywords, nb::handle reporter) {
        const auto engine_of = [](const Runner* part) {
          return part != nullptr ? std::optional(part->engine()) : std::nullopt;
        };
        return make_decoder(DecoderEngines{decoder.engine(), engine_of(prompt), engine_of(encoder)}, max_length,
                            keywords, reporter);
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def(
      "build",
      [](nb::handle model, const nb::dict& keywords, nb::handle reporter, nb::handle reader) {
        BuildOptions options;
        if (!reader.is_none()) options.calibration.samples = std::bind_front(read_samples, reader);
        return make_runner(model, keywords, reporter, options,
                           [&](const auto& source) { return build(source, options); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("load", [](nb::handle engine, const nb::dict& keywords, nb::handle reporter) {
    LoadOptions options;
    return make_runner(engine, keywords, reporter, options, [&](const auto& source) { return load(source, options); });
  });
  module.def("compare", compare);
  module.def("supported_operators", [] { return to_python(supported_operators()); });
  module.def("version", [] { return to_text(version()); });
}

void define_runner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner")
      .def("run", &Runner::run, nb::arg("feeds").none(), nb::arg("stream").none())
      .def("run_into", &Runner::run_into, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("serialize", &Runner::serialize)
      .def("profile", &Runner::profile, nb::arg("feeds").none())
      .def("synchronize", &Runner::synchronize)
      .def("release_memory", &Runner::release_memory)
      .def("inputs", [](const Runner& self) { return to_python(self.engine().inputs()); })
      .def("outputs", [](const Runner& self) { return to_python(self.engine().outputs()); })
      .def("metadata", [](const Runner& self) { return to_python(self.engine().metadata()); })
      .def("describe", [](const Runner& self) { return to_python(self.engine().describe()); })
      .def("device", [](const Runner& self) { return to_text(to_string(self.engine().device())); })
      .def("precision", [](const Runner& self) { return to_text(name_of(self.engine().precision())); })
      .def("save", [](const Runner& self, nb::handle path) {
        const std::string file = text_of(path);
        const nb::gil_scoped_release release;
        self.engine().save(file);
      });
}

}  // namespace
}  // namespace smelt::python

NB_MODULE(_native, module) {  // NOLINT(*): the macro is nanobind's
  namespace python = smelt::python;
  // Engines in a module's globals are still alive when the interpreter ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::translate);
  python::define_memory(module);
  python::define_options(module);
  python::define_runner(module);
  python::define_bound_context(module);
  python::define_decoder(module);
  python::define_builders(module);
}

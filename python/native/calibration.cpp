#include "calibration.hpp"

#include "runner.hpp"

namespace smelt::python {
namespace {

void read_samples(nb::handle reader, const std::vector<Port>& inputs, const CalibrationOptions::Take& take) {
  const nb::gil_scoped_acquire acquire;
  const nb::object samples = reader(to_python(inputs));
  for (const nb::handle sample : samples) {
    const Feeds feeds = view_feeds(sample);
    const nb::gil_scoped_release release;
    take(feeds);
  }
}

}  // namespace

CalibrationOptions calibration_options(const nb::dict& given) {
  const auto text = [&](const char* key) {
    std::string bytes;
    from_text(given[key], bytes);
    return bytes;
  };
  CalibrationOptions options{.file = text("file"),
                             .save_as = text("save_as"),
                             .method = calibration_method_named(text("method")),
                             .percentile = nb::cast<double>(given["percentile"]),
                             .smoothing = nb::cast<double>(given["smoothing"]),
                             .max_error = nb::cast<double>(given["max_error"])};
  if (const nb::object reader = given["samples"]; !reader.is_none()) {
    options.samples = std::bind_front(read_samples, nb::handle(reader));
  }
  return options;
}

}  // namespace smelt::python

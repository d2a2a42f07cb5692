#include "cli/model.hpp"

#include <functional>

#include "base/fail.hpp"
#include "cli/console.hpp"
#include "tools/generate.hpp"
#include "tools/samples.hpp"
#include "tools/stopwatch.hpp"

namespace smelt::cli {
namespace {

Engine load_engine(const Arguments& arguments, const BuildOptions& options) {
  if (!options.arch.empty()) {
    fail(ErrorKind::Usage, "'{}' is already built; --arch needs the ONNX model", arguments.model);
  }
  if (options.calibration.is_given()) {
    fail(ErrorKind::Usage, "'{}' is already built; calibration and --max-error need the ONNX model", arguments.model);
  }
  Engine engine = load(arguments.model, options);
  if (options.rebatch) notice("--rebatch has no effect on a saved engine; it needs the ONNX model");
  if (!options.fp32_nodes.empty()) notice("--fp32-node has no effect on a saved engine; it needs the ONNX model");
  if (arguments.precision && *arguments.precision != engine.precision()) {
    notice(fmt::format("--precision has no effect on a saved engine: '{}' runs in {}", arguments.model,
                       name_of(engine.precision())));
  }
  return engine;
}

void read_calibration_samples(const Arguments& arguments, const std::vector<Port>& declared,
                              const CalibrationOptions::Take& take) {
  // The batch to tune for would only fill each sample with copies of one image.
  std::vector<Port> inputs = tools::with_given_sizes(declared, arguments.feeds);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& shape = declared[i].shape;
    if (shape && shape->size() > 1) inputs[i].shape.value().front() = shape->front();
  }
  for (const std::string& source : arguments.calibration_sources) {
    const std::filesystem::path path = tools::parse_source(source, inputs).path;
    if (std::error_code absent; !std::filesystem::exists(path, absent)) {
      fail(ErrorKind::File, "cannot calibrate with '{}': there is no such folder or file", path.string());
    }
  }
  tools::Samples samples(inputs, {.sources = arguments.calibration_sources, .image = arguments.feeds.image}, notice);
  for (std::size_t sample = 0; sample < samples.size(); ++sample) {
    show_progress({"reading the samples", sample, samples.size()});
    take(samples.read(sample));
  }
}

}  // namespace

OpenModel open_model(const Arguments& arguments, bool for_timing) {
  BuildOptions options = arguments.build;
  options.for_timing = for_timing;
  if (arguments.feeds.batch) {
    options.on_ports = [&](const std::vector<Port>& inputs, const std::vector<Port>&, BuildOptions& chosen) {
      std::vector<Port> sized = tools::with_given_sizes(inputs, arguments.feeds);
      std::erase_if(sized, [](const Port& port) { return !port.shape; });
      chosen.shapes = tools::choose_shapes(sized);
    };
  }
  if (!arguments.calibration_sources.empty()) {
    options.calibration.samples = std::bind_front(read_calibration_samples, std::cref(arguments));
  }
  check_output_path("--save-calibration", options.calibration.save_as, arguments.model);
  options.precision = arguments.precision.value_or(options.precision);
  options.on_notice = notice;
  options.on_progress = show_progress;
  const tools::Stopwatch stopwatch;
  const bool is_onnx = !is_engine_file(arguments.model);
  Engine engine = is_onnx ? build(std::filesystem::path(arguments.model), options) : load_engine(arguments, options);
  clear_progress();
  return {std::move(engine), is_onnx, stopwatch.seconds()};
}

void check_output_path(std::string_view option, const std::string& output, const std::string& model) {
  if (output.empty()) return;
  const std::filesystem::path folder = std::filesystem::path(output).parent_path();
  std::error_code absent;
  if (std::filesystem::equivalent(output, model, absent)) {
    fail(ErrorKind::Usage, "{} names the model itself, '{}'; choose another file", option, output);
  }
  if (std::filesystem::is_directory(output, absent)) {
    fail(ErrorKind::File, "cannot write '{}': it is a folder; name a file", output);
  }
  if (!folder.empty() && !std::filesystem::is_directory(folder, absent)) {
    fail(ErrorKind::File, "cannot write '{}': its folder does not exist; create it first", output);
  }
}

std::string describe_target(const Engine& engine) {
  const Description description = engine.describe();
  return fmt::format("{} ({}, {} kernels), {}", to_string(engine.device()), description.target, description.family,
                     name_of(engine.precision()));
}

std::string describe_nodes(const KernelInfo& kernel) {
  const std::vector<std::string>& nodes = kernel.nodes;
  if (nodes.size() <= 3) return tools::join(nodes, ", ");
  return fmt::format("{}, ({} more), {}", nodes.front(), nodes.size() - 2, nodes.back());
}

}  // namespace smelt::cli

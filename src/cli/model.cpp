#include "cli/model.hpp"

#include "base/fail.hpp"
#include "cli/console.hpp"
#include "tools/stopwatch.hpp"

namespace smelt::cli {
namespace {

Engine load_engine(const Arguments& arguments, const BuildOptions& options) {
  if (!options.arch.empty()) {
    fail(ErrorKind::Usage, "'{}' is already built; --arch needs the ONNX model", arguments.model);
  }
  Engine engine = load(arguments.model, options);
  if (arguments.precision && *arguments.precision != engine.precision()) {
    notice(fmt::format("--precision has no effect on a saved engine: '{}' runs in {}", arguments.model,
                       name_of(engine.precision())));
  }
  return engine;
}

}  // namespace

OpenModel open_model(const Arguments& arguments) {
  BuildOptions options = arguments.build;
  options.precision = arguments.precision.value_or(options.precision);
  options.on_notice = notice;
  options.on_progress = show_progress;
  const tools::Stopwatch stopwatch;
  const bool is_onnx = !is_engine_file(arguments.model);
  Engine engine = is_onnx ? build(std::filesystem::path(arguments.model), options) : load_engine(arguments, options);
  clear_progress();
  return {std::move(engine), is_onnx, stopwatch.seconds()};
}

void check_output_path(const Arguments& arguments) {
  if (arguments.output.empty()) return;
  const std::filesystem::path output(arguments.output);
  std::error_code absent;
  if (std::filesystem::equivalent(output, arguments.model, absent)) {
    fail(ErrorKind::Usage, "-o names the model itself, '{}'; choose another file", arguments.output);
  }
  if (std::filesystem::is_directory(output, absent)) {
    fail(ErrorKind::File, "cannot write '{}': it is a folder; name a file", arguments.output);
  }
  if (output.has_parent_path() && !std::filesystem::is_directory(output.parent_path(), absent)) {
    fail(ErrorKind::File, "cannot write '{}': its folder does not exist; create it first", arguments.output);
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

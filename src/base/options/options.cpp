#include "smelt/options.hpp"

#include <array>
#include <cfloat>

#include "base/fail.hpp"
#include "base/options/option_table.hpp"
#include "base/options/weight_format.hpp"

namespace smelt {
namespace {
constexpr std::array<std::string_view, 6> kPrecisionNames = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
constexpr std::array<std::string_view, 3> kWeightFormatNames = {"given", "int8", "int4"};
constexpr std::array<std::string_view, 4> kMethodNames = {"minmax", "percentile", "entropy", "mse"};

/// For an option that bears on how an engine runs or how its build is watched, and not on what is stored.
constexpr bool kNotInKey = false;
/// For one that the key takes in its own way: as the device that was chosen, or as the timings that were found.
constexpr bool kInKeyByItsEffect = false;
constexpr bool kInKey = true;

template <class Enum>
Option::Word word(Enum& field, Enum (*named)(std::string_view)) {
  return {[&field] { return name_of(field); }, [&field, named](std::string_view name) { field = named(name); }};
}

}  // namespace

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<std::size_t>(precision)); }

Precision precision_named(std::string_view name) {
  for (std::size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  }
  fail(ErrorKind::Usage, "unknown precision '{}': choose fp32, tf32, fp16, bf16, int8 or fp8", name);
}

std::string_view name_of(CalibrationMethod method) { return kMethodNames.at(static_cast<std::size_t>(method)); }

CalibrationMethod calibration_method_named(std::string_view name) {
  for (std::size_t i = 0; i < kMethodNames.size(); ++i) {
    if (kMethodNames[i] == name) return static_cast<CalibrationMethod>(i);
  }
  fail(ErrorKind::Usage, "unknown calibration method '{}': choose minmax, percentile, entropy or mse", name);
}

std::string_view name_of(WeightFormat format) { return kWeightFormatNames.at(static_cast<std::size_t>(format)); }

WeightFormat weight_format_named(std::string_view name) {
  for (std::size_t i = 0; i < kWeightFormatNames.size(); ++i) {
    if (kWeightFormatNames[i] == name) return static_cast<WeightFormat>(i);
  }
  fail(ErrorKind::Usage, "unknown format of weights '{}': choose int4, int8 or given", name);
}

OptionTable table_of(LoadOptions& to) {
  OptionTable table;
  table.start_group("Engine");
  table.add({"device", &to.device, "DEVICE", "auto (default: the GPU, else the CPU), cpu, cuda or cuda:N",
             kInKeyByItsEffect});
  table.add({"threads", &to.threads, "NUMBER", "CPU threads (default 0: all that the process may use)", kNotInKey});
  table.add({"multiprocessors", &to.multiprocessors, "NUMBER",
             "Plan for this many of the GPU's multiprocessors, and run on that many (default 0: all)"});
  table.add({"emulate", &to.emulate, "", "On the CPU, round as a GPU does at that precision"});
  table.add({"plugins", &to.plugins, "FILE", "Libraries of custom operators", kInKey, "--plugin"});
  table.add(
      {"memory_limit", &to.memory_limit, "SIZE", "The most bytes that the engine may hold on its device", kNotInKey});
  table.add(
      {"cache", &to.cache, "", "Unless turned off, builds are kept on disk for later ones", kNotInKey, "--no-cache"});
  table.add(
      {"cache_dir", &to.cache_dir, "FOLDER", "Where they are kept (default: SMELT_CACHE_DIR, else XDG's)", kNotInKey});
  table.add({"recompile", &to.recompile, "",
             "Unless turned off, an engine with no kernels for this device is compiled again", kNotInKey,
             "--no-recompile"});
  table.add({"graph_only", &to.graph_only, "", "Take no GPU code from a saved engine: compile its graph", kNotInKey});
  return table;
}

OptionTable table_of(BuildOptions& to) {
  using Number = Option::Number;
  OptionTable table = table_of(static_cast<LoadOptions&>(to));
  table.add(
      {"precision", word(to.precision, precision_named), "NAME", "fp32, tf32 (default), fp16, bf16, int8 or fp8"});
  table.add({"weights", word(to.weights, weight_format_named), "NAME",
             "int4 or int8 packs the weights of matrix products (default: given)"});
  table.add(
      {"fp32_nodes", &to.fp32_nodes, "NAME", "ONNX nodes to keep in FP32: names, with * and ?", kInKey, "--fp32-node"});
  table.add({"shapes", &to.shapes, "NAME:1x3x8x8", "Input shapes to tune for, and to generate at", kInKey, "--shape"});
  table.add({"rebatch", &to.rebatch, "", "Free a batch dimension that the export fixed"});
  table.add({"last_position_of", &to.last_position_of, "OUTPUT",
             "Compute only the last position of this output, such as logits"});
  table.add({"arch", Option::CommaList{&to.arch}, "ARCH",
             "GPUs to build for, such as sm_90 or orin-nano; they need not be present"});
  table.add(
      {"own_kernels", &to.own_kernels, "", "For a Jetson, compile each layer apart: a longer build, a faster run"});
  table.add({"tune", Number{&to.tuning_seconds, 0, 1e6, "a number of seconds"}, "NUMBER",
             "Seconds that may go to timing kernels on the GPU (default 0)", kInKeyByItsEffect});
  table.add({"timing_cache", &to.timing_cache, "FILE",
             "Keeps those timings for any model (default: in the cache folder)", kInKeyByItsEffect});
  table.add({"dump_ir", &to.dump_ir, "FOLDER", "Write the graph there after each pass, one file each", kNotInKey});
  CalibrationOptions& scales = to.calibration;
  table.start_group("Scales for int8 and fp8");
  table.add({"calibration_file", &scales.file, "FILE", "A saved calibration, or TensorRT's calibration cache"});
  table.add(
      {"save_calibration", &scales.save_as, "FILE", "Save the scales, and which layers stay in float", kNotInKey});
  table.add({"calibration_method", word(scales.method, calibration_method_named), "NAME",
             "minmax (default), percentile, entropy or mse"});
  table.add({"calibration_percentile", Number{&scales.percentile, DBL_MIN, 100, "a number above 0 and at most 100"},
             "NUMBER", "What that method keeps (default 99.99)"});
  table.add({"smoothing", Number{&scales.smoothing, 0, 1, "a number from 0 to 1"}, "NUMBER",
             "Moves channels' outliers into the weights (default 0.5)"});
  table.add({"max_error", Number{&scales.max_error, DBL_MIN, DBL_MAX, "positive, such as 0.01"}, "NUMBER",
             "Move layers up until each output's relative error is within this"});
  return table;
}

}  // namespace smelt

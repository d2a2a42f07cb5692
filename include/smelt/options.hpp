#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt {

/// The arithmetic inside an engine. Inputs and outputs keep the model's types. Engine files store these numbers.
enum class Precision : std::uint8_t { Fp32 = 0, Tf32 = 1, Fp16 = 2, Bf16 = 3, Int8 = 4, Fp8 = 5 };

std::string_view name_of(Precision precision);
/// Throws an error that lists the names if `name` is none of them.
Precision precision_named(std::string_view name);

struct Progress {
  std::string_view stage;  ///< Such as "compiling kernels".
  std::size_t done = 0;
  std::size_t total = 0;  ///< 0 where the stage has no count.
};

struct LoadOptions {
  /// "auto", "cpu", "cuda" or "cuda:N". "auto" takes the GPU, else the CPU with a notice; "cuda" never falls back.
  std::string device = "auto";
  /// CPU threads; 0 takes all that the process may use.
  int threads = 0;
  /// Plans for this many of the GPU's multiprocessors, and runs on that many, to stand in for a smaller GPU. 0 is all.
  int multiprocessors = 0;
  /// Whether engines and compiled code are kept on disk for later builds.
  bool cache = true;
  /// Empty means `SMELT_CACHE_DIR`, else the XDG cache folder.
  std::filesystem::path cache_dir;
  /// Libraries of custom operators, as smelt/plugin.h describes. No other is ever loaded.
  std::vector<std::filesystem::path> plugins;
  /// Receives one-line notices. Unset, they go to standard error.
  std::function<void(std::string_view)> on_notice;
  /// Called by one thread at a time.
  std::function<void(const Progress&)> on_progress;
  /// Asked some twenty times a second, on the calling thread. True ends the build with `ErrorKind::Cancelled`.
  std::function<bool()> should_stop;
  /// The most bytes that the engine's weights and its runs may hold on its device; 0 sets no cap.
  std::size_t memory_limit = 0;
  /// Takes only the graph from an engine file, and none of its GPU code. The kernels are compiled again.
  bool graph_only = false;
  /// An engine that has no kernels for this device is compiled again from its graph. False refuses it instead.
  bool recompile = true;
  /// The caller only measures time. It may then build int8 with no scales, and load an engine that was built so.
  bool for_timing = false;
  /// The CPU rounds as a GPU does in fp16, bf16, int8 and fp8, to show what they cost. It is no faster for it. The GPU
  /// is the first of `BuildOptions::arch`, or the one that a saved engine was built for, or else a Hopper.
  bool emulate = false;
};

/// How a tensor's range is chosen from what the samples put in it.
enum class CalibrationMethod : std::uint8_t { MinMax, Percentile, Entropy, LeastError };

std::string_view name_of(CalibrationMethod method);
/// Throws an error that lists the names if `name` is none of them.
CalibrationMethod calibration_method_named(std::string_view name);

/// Where int8 and fp8 get their scales: from `samples`, from `file`, or from a model that is quantised already.
struct CalibrationOptions {
  using Take = std::function<void(const std::map<std::string, Value>& feeds)>;
  /// Called once. It hands each sample of real inputs, on the host, to `take`, which keeps no reference to it.
  std::function<void(const std::vector<Port>& inputs, const Take& take)> samples;
  /// A calibration that Smelt saved, or TensorRT's calibration cache. With it, `samples` only serve `max_error`.
  std::filesystem::path file;
  /// Where to save what was measured on the samples.
  std::filesystem::path save_as;
  CalibrationMethod method = CalibrationMethod::MinMax;
  /// The share of magnitudes, in percent, that `CalibrationMethod::Percentile` leaves unclipped.
  double percentile = 99.99;
  /// How much of the spread between a product's input channels moves into its weights, from 0 (off) to 1.
  double smoothing = 0.5;
  /// If positive, the most sensitive layers move up in precision until each output's relative error on the samples is
  /// within it.
  double max_error = 0;

  /// Whether the engine depends on more than the model and the other options.
  bool is_given() const { return samples || !file.empty() || !save_as.empty() || max_error != 0; }
};

/// How the weights of products are stored. The arithmetic keeps its precision.
enum class WeightFormat : std::uint8_t { AsGiven, Int8, Int4 };

struct BuildOptions : LoadOptions {
  Precision precision = Precision::Tf32;
  WeightFormat weights = WeightFormat::AsGiven;
  CalibrationOptions calibration;
  /// ONNX nodes that compute in FP32 whatever the precision: names, or patterns with `*` and `?`. Each must match.
  std::vector<std::string> fp32_nodes;
  /// Such as "sm_87", or several with commas: builds for GPUs that need not be present. Empty means the present one.
  std::string arch;
  /// Input shapes to tune for. Other shapes still run.
  std::map<std::string, Dims> shapes;
  /// Frees the batch dimension that the export fixed. Each sample then gets the result that the model gave it; where
  /// that cannot be shown, the build fails and names the node.
  bool rebatch = false;
  /// Element types for inputs and outputs, by name, in place of the model's. The engine casts.
  std::map<std::string, DType> port_types;
  /// An output [batch, positions, ...], such as a decoder's logits, of which only the last position is computed.
  std::string last_position_of;
  /// Called once the model is read, for a caller who needs its inputs and outputs to choose `shapes` or `port_types`.
  std::function<void(const std::vector<Port>& inputs, const std::vector<Port>& outputs, BuildOptions& options)>
      on_ports;
  /// Seconds that may go to timing kernels on the GPU. With 0, earlier timings or else a cost model choose them.
  double tuning_seconds = 0;
  /// The file that keeps those timings, for any number of models. Empty means one in the cache folder.
  std::filesystem::path timing_cache;
  /// A folder to write the graph to after each pass, one file each. The build then takes no engine from the cache.
  std::filesystem::path dump_ir;
  /// Compiles each layer for its own sizes even for a Jetson, where layers otherwise share kernels so that the build is
  /// short. Tuning does so too.
  bool own_kernels = false;
};

}  // namespace smelt

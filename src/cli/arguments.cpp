#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>
#include <array>
#include <climits>

#include "base/fail.hpp"
#include "cli/verbs.hpp"
#include "tools/parse_number.hpp"

namespace smelt::cli {
namespace {

using Text = const std::string&;
using tools::ImageOptions;
using tools::parse_number;

/// Declares the options of one verb.
class VerbOptions {
 public:
  VerbOptions(CLI::App& app, Arguments& arguments, Text name, Verb verb, Text help)
      : verb_(*app.add_subcommand(name, help)), to_(arguments) {
    verb_.group("Verbs")->callback([&arguments, verb] { arguments.verb = verb; });
  }

  VerbOptions& model() {
    verb_.add_option("MODEL", to_.model, "An ONNX file or a saved engine")->required()->type_name("");
    group_ = "Engine";
    text("--device", "DEVICE", to_.build.device, "auto (default: the GPU, else the CPU), cpu, cuda or cuda:N");
    add("--precision", "NAME", "fp32, tf32 (default), fp16, bf16, int8 or fp8",
        [&to = to_](Text name) { to.precision = precision_named(name); });
    verb_
        .add_option("--fp32-node", to_.build.fp32_nodes,
                    "Keep these ONNX nodes in FP32: a name, with * and ?; repeatable")
        ->allow_extra_args(false)
        ->type_name("NAME")
        ->group(group_);
    verb_.add_flag("--emulate", to_.build.emulate, "On the CPU, round as a GPU does at that precision")->group(group_);
    verb_
        .add_option_function<std::vector<std::string>>(
            "--shape",
            [&to = to_](const auto& texts) { to.feeds.shapes = to.build.shapes = tools::parse_shapes(texts); },
            "name:1x3x224x224, to tune for and to generate inputs at; repeatable")
        ->allow_extra_args(false)
        ->type_name("SHAPE")
        ->group(group_);
    number<std::int64_t>("--batch", to_.feeds.batch, 1, INT32_MAX, "The same for a free batch dimension alone");
    verb_.add_flag("--rebatch", to_.build.rebatch, "Free a batch dimension that the export fixed")->group(group_);
    verb_
        .add_option_function<std::vector<std::string>>(
            "--arch", [&to = to_](const auto& names) { to.build.arch = CLI::detail::join(names, ","); },
            "Build for this GPU, such as sm_87; it need not be present; repeatable")
        ->allow_extra_args(false)
        ->type_name("ARCH")
        ->group(group_);
    number("--tune", to_.build.tuning_seconds, 0.0, 1e6,
           "Seconds that may go to timing kernels on the GPU (default 0)");
    add("--timing-cache", "FILE", "Keeps those timings for any model (default: in the cache folder)",
        [&to = to_](Text path) { to.build.timing_cache = path; });
    add("--dump-ir", "FOLDER", "Write the graph there after each pass, one file each",
        [&to = to_](Text path) { to.build.dump_ir = path; });
    number("--threads", to_.build.threads, 0, 4096, "CPU threads (default 0: all that the process may use)");
    verb_.add_option("--plugin", to_.build.plugins, "A library of custom operators; repeatable")
        ->allow_extra_args(false)
        ->type_name("FILE")
        ->group(group_);
    verb_.add_flag_callback(
             "--no-cache", [&to = to_] { to.build.cache = false; }, "Neither read nor write the cache")
        ->group(group_);
    verb_
        .add_flag_callback(
            "--no-recompile", [&to = to_] { to.build.recompile = false; },
            "Refuse a saved engine that has no kernels for this device")
        ->group(group_);
    verb_.add_flag("--graph-only", to_.build.graph_only, "Take no GPU code from a saved engine: compile its graph")
        ->group(group_);
    return calibration().images();
  }

  VerbOptions& inputs() {
    group_ = "Inputs";
    verb_
        .add_option("-i,--input", to_.feeds.sources,
                    "FILE.npz or [name=]FILE (.npy, raw, JSON, image); repeatable (default: generated)")
        ->allow_extra_args(false)
        ->type_name("FILE")
        ->group(group_);
    number<std::uint64_t>("--seed", to_.feeds.seed, 0, UINT64_MAX, "For generated inputs (default 0)");
    return *this;
  }

  VerbOptions& calibration() {
    group_ = "Scales for int8 and fp8";
    CalibrationOptions& to = to_.build.calibration;
    CLI::Option* const samples = verb_
                                     .add_option("--calibrate", to_.calibration_sources,
                                                 "[name=]FOLDER of real inputs (.npz, .npy, raw, image); repeatable")
                                     ->allow_extra_args(false)
                                     ->type_name("FOLDER")
                                     ->group(group_);
    CLI::Option* const file =
        text("--calibration-file", "FILE", to.file, "A saved calibration, or TensorRT's calibration cache");
    text("--save-calibration", "FILE", to.save_as, "Save the scales, and which layers stay in float");
    const std::array of_measuring{
        add("--calibration-method", "NAME", "minmax (default), percentile, entropy or mse",
            [&to](Text name) { to.method = calibration_method_named(name); }),
        number("--calibration-percentile", to.percentile, 1.0, 100.0, "What that method keeps (default 99.99)"),
        number("--smoothing", to.smoothing, 0.0, 1.0, "Moves channels' outliers into the weights (default 0.5)")};
    for (CLI::Option* const option : of_measuring) option->needs(samples)->excludes(file);
    number("--max-error", to.max_error, 1e-9, 1e3, "Move layers up until each output's relative error is within this");
    return *this;
  }

  VerbOptions& images() {
    group_ = "Images, which become (pixel * scale - mean) / std with pixels from 0 to 1";
    ImageOptions& image = to_.feeds.image;
    choice("--resize", image.resize, {"stretch", "crop"}, "Stretch (default), or keep the aspect and crop the centre");
    add("--crop-fraction", "NUMBER", "Crop, keeping this share of the tighter side, such as 0.875",
        [&image](Text text) {
          image.crop_fraction = parse_number("--crop-fraction", text, 0.01, 1.0);
          image.resize = ImageOptions::Resize::Crop;
        });
    number("--scale", image.scale, 1e-6, 1e6, "Default: 1 for a float input, 255 for an integer one");
    channels("--mean", image.mean, -1e6, "One number or one for each channel, such as 0.485,0.456,0.406");
    channels("--std", image.deviation, 1e-6, "One number or one for each channel, such as 0.229,0.224,0.225");
    choice("--layout", image.layout, {"auto", "nchw", "nhwc"}, "Default: as the input's shape suggests");
    verb_.add_flag("--bgr", image.bgr, "Order the channels blue, green, red")->group(group_);
    return *this;
  }

  VerbOptions& output(Text help) {
    group_ = "Options";
    text("-o,--output", "FILE", to_.output, help);
    return *this;
  }

  VerbOptions& classes() {
    group_ = "Options";
    number("--top", to_.top, 1, INT_MAX, "Print a classifier's best classes (default with --labels: 5)");
    text("--labels", "FILE", to_.labels, "The classes' names, one on each line or as JSON");
    return *this;
  }

  VerbOptions& runs(Text help) {
    group_ = "Options";
    number("--runs", to_.benchmark.runs, 1, 100'000'000, help);
    return *this;
  }

  VerbOptions& durations() {
    group_ = "Options";
    number("--duration", to_.benchmark.seconds, 0.0, 1e6,
           "Seconds of timed runs (default 2; 0.5 for each batch of a sweep)")
        ->excludes("--runs");
    number("--warmup", to_.benchmark.warmup_seconds, 0.0, 1e6, "Seconds of runs before those (default 0.2)");
    return *this;
  }

  VerbOptions& sweep() {
    group_ = "Batch size";
    CLI::Option* const flag =
        verb_.add_flag("--sweep-batch", to_.sweeps_batch, "Time doubling batches; find the best and the largest")
            ->group(group_);
    number("--latency-limit", to_.sweep.latency_limit_ms, 0.0, 1e9,
           "Milliseconds that the best batch's median may take")
        ->needs(flag);
    number<std::int64_t>("--max-batch", to_.sweep.max_batch, 1, INT32_MAX,
                         "Sweep up to this (default: until the throughput stops rising)")
        ->needs(flag);
    add("--memory-limit", "SIZE", "Such as 2G, for weights, activations, inputs and outputs (default: what is free)",
        [&to = to_](Text size) { to.sweep.memory_limit = tools::parse_bytes("--memory-limit", size); });
    return *this;
  }

  VerbOptions& memory_limit() {
    group_ = "Options";
    add("--memory-limit", "SIZE", "Such as 2G: the most that the engine may hold on its device",
        [&to = to_](Text size) { to.build.memory_limit = tools::parse_bytes("--memory-limit", size); });
    return *this;
  }

  VerbOptions& reports() {
    group_ = "Options";
    text("--html", "FILE", to_.html, "Write a report that needs no other file");
    text("--trace", "FILE", to_.trace, "Write a trace for Perfetto or chrome://tracing");
    text("--beside", "MODEL", to_.beside, "Profile a second model or engine with the same options, to compare");
    add("--roofline", "GFLOPS,GBPS", "The device's peak rates (default: measured)", [&to = to_](Text text) {
      const std::vector<std::string_view> rates = tools::split(text, ",");
      if (rates.size() != 2)
        fail(ErrorKind::Usage, "--roofline takes GFLOP/s and GB/s, such as 20000,200, not '{}'", text);
      const auto rate = [](std::string_view giga) { return 1e9 * parse_number("--roofline", giga, 1e-3, 1e12); };
      to.roofline = {rate(rates[0]), rate(rates[1])};
    });
    return *this;
  }

  VerbOptions& comparison() {
    group_ = "Options";
    tools::ComparisonOptions& to = to_.comparison;
    text(
        "--against", "REF", to.against,
        "An ONNX file, an engine, outputs as .npz or a folder of them, onnxruntime or evaluator (default: ONNX Runtime "
        "if it is installed, else the evaluator)");
    text("--labels", "PATH", to_.labels, "The samples' classes or boxes, for each side's accuracy");
    verb_.add_flag("--locate", to.locates, "Name the first ONNX node where results part");

    group_ = "Limits, which take the place of the precision's default tolerance";
    tools::Limits& limits = to.limits;
    number("--tolerance", limits.error, 0.0, 1e6, "The relative error of each output");
    const auto closeness = [&](Text name, double tools::Closeness::* part, Text help) {
      add(name, "NUMBER", help, [=, &limits](Text text) {
        tools::Closeness given = limits.closeness.value_or(tools::Closeness{});
        given.*part = parse_number(name, text, 0.0, 1e30);
        limits.closeness = given;
      });
    };
    closeness("--atol", &tools::Closeness::absolute, "Each element within atol + rtol * |reference|");
    closeness("--rtol", &tools::Closeness::relative, "Either is 0 if only the other is given");
    number("--min-cosine", limits.cosine, -1.0, 1.0, "The cosine of each output");
    number("--min-top1", limits.top1, 0.0, 1.0, "The share of rows with the same best class");
    number("--min-matched", limits.matched, 0.0, 1.0, "The share of detections that have a partner");
    number("--max-accuracy-drop", limits.accuracy_drop, 0.0, 1.0, "Of top-1 or mAP, such as 0.01 for one point")
        ->needs("--labels");

    group_ = "Detections";
    choice("--detections", to.detections.format, tools::kDetectionFormats, "How the outputs hold them");
    choice("--boxes", to.detections.corners, tools::kCornerOrders, "The order of a box's numbers");
    number("--min-score", to.detections.min_score, 0.0, 1.0, "From this score on they need a partner (default 0.25)");
    number("--min-overlap", to.detections.min_overlap, 0.01, 1.0, "A pair's intersection over union (default 0.5)");
    return *this;
  }

  VerbOptions& json() {
    verb_.add_flag("--json", to_.json, "Print JSON");
    return *this;
  }

 private:
  CLI::Option* add(Text name, Text kind, Text help, const std::function<void(Text)>& take) {
    return verb_.add_option_function<std::string>(name, take, help)->type_name(kind)->group(group_);
  }

  template <class Target>
  CLI::Option* text(Text name, Text kind, Target& target, Text help) {
    return add(name, kind, help, [&target, name](Text value) {
      if (value.empty()) fail(ErrorKind::Usage, "{} is empty; give it a value", name);
      target = value;
    });
  }

  template <class T, class Target>
  CLI::Option* number(Text name, Target& target, T least, T most, Text help) {
    return add(name, "NUMBER", help, [=, &target](Text text) { target = parse_number(name, text, least, most); });
  }

  void channels(Text name, std::vector<double>& target, double least, Text help) {
    add(name, "NUMBERS", help, [=, &target](Text text) {
      target.clear();
      for (const std::string_view piece : tools::split(text, ","))
        target.push_back(parse_number(name, piece, least, 1e6));
    });
  }

  /// `words` are in the order of the enumeration.
  template <class Enum>
  void choice(Text name, Enum& target, const std::vector<std::string>& words, Text help) {
    add(name, tools::join(words, "|"), help, [=, &target](Text word) {
      const auto found = std::ranges::find(words, word);
      if (found == words.end()) fail(ErrorKind::Usage, "{} takes {}, not '{}'", name, tools::join(words, " or "), word);
      target = static_cast<Enum>(found - words.begin());
    });
  }

  CLI::App& verb_;
  Arguments& to_;
  std::string group_;
};

}  // namespace

Arguments parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("Smelt compiles ONNX models and runs them on NVIDIA GPUs and on CPUs.", "smelt");
  app.set_version_flag("--version", "smelt " + std::string(version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->label("SUBCOMMAND", "VERB");
  const auto verb = [&](Text name, Verb function, Text help) {
    return VerbOptions(app, arguments, name, function, help);
  };
  verb("build", build_verb, "Compile a model and save its engine").output("The engine file").model();
  verb("run", run_verb, "Run once and summarise the outputs")
      .output("Save the outputs under their names, as .npz")
      .classes()
      .memory_limit()
      .model()
      .inputs();
  verb("bench", bench_verb, "Measure latency and throughput")
      .runs("Time exactly this many runs")
      .durations()
      .json()
      .sweep()
      .model()
      .inputs();
  verb("profile", profile_verb, "Time each kernel, and say where the time goes")
      .runs("Take the median of this many (default 5)")
      .reports()
      .json()
      .model()
      .inputs();
  verb("compare", compare_verb, "Hold accuracy and speed against a reference, on one input or a folder")
      .runs("Time this many runs of each side")
      .json()
      .comparison()
      .model()
      .inputs();
  verb("inspect", inspect_verb, "Show inputs, outputs, metadata, target, and what runs where").json().model();
  CLI::App& cache =
      *app.add_subcommand("cache", "List or clear the engine cache")->group("Verbs")->require_subcommand(1);
  VerbOptions(cache, arguments, "list", cache_list_verb, "Show the folder, its size and its engines").json();
  VerbOptions(cache, arguments, "clear", cache_clear_verb, "Remove Smelt's own files from the folder").json();
  verb("doctor", doctor_verb, "Show the devices and libraries found, and why one cannot be used").json();
  // Listed here for the help alone: its flags have trtexec's grammar, and never reach this parser.
  app.add_subcommand("exec", "Build and time with trtexec's flags and output; also installed as smeltexec")
      ->group("Verbs");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail(ErrorKind::Usage, "{}; see 'smelt {}--help'", error.what(), chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }
  if (arguments.verb == nullptr) fail(ErrorKind::Usage, "name a verb\n\n{}", tools::trimmed(app.help()));
  return arguments;
}

}  // namespace smelt::cli

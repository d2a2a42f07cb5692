#include "compiler/cache/key.hpp"

#include <utility>

#include "backends/devices.hpp"
#include "base/cache_folder.hpp"
#include "base/digest.hpp"
#include "base/mapped_pages.hpp"
#include "base/stop.hpp"
#include "onnx/reader.hpp"

namespace smelt::compiler {
namespace {

namespace fs = std::filesystem;

void add_content(Digest& key, const SharedBytes& content) {
  key.add(content.bytes.size());
  for_each_piece({&content.bytes, 1}, [&](std::span<const std::byte> piece) {
    check_stop();
    key.add(piece);
  });
}

void add_file(Digest& key, const fs::path& path) {
  key.add(!path.empty());
  if (!path.empty()) add_content(key, peek_at_file(path));
}

// Each struct of options is taken apart whole, so that a new member stops this file from compiling until it is either
// added to the key or passed over with a reason.

void add_calibration(Digest& key, const CalibrationOptions& options) {
  // The samples are added as they arrive, and where the result is saved does not change it.
  const auto& [samples, file, save_as, method, percentile, smoothing, max_error] = options;
  add_file(key.add(samples != nullptr), file);
  key.add(method).add(percentile).add(smoothing).add(max_error);
}

void add_load_options(Digest& key, const LoadOptions& options, Precision precision) {
  // The device is added once it is chosen. The others that are left out bear on how an engine runs, or on how a build
  // is watched, and not on what is stored.
  const auto& [device, threads, cache, cache_dir, plugins, on_notice, on_progress, should_stop, memory_limit,
               graph_only, recompile, for_timing, emulate] = options;
  key.add(plugins.size());
  for (const fs::path& plugin : plugins) add_file(key, plugin);
  key.add(for_timing && (precision == Precision::Int8 || precision == Precision::Fp8)).add(emulate);
}

// A struct with a base cannot be bound by name, so its members are counted.
struct Anything {
  template <class T>
  operator T() const;  // NOLINT(*-explicit-*)
};
template <std::size_t... Index>
constexpr bool takes_members(std::index_sequence<Index...> /*members*/) {
  return requires { BuildOptions{std::declval<LoadOptions>(), (void(Index), Anything{})...}; };
}
constexpr std::size_t kBuildOptionCount = 11;
static_assert(takes_members(std::make_index_sequence<kBuildOptionCount>()) &&
                  !takes_members(std::make_index_sequence<kBuildOptionCount + 1>()),
              "BuildOptions has changed: bring add_build_options up to date, and then kBuildOptionCount");

// `on_ports` has had its say by now, `dump_ir` changes nothing, and `tuning_seconds` and `timing_cache` go with the
// GPU.
void add_build_options(Digest& key, const BuildOptions& options) {
  add_load_options(key, options, options.precision);
  add_calibration(key, options.calibration);
  key.add(options.precision).add(options.arch).add(options.rebatch).add(options.fp32_nodes.size());
  for (const std::string& pattern : options.fp32_nodes) key.add(pattern);
  key.add(options.shapes.size());
  for (const auto& [name, shape] : options.shapes) key.add(name).add(std::as_bytes(std::span(shape)));
  key.add(options.port_types.size());
  for (const auto& [name, dtype] : options.port_types) key.add(name).add(dtype);
}

// A build that does not tune takes its choices from earlier timings. One that tunes adds to them, so were they in its
// key, it would never hit.
void add_timings(Digest& key, const BuildOptions& options) {
  const std::optional<CacheFolder> folder = CacheFolder::of(options);
  const fs::path file = options.timing_cache.empty() && folder ? folder->timings() : options.timing_cache;
  key.add(options.tuning_seconds);
  std::error_code absent;
  if (options.tuning_seconds > 0) {
    key.add(options.timing_cache.empty() ? "" : fs::absolute(file, absent).native());
  } else {
    add_file(key, fs::exists(file, absent) ? file : fs::path());
  }
}

}  // namespace

std::string key_of_model(const ModelSource& source) {
  const SharedBytes model = source.path.empty() ? SharedBytes{nullptr, source.bytes} : peek_at_file(source.path);
  Digest key;
  if (!source.path.empty()) {
    for (const fs::path& file : onnx::external_files(model, source.path)) add_file(key, file);
  }
  add_content(key, model);
  return key.text();
}

std::string key_of_build(const BuildOptions& options, Device device) {
  Digest key;
  key.add(compiler_identity()).add(device.kind);
  add_build_options(key, options);
  if (!device.is_cpu()) {
    key.add(backends::cuda_identity(device.index));
    add_timings(key, options);
  }
  return key.text();
}

}  // namespace smelt::compiler

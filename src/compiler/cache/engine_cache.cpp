#include "compiler/cache/engine_cache.hpp"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/fail.hpp"
#include "base/notice.hpp"
#include "base/stop.hpp"
#include "compiler/cache/entry.hpp"
#include "compiler/cache/sample_spool.hpp"
#include "compiler/saved_engine.hpp"

namespace smelt::compiler {
namespace {

namespace fs = std::filesystem;

/// Nothing if a file cannot be read, which the build itself will report.
template <class Make>
std::string key_or_nothing(const Make& make) {
  try {
    return make();
  } catch (const Error&) {
    check_stop();
    return {};
  }
}

// Someone who asks to see the kernels' source, or for a file that the build writes, needs the build to happen.
bool has_side_effects(const BuildOptions& options) {
  std::error_code absent;
  return std::getenv("SMELT_DUMP_KERNELS") != nullptr ||  // NOLINT(concurrency-mt-unsafe)
         !options.dump_ir.empty() || !options.calibration.save_as.empty() ||
         (options.tuning_seconds > 0 && !options.timing_cache.empty() && !fs::exists(options.timing_cache, absent));
}

/// No more than an entry would hold.
std::size_t weight_bytes_of(const ir::Graph& graph) {
  std::set<const void*> seen;
  std::size_t bytes = 0;
  for (const ir::ValueInfo& value : graph.values) {
    if (value.constant && seen.insert(value.constant->data()).second) bytes += value.constant->byte_count();
  }
  return bytes;
}

}  // namespace

/// Passes each notice on once, and only the first that is about the cache.
class EngineCache::Notices {
 public:
  explicit Notices(const LoadOptions& options) : listener_{.on_notice = options.on_notice} {}

  void give(std::string_view line) {
    {
      const std::scoped_lock lock(mutex_);
      if (line.starts_with(kCacheWarning)) {
        if (std::exchange(has_warned_, true)) return;
      } else {
        if (std::ranges::find(given_, line) != given_.end()) return;
        given_.emplace_back(line);
      }
    }
    notify(listener_, line);
  }

  /// Those that are about the model.
  std::vector<std::string> given() {
    const std::scoped_lock lock(mutex_);
    return given_;
  }

 private:
  LoadOptions listener_;
  std::mutex mutex_;
  std::vector<std::string> given_;
  bool has_warned_ = false;
};

EngineCache::EngineCache(ModelSource source, BuildOptions& options, Device device)
    : source_(std::move(source)), options_(options), device_(device), folder_(CacheFolder::of(options)) {
  if (!folder_) return;
  notices_ = std::make_shared<Notices>(options);
  options.on_notice = [notices = notices_](std::string_view line) { notices->give(line); };
  model_key_ = key_or_nothing([&] { return key_of_model(source_); });
  if (model_key_.empty()) folder_.reset();
}

std::shared_ptr<Engine::Impl> EngineCache::find(const std::function<const std::vector<Port>&()>& inputs) {
  if (!folder_) return nullptr;
  build_key_ = key_or_nothing([&] { return key_of_build(options_, device_); });
  if (build_key_.empty()) return nullptr;
  keyed_options_ = options_;
  const std::string samples_key = options_.calibration.samples ? draw_samples(inputs()) : "";
  path_ = folder_->path_of(CacheFolder::Kind::Engine, Digest().add(model_key_).add(build_key_).add(samples_key).text());
  const bool may_hit = !has_side_effects(options_);
  if (auto engine = may_hit ? open_entry(/*warns=*/false) : nullptr) return engine;
  try {
    folder_->prepare_for(path_);
  } catch (const Error& error) {
    warn("nothing is kept for later builds", error);
    path_.clear();
    return nullptr;
  }
  lock_.emplace(fs::path(path_).replace_extension(".lock"), options_);
  // Another build may have made the entry, or mended it, in the meantime.
  std::shared_ptr<Engine::Impl> engine = may_hit ? open_entry(/*warns=*/true) : nullptr;
  if (engine) lock_.reset();
  return engine;
}

std::string EngineCache::draw_samples(const std::vector<Port>& inputs) {
  const auto spool = std::make_shared<SampleSpool>();
  options_.calibration.samples(inputs, [&](const Feeds& feeds) { spool->add(feeds); });
  options_.calibration.samples = [spool](const std::vector<Port>& /*inputs*/, const CalibrationOptions::Take& take) {
    spool->replay(take);
  };
  return spool->key();
}

std::shared_ptr<Engine::Impl> EngineCache::open_entry(bool warns) {
  Entry entry;
  io::EngineFile saved;
  try {
    const std::optional<SharedBytes> file = CacheFolder::read(path_);
    if (!file) return nullptr;
    entry = read_entry(*file, path_);
    saved = io::read_engine(entry.engine, path_);
  } catch (const Error& error) {
    check_stop();
    // The reader's advice is for a file that the user named.
    const std::string_view cause = error.what();
    if (warns) warn("an entry is built again", {error.kind(), std::string(cause.substr(0, cause.rfind(". Copy")))});
    return nullptr;
  }
  BuildOptions options{static_cast<const LoadOptions&>(options_)};
  options.arch = options_.arch;
  options.graph_only = false;
  std::shared_ptr<Engine::Impl> engine = restore_engine(std::move(saved), std::move(options), device_);
  engine->from_cache = true;
  for (const std::string& notice : entry.label.notices) notices_->give(notice);
  return engine;
}

void EngineCache::store(const Engine::Impl& engine) {
  if (path_.empty()) return;
  const io::BuildRecord record = record_of(engine);
  std::error_code ignored;
  const std::string label = write_label({
      .key = path_.stem(),
      .model = source_.path.empty() ? engine.model.metadata.graph_name : fs::absolute(source_.path, ignored).string(),
      .target = record.target,
      .precision = std::string(name_of(record.precision)),
      .notices = notices_->given(),
  });
  try {
    folder_->check_fits(weight_bytes_of(engine.model.graph));
    io::write_engine(engine.model, record, [&](std::span<const std::span<const std::byte>> engine_parts) {
      // The weights may still be mapped from the model, but their checksum is taken by now.
      if (!key_still_holds()) fail(ErrorKind::File, "a file changed during the build");
      std::vector<std::span<const std::byte>> parts{std::as_bytes(std::span(label))};
      parts.insert(parts.end(), engine_parts.begin(), engine_parts.end());
      folder_->write(path_, parts);
    });
  } catch (const Error& error) {
    check_stop();
    warn("this engine is not kept", error);
  }
  lock_.reset();
}

bool EngineCache::key_still_holds() const {
  return (source_.path.empty() || key_of_model(source_) == model_key_) &&
         key_of_build(keyed_options_, device_) == build_key_;
}

void EngineCache::warn(std::string_view outcome, const Error& cause) const {
  notices_->give(fmt::format("{}{}: {}", kCacheWarning, outcome, cause.what()));
}

}  // namespace smelt::compiler

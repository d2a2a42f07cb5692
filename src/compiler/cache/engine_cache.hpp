#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/cache_folder.hpp"
#include "compiler/cache/build_lock.hpp"
#include "compiler/cache/key.hpp"
#include "compiler/engine_impl.hpp"

namespace smelt::compiler {

/// One build's dealings with the engine cache. Whatever goes wrong with the cache costs one notice, and no failure.
class EngineCache {
 public:
  /// Make it before the model is read. `options` must outlive it: it listens to their notices, and reads them again in
  /// `find`.
  EngineCache(ModelSource source, BuildOptions& options, Device device);

  /// The engine, or null. After a miss, others who want this engine wait until `store` or the end of this object.
  /// `inputs` is called only if there are calibration samples to draw.
  std::shared_ptr<Engine::Impl> find(const std::function<const std::vector<Port>&()>& inputs);
  void store(const Engine::Impl& engine);

 private:
  class Notices;

  std::string draw_samples(const std::vector<Port>& inputs);
  std::shared_ptr<Engine::Impl> open_entry(bool warns);
  /// Whether the files that the key was made of are as they were.
  bool key_still_holds() const;
  void warn(std::string_view outcome, const Error& cause) const;

  ModelSource source_;
  BuildOptions& options_;
  Device device_;
  std::optional<CacheFolder> folder_;  ///< Unset if this build goes without the cache.
  std::shared_ptr<Notices> notices_;
  BuildOptions keyed_options_;  ///< The build may change its own.
  std::string model_key_;
  std::string build_key_;
  std::filesystem::path path_;
  std::optional<BuildLock> lock_;
};

}  // namespace smelt::compiler

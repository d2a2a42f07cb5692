#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/cache_folder.hpp"

namespace smelt::backends::cuda {

/// What the tuner measured, for later builds of any model. A text file, with a line for each tactic of each problem.
class TimingCache {
 public:
  struct Timing {
    std::string tactic;
    double microseconds = 0;
    std::string features{};  ///< As `Tactic::features` gave them.
  };
  struct Entry {
    std::string problem;          ///< For people.
    std::vector<Timing> timings;  ///< The one to use comes first.
  };

  /// With an empty path it lives in memory alone. A missing file is an empty cache; another kind of file is refused.
  explicit TimingCache(std::filesystem::path path);
  /// The one in the cache folder. If it is damaged or cannot be written, that costs only a warning.
  TimingCache(CacheFolder folder, std::function<void(std::string_view)> warn);

  bool empty() const { return entries_.empty(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Entry* find(const std::string& key) const;
  void add(const std::string& key, Entry entry);
  /// Keeps what other builds have written in the meantime.
  void save();

 private:
  void read();

  std::filesystem::path path_;
  std::optional<CacheFolder> folder_;
  std::function<void(std::string_view)> warn_;
  std::map<std::string, Entry> entries_;
  bool changed_ = false;
};

}  // namespace smelt::backends::cuda

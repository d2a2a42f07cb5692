#include "backends/cuda/tuning/timing_cache.hpp"

#include <array>
#include <fstream>
#include <sstream>
#include <utility>

#include "base/any_locale.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr std::string_view kHeading = "smelt timings 1";

}  // namespace

TimingCache::TimingCache(std::filesystem::path path) : path_(std::move(path)) { read(); }

TimingCache::TimingCache(CacheFolder folder, std::function<void(std::string_view)> warn)
    : path_(folder.timings()), folder_(std::move(folder)), warn_(std::move(warn)) {
  try {
    read();
  } catch (const Error&) {
    if (warn_) warn_(fmt::format("{}the timings in '{}' are damaged, and are dropped", kCacheWarning, path_.string()));
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }
}

const TimingCache::Entry* TimingCache::find(const std::string& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() ? &found->second : nullptr;
}

void TimingCache::add(const std::string& key, Entry entry) {
  entries_[key] = std::move(entry);
  changed_ = true;
}

// A damaged line costs only its timing.
void TimingCache::read() {
  std::error_code ignored;
  if (std::filesystem::is_directory(path_, ignored)) {
    fail(ErrorKind::Usage, "the timing cache '{}' is a folder: name a file", path_.string());
  }
  std::ifstream file(path_);
  std::string line;
  if (!std::getline(file, line)) return;
  if (line != kHeading) {
    fail(ErrorKind::Usage, "'{}' is not a timing cache of Smelt's: name another file, or delete it", path_.string());
  }
  std::map<std::string, Entry> stored;
  while (std::getline(file, line)) {
    auto fields = with_plain_numbers(std::istringstream(line));
    std::string key;
    std::string problem;
    Timing timing;
    if (!std::getline(fields, key, '\t') || !std::getline(fields, problem, '\t') ||
        !std::getline(fields, timing.tactic, '\t') || !(fields >> timing.microseconds)) {
      continue;
    }
    std::getline(fields >> std::ws, timing.features);
    stored[key].problem = problem;
    stored[key].timings.push_back(std::move(timing));
  }
  entries_.merge(stored);
}

void TimingCache::save() try {
  if (path_.empty() || !changed_) return;
  read();
  std::string text = fmt::format("{}\n", kHeading);
  for (const auto& [key, entry] : entries_) {
    for (const Timing& timing : entry.timings) {
      text += fmt::format("{}\t{}\t{}\t{:.2f}{}{}\n", key, entry.problem, timing.tactic, timing.microseconds,
                          timing.features.empty() ? "" : "\t", timing.features);
    }
  }
  if (folder_) folder_->prepare_for(path_);
  write_file_atomically(path_, std::array{std::as_bytes(std::span(text))});
  changed_ = false;
} catch (const Error& error) {
  if (!folder_) throw;
  if (warn_) warn_(fmt::format("{}the timings are not kept: {}", kCacheWarning, error.what()));
}

}  // namespace smelt::backends::cuda

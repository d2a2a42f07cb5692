#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace smelt {

struct CachedEngine {
  std::filesystem::path file;
  std::string model;  ///< The path that it was first built from, or the graph's name. Empty if the entry is damaged.
  std::string target;
  std::string precision;
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point last_used;
};

struct CacheContents {
  std::filesystem::path folder;
  std::uint64_t limit_bytes = 0;
  std::uint64_t total_bytes = 0;      ///< Engines, kernels, timings and drafts.
  std::vector<CachedEngine> engines;  ///< The one used last comes first.
  std::size_t kernel_count = 0;
  std::uint64_t kernel_bytes = 0;
  std::uint64_t timing_bytes = 0;
};

/// `folder` is as `LoadOptions::cache_dir`.
CacheContents list_cache(const std::filesystem::path& folder = {});
/// Removes Smelt's own files and no others, and returns what they were. Engines that are in use are unharmed.
CacheContents clear_cache(const std::filesystem::path& folder = {});

}  // namespace smelt

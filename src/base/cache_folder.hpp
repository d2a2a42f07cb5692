#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace smelt {

struct LoadOptions;

/// How each warning about the cache starts, so that a build can give just one.
inline constexpr std::string_view kCacheWarning = "cache: ";

/// The files that Smelt keeps for later builds. Any number of processes may share them, and any may die at any time.
class CacheFolder {
 public:
  enum class Kind : std::uint8_t {
    Engine,
    Kernel,
    Timings,
    Leftover,  ///< A draft or a lock, which is in use or was left by a process that was killed.
  };
  struct File {
    std::filesystem::path path;
    Kind kind = Kind::Engine;
    std::uint64_t bytes = 0;
    std::filesystem::file_time_type last_used;
  };

  /// `named`, else `SMELT_CACHE_DIR`, else the XDG cache folder. Unset for a user who has no home.
  static std::optional<CacheFolder> at(const std::filesystem::path& named);
  /// Unset if the options turn the cache off.
  static std::optional<CacheFolder> of(const LoadOptions& options);

  const std::filesystem::path& root() const { return root_; }
  /// In bytes: `SMELT_CACHE_LIMIT`, else the default.
  std::uint64_t limit() const { return limit_; }
  /// Where an engine or a kernel with this content key is kept.
  std::filesystem::path path_of(Kind kind, std::string_view key) const;
  std::filesystem::path timings() const;

  /// Makes the folder that will hold `file`, for this user alone. Throws if it cannot, or if it is another user's.
  void prepare_for(const std::filesystem::path& file) const;
  /// Marks the file as used. Unset if it is not there. Throws if it cannot be read, or another user could have written
  /// it.
  static std::optional<SharedBytes> read(const std::filesystem::path& file);
  /// Throws if a file of this size would push out most of the others.
  void check_fits(std::uint64_t bytes) const;
  /// Makes room, then replaces the file atomically. It is not flushed, so a reader must check its content.
  void write(const std::filesystem::path& file, std::span<const std::span<const std::byte>> parts) const;

  /// Smelt's own files and no others, the one used longest ago first.
  std::vector<File> files() const;
  /// Removes them all.
  void clear() const;

 private:
  CacheFolder(std::filesystem::path root, std::uint64_t limit) : root_(std::move(root)), limit_(limit) {}

  void make_room(std::uint64_t bytes) const;
  std::uint64_t evict_down_to(std::uint64_t bytes) const;

  std::filesystem::path root_;
  std::uint64_t limit_;
};

}  // namespace smelt

#include "base/cache_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>

#include "base/fail.hpp"
#include "base/storage/draft.hpp"
#include "base/text.hpp"
#include "smelt/options.hpp"

namespace smelt {
namespace {

namespace fs = std::filesystem;
using Kind = CacheFolder::Kind;

constexpr std::uint64_t kDefaultLimit = std::uint64_t{8} << 30U;
constexpr std::size_t kKeyLength = 32;
constexpr const char* kEngines = "engines";
constexpr const char* kKernels = "kernels";
constexpr const char* kTimings = "timings.tsv";
// The bytes written since the files were last counted, added to that count. It spares most builds a walk of the folder.
constexpr const char* kTally = "tally";

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

fs::path default_root() {
  if (fs::path named = from_environment("SMELT_CACHE_DIR"); !named.empty()) return named;
  if (const fs::path xdg = from_environment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "smelt";
  const fs::path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache/smelt";
}

/// Nothing for a name that Smelt does not give.
std::optional<Kind> kind_of(std::string_view folder, std::string_view name) {
  const bool is_engine = folder == kEngines;
  if (!is_engine && name == kTimings) return Kind::Timings;
  if (is_draft(name)) return Kind::Leftover;
  if (name.find_first_not_of("0123456789abcdef") != kKeyLength) return std::nullopt;
  const std::string_view suffix = name.substr(kKeyLength);
  if (suffix == (is_engine ? ".engine" : ".kernel")) return is_engine ? Kind::Engine : Kind::Kernel;
  if (suffix == ".draft" || suffix == ".lock") return Kind::Leftover;
  return std::nullopt;
}

void make_private_folder(const fs::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_on("create", folder, errno);
}

}  // namespace

std::optional<CacheFolder> CacheFolder::at(const fs::path& named) {
  const fs::path root = named.empty() ? default_root() : named;
  if (root.empty()) return std::nullopt;
  const std::string limit = from_environment("SMELT_CACHE_LIMIT");
  return CacheFolder(root, limit.empty() ? kDefaultLimit : parse_bytes("SMELT_CACHE_LIMIT", limit));
}

std::optional<CacheFolder> CacheFolder::of(const LoadOptions& options) {
  return options.cache ? at(options.cache_dir) : std::nullopt;
}

fs::path CacheFolder::path_of(Kind kind, std::string_view key) const {
  const bool is_engine = kind == Kind::Engine;
  return root_ / (is_engine ? kEngines : kKernels) / fmt::format("{}.{}", key, is_engine ? "engine" : "kernel");
}

fs::path CacheFolder::timings() const { return root_ / kKernels / kTimings; }

void CacheFolder::prepare_for(const fs::path& file) const {
  const fs::path folder = file.parent_path();
  std::error_code reported_below;
  fs::create_directories(folder.parent_path().parent_path(), reported_below);
  make_private_folder(root_);
  make_private_folder(folder);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) fail_on("use", folder, errno);
  if (!S_ISDIR(status.st_mode)) fail_on("use", folder, ENOTDIR);
  if (status.st_uid != geteuid()) fail(ErrorKind::File, "'{}' belongs to another user", folder.string());
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) chmod(folder.c_str(), status.st_mode & S_IRWXU);
}

std::optional<SharedBytes> CacheFolder::read(const fs::path& file) {
  const Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  if (!opened.is_open() && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat status{};
  if (!opened.is_open() || fstat(opened.number(), &status) != 0) fail_on("read", file, errno);
  if ((status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & S_IWOTH) != 0) {
    fail(ErrorKind::File, "another user could have written '{}'", file.string());
  }
  futimens(opened.number(), nullptr);
  return map_stably(opened, file);
}

void CacheFolder::check_fits(std::uint64_t bytes) const {
  if (bytes > limit_ / 2) {
    fail(ErrorKind::File, "it has {}, over half of SMELT_CACHE_LIMIT ({})", format_bytes(bytes), format_bytes(limit_));
  }
}

void CacheFolder::write(const fs::path& file, std::span<const std::span<const std::byte>> parts) const {
  std::uint64_t bytes = 0;
  for (const std::span<const std::byte> part : parts) bytes += part.size();
  check_fits(bytes);
  if (exceeds_file_size_limit(bytes)) fail_on("write", file, EFBIG);
  prepare_for(file);
  make_room(bytes);
  write_through_draft(file, parts, Purpose::Cached);
}

void CacheFolder::make_room(std::uint64_t bytes) const {
  const fs::path path = root_ / kEngines / kTally;
  prepare_for(path);
  const Descriptor tally(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  if (!tally.is_open()) fail_on("write in", path.parent_path(), errno);
  flock(tally.number(), LOCK_EX);
  std::uint64_t held = 0;
  if (pread(tally.number(), &held, sizeof held, 0) != sizeof held || held > limit_ - bytes) {
    // A tenth more is freed, so that a full cache is not walked by each build.
    held = evict_down_to(limit_ - limit_ / 10 - bytes);
  }
  held += bytes;
  const bool is_written = pwrite(tally.number(), &held, sizeof held, 0) == sizeof held;
  const int code = errno;
  flock(tally.number(), LOCK_UN);  // A forked child may share the descriptor.
  if (!is_written) fail_on("write in", path.parent_path(), code);
}

std::uint64_t CacheFolder::evict_down_to(std::uint64_t bytes) const {
  std::vector<File> found = files();
  // Timings are small, and the dearest to make again.
  std::ranges::stable_partition(found, [](const File& file) { return file.kind != Kind::Timings; });
  std::uint64_t held = 0;
  for (const File& file : found) held += file.bytes;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
  for (const File& file : found) {
    const bool is_abandoned = file.kind == Kind::Leftover && file.last_used < long_ago;
    if ((is_abandoned || (held > bytes && file.bytes > 0)) && unlink(file.path.c_str()) == 0) held -= file.bytes;
  }
  return held;
}

std::vector<CacheFolder::File> CacheFolder::files() const {
  std::vector<File> found;
  for (const char* folder : {kEngines, kKernels}) {
    std::error_code error;
    for (fs::directory_iterator entry(root_ / folder, error), end; !error && entry != end; entry.increment(error)) {
      const std::optional<Kind> kind = kind_of(folder, entry->path().filename().native());
      std::error_code gone;
      if (!kind || !fs::is_regular_file(entry->symlink_status(gone))) continue;
      File file{entry->path(), *kind, entry->file_size(gone)};
      if (!gone) file.last_used = entry->last_write_time(gone);
      if (!gone) found.push_back(std::move(file));
    }
    if (error && error != std::errc::no_such_file_or_directory) fail_on("read", root_ / folder, error.value());
  }
  std::ranges::sort(found, {}, &File::last_used);
  return found;
}

void CacheFolder::clear() const {
  const std::vector<File> found = files();
  for (const File& file : found) {
    if (unlink(file.path.c_str()) != 0 && errno != ENOENT) fail_on("remove", file.path, errno);
  }
  std::error_code absent;
  const fs::path tally = root_ / kEngines / kTally;
  if (fs::file_size(tally, absent) == sizeof(std::uint64_t)) unlink(tally.c_str());
}

}  // namespace smelt

#include "base/storage/draft.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <random>

namespace smelt {
namespace {

namespace fs = std::filesystem;

fs::path name_for_draft(const fs::path& folder) {
  remove_abandoned(folder, is_draft);
  return folder / fmt::format(".smelt-{}-{:08x}.tmp", getpid(), std::random_device()());
}

/// Locked, so that it is not taken for abandoned. It sets `name` if the draft needs one.
Descriptor open_draft(const fs::path& folder, mode_t mode, fs::path& name) {
  Descriptor file(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (file.is_open() && access(file.proc_path().c_str(), F_OK) == 0) {
    flock(file.number(), LOCK_EX);
    return file;
  }
  while (true) {
    name = name_for_draft(folder);
    file = Descriptor(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file.is_open() || flock(file.number(), LOCK_EX) != 0 || access(name.c_str(), F_OK) == 0) return file;
  }
}

bool link_as(const Descriptor& file, const fs::path& name) {
  return linkat(AT_FDCWD, file.proc_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

void write_through_draft(const fs::path& path, std::span<const std::span<const std::byte>> parts, Purpose purpose) {
  std::uint64_t bytes = 0;
  for (const std::span<const std::byte> part : parts) bytes += part.size();
  if (exceeds_file_size_limit(bytes)) fail_on("write", path, EFBIG);
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  fs::path name;
  const Descriptor file = open_draft(folder, purpose == Purpose::Kept ? 0666 : 0600, name);
  if (!file.is_open()) fail_on("write", path, errno);
  bool is_sound = write_all(file, parts) && (purpose == Purpose::Cached || fsync(file.number()) == 0);
  if (is_sound && name.empty()) {
    // Listing the cache for each of its many small files would be slow.
    if (purpose == Purpose::Cached && link_as(file, path)) return;
    name = name_for_draft(folder);
    is_sound = link_as(file, name);
  }
  if (is_sound && rename(name.c_str(), path.c_str()) == 0) return;
  const int code = errno;
  unlink(name.c_str());
  fail_on("write", path, code);
}

bool is_draft(std::string_view name) { return name.starts_with(".smelt-") && name.ends_with(".tmp"); }

bool is_named(const Descriptor& file, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(file.number(), &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void remove_abandoned(const fs::path& folder, bool (*has_such_a_name)(std::string_view)) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (!has_such_a_name(path.filename().native())) continue;
    const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
    if (flock(file.number(), LOCK_EX | LOCK_NB) == 0 && is_named(file, path)) unlink(path.c_str());
  }
}

}  // namespace smelt

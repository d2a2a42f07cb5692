#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/mapped_pages.hpp"
#include "base/storage/draft.hpp"
#include "base/storage/file_lease.hpp"

namespace smelt {
namespace {

// Copying this much takes a millisecond, and spares the file a lease.
constexpr std::size_t kMostAlwaysCopied = std::size_t{2} << 20U;

struct Unmap {
  std::size_t size;
  void operator()(void* start) const {
    end_lease(start);
    forget_mapping(start);
    munmap(start, size);
  }
};

Descriptor open_to_read(const std::filesystem::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

void fail_on(const char* verb, const std::filesystem::path& path, int code) {
  fail(ErrorKind::File, "cannot {} '{}': {}", verb, path.string(), std::generic_category().message(code));
}

bool write_all(const Descriptor& file, std::span<const std::span<const std::byte>> parts) {
  int failure = 0;
  for_each_piece(parts, [&](std::span<const std::byte> rest) {
    while (!rest.empty() && failure == 0) {
      const ssize_t written = write(file.number(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) failure = errno;
      if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
    }
  });
  errno = failure;
  return failure == 0;
}

bool exceeds_file_size_limit(std::uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && bytes > limit.rlim_cur;
}

SharedBytes map_file(const std::filesystem::path& path) { return map_stably(open_to_read(path), path); }

SharedBytes peek_at_file(const std::filesystem::path& path) {
  const Descriptor file = open_to_read(path);
  SharedBytes mapped = map_descriptor(file, path);
  if (mapped.bytes.size() <= kMostAlwaysCopied) return map_stably(file, path);
  lease_mapping(file, mapped.bytes, path);
  return mapped;
}

SharedBytes map_stably(const Descriptor& file, const std::filesystem::path& path) {
  SharedBytes mapped = map_descriptor(file, path);
  const std::size_t size = mapped.bytes.size();
  if (size == 0 || (size > kMostAlwaysCopied && lease_mapping(file, mapped.bytes, path))) return mapped;
  if (!detach_mapping(file, mapped.bytes)) fail_on("read", path, errno);
  return mapped;
}

SharedBytes map_descriptor(const Descriptor& file, const std::filesystem::path& path) {
  struct stat status{};
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_on("read", path, errno);
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::File, "cannot read '{}': it is not a regular file", path.string());
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (memory == MAP_FAILED) fail_on("map", path, errno);
  SharedBytes mapped{{memory, Unmap{size}}, {static_cast<const std::byte*>(memory), size}};
  note_mapping(mapped.bytes);
  return mapped;
}

bool is_mapped(const std::shared_ptr<void>& memory) { return std::get_deleter<Unmap>(memory) != nullptr; }

void write_file_atomically(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    // A device or a pipe must be written to, not replaced.
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file.is_open() || !write_all(file, parts)) fail_on("write", path, errno);
    return;
  }
  write_through_draft(path, parts, Purpose::Kept);
}

}  // namespace smelt

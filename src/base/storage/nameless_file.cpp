#include "base/storage/nameless_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "smelt/error.hpp"

namespace smelt {
namespace {

// Saving memory is no reason to fill a disk.
constexpr std::uint64_t kBytesLeftFree = std::uint64_t{2} << 30U;

bool has_room(const Descriptor& file, std::uint64_t bytes) {
  struct statvfs disk{};
  return fstatvfs(file.number(), &disk) == 0 && disk.f_bavail * disk.f_frsize >= bytes + kBytesLeftFree &&
         !exceeds_file_size_limit(bytes);
}

}  // namespace

Descriptor open_nameless_file(std::uint64_t bytes) {
  const char* const named = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  // /tmp is often memory itself.
  const char* const folder = named != nullptr && *named != 0 ? named : "/var/tmp";
  Descriptor file(open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
  return has_room(file, bytes) ? std::move(file) : Descriptor();
}

std::optional<Tensor> copy_to_nameless_file(const Tensor& tensor) {
  const std::span bytes(static_cast<const std::byte*>(tensor.data()), tensor.byte_count());
  const Descriptor file = open_nameless_file(bytes.size());
  if (!file.is_open() || !write_all(file, {&bytes, 1})) return std::nullopt;
  try {
    return Tensor(tensor.dtype(), tensor.shape(), map_descriptor(file, {}).owner);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace smelt

// Preloaded, it makes a disk that fills up: files take DISK_ROOM bytes in all, and then writes to them fail.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t write(int file, const void* bytes, size_t size) {
  static size_t room = std::strtoul(std::getenv("DISK_ROOM"), nullptr, 10);  // NOLINT(concurrency-mt-unsafe)
  struct stat status{};
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    if (room == 0) {
      errno = ENOSPC;
      return -1;
    }
    size = std::min(size, room);
    room -= size;
  }
  return syscall(SYS_write, file, bytes, size);  // NOLINT(*-vararg)
}

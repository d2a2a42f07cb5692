#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.hpp"

namespace smelt {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

struct Unmap {
  std::size_t size;
  void operator()(void* start) const { munmap(start, size); }
};

[[noreturn]] void fail_on(const char* verb, const std::filesystem::path& path, int code) {
  fail(ErrorKind::File, "cannot {} '{}': {}", verb, path.string(), std::generic_category().message(code));
}

bool write_all(const Descriptor& file, std::span<const std::span<const std::byte>> parts) {
  for (std::span<const std::byte> rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = write(file.number(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) rest = rest.subspan(static_cast<std::size_t>(written));
    }
  }
  return true;
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on("read", path, errno);
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::File, "cannot read '{}': it is not a regular file", path.string());
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (memory == MAP_FAILED) fail_on("map", path, errno);
  return {{memory, Unmap{size}}, {static_cast<const std::byte*>(memory), size}};
}

bool is_mapped(const std::shared_ptr<void>& memory) { return std::get_deleter<Unmap>(memory) != nullptr; }

void write_file_atomically(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    // A device or a pipe must be written to, not replaced.
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.number() < 0 || !write_all(file, parts)) fail_on("write", path, errno);
    return;
  }
  const auto draft = path.parent_path() / fmt::format(".smelt-{}-{:08x}.tmp", getpid(), std::random_device()());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number() < 0) fail_on("write", path, errno);
  if (!write_all(file, parts) || fsync(file.number()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(draft.c_str());
    fail_on("write", path, code);
  }
}

}  // namespace smelt

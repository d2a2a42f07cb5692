#include "base/storage/file_lease.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/storage/nameless_file.hpp"

namespace smelt {
namespace {

// It goes to the watcher alone, and does nothing by default.
constexpr int kLeaseSignal = SIGURG;
constexpr std::size_t kMostCopiedToMemory = std::size_t{64} << 20U;

struct Lease {
  Descriptor file;
  std::span<const std::byte> mapping;
  std::filesystem::path path;
  timespec modified{};
};

struct Leases {
  std::mutex mutex;
  std::map<const void*, Lease> by_start;
  pid_t watcher = 0;
};

void renew_after_fork();

// Never destroyed, since the watcher outlasts `main`.
Leases& leases() {
  static auto* const all = [] {  // NOLINT(*-non-const-global-variables)
    pthread_atfork([] { leases().mutex.lock(); }, [] { leases().mutex.unlock(); }, renew_after_fork);
    return new Leases;  // NOLINT(*-owning-memory)
  }();
  return *all;
}

void* start_of(std::span<const std::byte> mapping) {
  return const_cast<std::byte*>(mapping.data());  // NOLINT(*-const-cast): nothing is written
}

bool map_in_place(const Descriptor& file, std::span<const std::byte> mapping) {
  return mmap(start_of(mapping), mapping.size(), PROT_READ, MAP_PRIVATE | MAP_FIXED, file.number(), 0) != MAP_FAILED;
}

/// `copy` takes the offset to go on from, and returns what `read` does.
template <class Copy>
bool copy_all(std::size_t size, const Copy& copy) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = copy(static_cast<off_t>(done), size - done);
    if (count == 0) errno = ENODATA;
    if (count <= 0 && errno != EINTR) return false;
    done += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  return true;
}

bool detach_to_disk(const Descriptor& file, std::span<const std::byte> mapping) {
  const Descriptor copy = open_nameless_file(mapping.size());
  const auto send = [&](off_t at, std::size_t rest) { return sendfile(copy.number(), file.number(), &at, rest); };
  return copy.is_open() && copy_all(mapping.size(), send) && map_in_place(copy, mapping);
}

bool detach_to_memory(const Descriptor& file, std::span<const std::byte> mapping) {
  const std::size_t size = mapping.size();
  // Shared, as `drop_mapped_pages` would zero private memory.
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (copy == MAP_FAILED) return false;
  const auto read = [&](off_t at, std::size_t rest) {
    return pread(file.number(), static_cast<std::byte*>(copy) + at, rest, at);
  };
  const bool is_moved = copy_all(size, read) && mprotect(copy, size, PROT_READ) == 0 &&
                        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start_of(mapping)) != MAP_FAILED;
  if (!is_moved) munmap(copy, size);
  return is_moved;
}

/// The lease ends once its file is closed, in a forked child too.
void detach(const Lease& lease) {
  struct stat now{};
  if (detach_mapping(lease.file, lease.mapping) && fstat(lease.file.number(), &now) == 0 &&
      now.st_mtim.tv_sec == lease.modified.tv_sec && now.st_mtim.tv_nsec == lease.modified.tv_nsec) {
    return;
  }
  // Linux holds a writer back for 45 seconds, and not for as long as this process is suspended.
  fmt::print(stderr, "smelt: '{}' was overwritten before the weights that are in use could be copied out of it\n",
             lease.path.string());
  std::abort();
}

void watch(std::promise<pid_t> started) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  started.set_value(gettid());
  sigemptyset(&signals);
  sigaddset(&signals, kLeaseSignal);
  while (true) {
    sigwaitinfo(&signals, nullptr);
    const std::scoped_lock lock(leases().mutex);
    std::erase_if(leases().by_start, [](const auto& entry) {
      const bool is_broken = fcntl(entry.second.file.number(), F_GETLEASE) == F_UNLCK;
      if (is_broken) detach(entry.second);
      return is_broken;
    });
  }
}

/// With the mutex held.
bool take_lease(const Descriptor& file) try {
  pid_t& watcher = leases().watcher;
  if (watcher == 0) {
    std::promise<pid_t> started;
    std::future<pid_t> id = started.get_future();
    std::thread(watch, std::move(started)).detach();
    watcher = id.get();
  }
  const f_owner_ex owner{F_OWNER_TID, watcher};
  return fcntl(file.number(), F_SETSIG, kLeaseSignal) == 0 && fcntl(file.number(), F_SETOWN_EX, &owner) == 0 &&
         fcntl(file.number(), F_SETLEASE, F_RDLCK) == 0;
} catch (const std::system_error&) {
  return false;
}

// A child has the mappings but no watcher, and the leases that it inherits signal its parent.
void renew_after_fork() {
  const std::scoped_lock lock(std::adopt_lock, leases().mutex);
  leases().watcher = 0;
  for (auto entry = leases().by_start.begin(); entry != leases().by_start.end();) {
    Lease& lease = entry->second;
    Descriptor own(open(lease.file.proc_path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (own.is_open() && take_lease(own) && map_in_place(own, lease.mapping)) {
      lease.file = std::move(own);
      ++entry;
    } else {
      detach(lease);
      entry = leases().by_start.erase(entry);
    }
  }
}

/// Other file systems may grant a lease, though another machine can write to them.
bool is_local(const Descriptor& file) {
  constexpr std::uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr std::array<std::uint32_t, 7> kLocal = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,    kZfsMagic,
                                                   F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
  struct statfs disk{};
  return fstatfs(file.number(), &disk) == 0 && std::ranges::count(kLocal, static_cast<std::uint32_t>(disk.f_type)) > 0;
}

}  // namespace

bool lease_mapping(const Descriptor& file, std::span<const std::byte> mapping, const std::filesystem::path& path) {
  const std::scoped_lock lock(leases().mutex);
  Descriptor own(fcntl(file.number(), F_DUPFD_CLOEXEC, 0));
  if (!is_local(own) || !take_lease(own)) return false;
  struct stat status{};
  if (fstat(own.number(), &status) != 0 || std::cmp_not_equal(status.st_size, mapping.size())) {
    fcntl(own.number(), F_SETLEASE, F_UNLCK);
    return false;
  }
  leases().by_start[mapping.data()] = {std::move(own), mapping, path, status.st_mtim};
  return true;
}

void end_lease(const void* start) {
  const std::scoped_lock lock(leases().mutex);
  leases().by_start.erase(start);
}

bool detach_mapping(const Descriptor& file, std::span<const std::byte> mapping) {
  return (mapping.size() > kMostCopiedToMemory && detach_to_disk(file, mapping)) || detach_to_memory(file, mapping);
}

}  // namespace smelt

#include "compiler/cache/build_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/stop.hpp"
#include "base/storage/draft.hpp"

namespace smelt::compiler {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWait = 15min;

bool is_lock_or_draft(std::string_view name) {
  constexpr std::size_t kKeyLength = 32;
  return is_draft(name) ||
         (name.find_first_not_of("0123456789abcdef") == kKeyLength && name.substr(kKeyLength) == ".lock");
}

}  // namespace

BuildLock::BuildLock(std::filesystem::path path, const BuildOptions& options) : path_(std::move(path)) {
  remove_abandoned(path_.parent_path(), is_lock_or_draft);
  const auto deadline =
      std::chrono::steady_clock::now() + kLongestWait + std::chrono::duration<double>(options.tuning_seconds);
  while (std::chrono::steady_clock::now() < deadline) {
    Descriptor file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    if (!file.is_open()) return;
    if (flock(file.number(), LOCK_EX | LOCK_NB) == 0) {
      // Each holder removes the file, so the one that was opened may no longer be the lock.
      if (!is_named(file, path_)) continue;
      file_ = std::move(file);
      return;
    }
    if (errno != EWOULDBLOCK) return;
    if (options.on_progress) options.on_progress({.stage = "waiting for another build of this engine"});
    check_stop();
    std::this_thread::sleep_for(20ms);
  }
}

BuildLock::~BuildLock() {
  if (file_.is_open() && is_named(file_, path_)) unlink(path_.c_str());
}

}  // namespace smelt::compiler

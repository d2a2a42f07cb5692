#include "base/host_room.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/any_locale.hpp"

namespace smelt {
namespace {

namespace fs = std::filesystem;

/// The number after `key` at the start of a line; with no key, the file's first word. Unset if it is no number.
std::optional<std::size_t> number_in(const fs::path& file, std::string_view key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::size_t number = 0;
    if (line.starts_with(key) && with_plain_numbers(std::istringstream(line.substr(key.size()))) >> number)
      return number;
  }
  return std::nullopt;
}

void narrow(Room& room, std::size_t limit, std::size_t used, const char* source) {
  const std::size_t left = limit - std::min(limit, used);
  if (left < room.bytes) room = {left, source};
}

struct GroupFiles {
  const char* folder;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

/// A limit may be on the process's own group or on any above it. The files that a group caches are given back.
void narrow_to_groups(Room& room, const fs::path& root) {
  constexpr GroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
  constexpr GroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", ""};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Such as "4:memory:/a/b", or "0::/a/b" in version 2.
    const std::string_view rest = std::string_view(line).substr(line.find(':') + 1);
    if (!rest.starts_with(':') && !rest.starts_with("memory:")) continue;
    const GroupFiles& files = rest.starts_with(':') ? kVersion2 : kVersion1;
    for (fs::path group = fs::path(rest.substr(rest.find(':') + 1)).relative_path();; group = group.parent_path()) {
      const fs::path folder = root / files.folder / group;
      if (const auto limit = number_in(folder / files.limit)) {
        const std::size_t usage = number_in(folder / files.usage).value_or(0);
        std::size_t cache = 0;
        for (const char* key : {"active_file ", "inactive_file "}) {
          cache += number_in(folder / "memory.stat", std::string(files.stat_prefix) + key).value_or(0);
        }
        narrow(room, *limit, usage - std::min(usage, cache), "the control group's limit");
      }
      if (group.empty()) break;
    }
  }
}

}  // namespace

Room host_room(const fs::path& root) {
  constexpr std::size_t kKibibyte = 1024;
  Room room;
  if (const auto available = number_in(root / "proc/meminfo", "MemAvailable:")) {
    narrow(room, *available * kKibibyte, 0, "the machine's free memory");
  }
  narrow_to_groups(room, root);
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    narrow(room, limit.rlim_cur, number_in(root / "proc/self/status", key).value_or(0) * kKibibyte,
           "the process's limit");
  }
  return room;
}

}  // namespace smelt

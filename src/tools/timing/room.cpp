#include "tools/timing/room.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/fail.hpp"
#include "tools/text.hpp"
#include "tools/timing/gpu_memory.hpp"

namespace smelt::tools {
namespace {

namespace fs = std::filesystem;

/// The number after `key` at the start of a line; with no key, the file's first word. Unset if it is no number.
std::optional<std::size_t> number_in(const fs::path& file, std::string_view key = "") {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::size_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) return number;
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
  const char* cache_key;
};

/// A limit may be on the process's own group or on any above it. The files that a group caches are given back.
void narrow_to_groups(Room& room, const fs::path& root) {
  constexpr GroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                 "total_inactive_file "};
  constexpr GroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> fields = split(line, ":");
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const GroupFiles& files = fields[1].empty() ? kVersion2 : kVersion1;
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      const fs::path folder = root / files.folder / group;
      if (const auto limit = number_in(folder / files.limit)) {
        const std::size_t usage = number_in(folder / files.usage).value_or(0);
        const std::size_t cache = number_in(folder / "memory.stat", files.cache_key).value_or(0);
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

Room room_on(Device device) {
  return device.is_cpu() ? host_room() : Room{free_gpu_bytes(device), "the GPU's free memory"};
}

void require_room(Device device, const Footprint& needed, std::optional<std::size_t> limit) {
  if (limit && needed.total() > *limit) {
    fail(ErrorKind::Input, "these shapes do not fit: they need {}, and the memory limit is {}; try smaller ones",
         format_bytes(needed.total()), format_bytes(*limit));
  }
  // The host holds the weights already.
  const std::size_t more = needed.total() - (device.is_cpu() ? needed.weights : 0);
  if (const Room room = room_on(device); !needed.is_estimate && more > room.bytes) {
    fail(ErrorKind::Input, "these shapes do not fit: they need {} more, and {} leaves {}; try smaller ones",
         format_bytes(more), room.source, format_bytes(room.bytes));
  }
}

}  // namespace smelt::tools

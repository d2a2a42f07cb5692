#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace smelt {

/// An amount of memory, and what sets it.
struct Room {
  std::size_t bytes = SIZE_MAX;
  std::string source;  ///< Such as "the process's limit".
};

/// What this process could still allocate on the host: the least that the machine, its control groups and its resource
/// limits leave. The system's files are read under `root`.
Room host_room(const std::filesystem::path& root = "/");

}  // namespace smelt

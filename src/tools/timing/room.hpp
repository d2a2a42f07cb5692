#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "smelt/engine.hpp"

namespace smelt::tools {

/// An amount of memory, and what sets it.
struct Room {
  std::size_t bytes = SIZE_MAX;
  std::string source;  ///< Such as "the process's limit".
};

/// What this process could still allocate on the host: the least that the machine, its control groups and its resource
/// limits leave. The system's files are read under `root`.
Room host_room(const std::filesystem::path& root = "/");
Room room_on(Device device);

/// Throws, before anything runs out, if `needed` exceeds the user's `limit` or what the device has free.
void require_room(Device device, const Footprint& needed, std::optional<std::size_t> limit);

}  // namespace smelt::tools

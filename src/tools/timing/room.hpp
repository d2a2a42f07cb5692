#pragma once

#include <cstddef>
#include <optional>

#include "base/host_room.hpp"
#include "smelt/engine.hpp"

namespace smelt::tools {

Room room_on(Device device);

/// Throws, before anything runs out, if `needed` exceeds the user's `limit` or what the device has free.
void require_room(Device device, const Footprint& needed, std::optional<std::size_t> limit);

}  // namespace smelt::tools

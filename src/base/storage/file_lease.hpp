#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "base/descriptor.hpp"

// A mapping follows its file: it changes when that is overwritten, and faults when that is cut short. A copy would
// double the memory and the time of every start. So the file is leased: Linux then holds back whoever opens it for
// writing, until a thread of ours has put a copy in the mapping's place.
namespace smelt {

/// False if no lease is to be had: the file is another user's, is open for writing, or is not on a local disk.
bool lease_mapping(const Descriptor& file, std::span<const std::byte> mapping, const std::filesystem::path& path);
/// Before a mapping ends, whether or not it has a lease.
void end_lease(const void* start);

/// Puts a copy of `file` at the addresses of its mapping. False, with `errno` set, if that fails.
bool detach_mapping(const Descriptor& file, std::span<const std::byte> mapping);

}  // namespace smelt

#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace smelt {

/// Read-only bytes and whatever keeps them alive.
struct SharedBytes {
  std::shared_ptr<void> owner;
  std::span<const std::byte> bytes;
};

/// Maps a whole file. Throws an error that names the file and the cause.
SharedBytes map_file(const std::filesystem::path& path);
/// Whether `memory` is kept alive by a mapping, and so changes if the file is overwritten in place.
bool is_mapped(const std::shared_ptr<void>& memory);

/// Writes `parts` beside `path` and renames the result, so a reader sees the old file or the whole new one.
void write_file_atomically(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts);

}  // namespace smelt

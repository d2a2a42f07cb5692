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

/// Maps a whole file. The bytes stay as they are, whatever becomes of the file. Throws an error that names the file and
/// the cause.
SharedBytes map_file(const std::filesystem::path& path);
/// As `map_file`, for bytes that are let go at once. A large file is never copied, so it may change meanwhile.
SharedBytes peek_at_file(const std::filesystem::path& path);
/// Whether `memory` keeps a whole file alive.
bool is_mapped(const std::shared_ptr<void>& memory);

/// Replaces `path` with `parts`. A reader sees the old file or the whole new one, also if this process is killed.
void write_file_atomically(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts);

}  // namespace smelt

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "base/descriptor.hpp"

namespace smelt {

/// A file that is kept is its owner's to share, and is on the disk before it has its name. One in the cache is private,
/// and can be made again.
enum class Purpose : std::uint8_t { Kept, Cached };

/// Writes a draft, and then gives it the name `path`. Where the file system allows, the draft has no name before that,
/// and so vanishes with a process that is killed. Any other is removed by the next one in its folder.
void write_through_draft(const std::filesystem::path& path, std::span<const std::span<const std::byte>> parts,
                         Purpose purpose);
bool is_draft(std::string_view name);

/// Whether `path` is still a name of `file`.
bool is_named(const Descriptor& file, const std::filesystem::path& path);
/// Removes the files of such a name that no process has locked.
void remove_abandoned(const std::filesystem::path& folder, bool (*has_such_a_name)(std::string_view));

}  // namespace smelt

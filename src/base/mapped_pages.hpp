#pragma once

#include <cstddef>
#include <functional>
#include <span>

// A page of a mapped file counts as the process's memory from its first use. These keep a huge model from being there
// twice, once as its file and once as what was made of it.
namespace smelt {

/// For `map_file`: notes that `mapping` is a whole read-only mapping, or is about to end.
void note_mapping(std::span<const std::byte> mapping);
void forget_mapping(const void* start);

/// Lets go of the pages of `bytes`, if they are many and are mapped from a file. They come back when they are read.
void drop_mapped_pages(std::span<const std::byte> bytes);
/// Calls `use` on all of `parts`, in pieces of a bounded size. If they come to gigabytes, it drops each after its use.
void for_each_piece(std::span<const std::span<const std::byte>> parts,
                    const std::function<void(std::span<const std::byte>)>& use);

}  // namespace smelt

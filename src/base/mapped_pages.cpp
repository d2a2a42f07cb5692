#include "base/mapped_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace smelt {
namespace {

constexpr std::size_t kLeastDroppedBytes = std::size_t{1} << 20U;
constexpr std::size_t kPieceBytes = std::size_t{32} << 20U;
constexpr std::size_t kMostKeptBytes = std::size_t{1} << 30U;

struct Mappings {
  std::mutex mutex;
  std::map<std::uintptr_t, std::size_t, std::greater<>> sizes;  // by start
};

// Never destroyed, since an engine in a global may be unmapped at exit.
Mappings& mappings() {
  static auto* const all = new Mappings;  // NOLINT(*-owning-memory, *-non-const-global-variables)
  return *all;
}

std::uintptr_t address_of(const void* start) { return reinterpret_cast<std::uintptr_t>(start); }

bool is_in_a_mapping(std::span<const std::byte> bytes) {
  const std::scoped_lock lock(mappings().mutex);
  const auto found = mappings().sizes.lower_bound(address_of(bytes.data()));
  return found != mappings().sizes.end() && address_of(bytes.data()) + bytes.size() <= found->first + found->second;
}

}  // namespace

void note_mapping(std::span<const std::byte> mapping) {
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes[address_of(mapping.data())] = mapping.size();
}

void forget_mapping(const void* start) {
  const std::scoped_lock lock(mappings().mutex);
  mappings().sizes.erase(address_of(start));
}

void drop_mapped_pages(std::span<const std::byte> bytes) {
  if (bytes.size() < kLeastDroppedBytes || !is_in_a_mapping(bytes)) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* start = const_cast<std::byte*>(bytes.data());  // NOLINT(*-const-cast): nothing is written
  std::size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr) madvise(start, size / page * page, MADV_DONTNEED);
}

void for_each_piece(std::span<const std::span<const std::byte>> parts,
                    const std::function<void(std::span<const std::byte>)>& use) {
  std::size_t total = 0;
  for (const std::span<const std::byte> part : parts) total += part.size();
  for (const std::span<const std::byte> part : parts) {
    for (std::size_t at = 0; at < part.size(); at += kPieceBytes) {
      const std::span piece = part.subspan(at, std::min(kPieceBytes, part.size() - at));
      use(piece);
      if (total > kMostKeptBytes) drop_mapped_pages(piece);
    }
  }
}

}  // namespace smelt

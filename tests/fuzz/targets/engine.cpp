#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fuzz/targets.hpp"
#include "smelt/engine.hpp"

namespace smelt::fuzz {
namespace {

// As docs/engine-format.md has them.
constexpr std::size_t kChecksumOffset = 16;
constexpr std::size_t kSizeOffset = 24;
constexpr std::size_t kHeaderBytes = 64;

// Otherwise no changed file would get past its checksum.
void seal(std::span<std::byte> file) {
  const auto put = [&](std::size_t offset, std::uint64_t value) { std::memcpy(&file[offset], &value, sizeof value); };
  put(kSizeOffset, file.size());
  put(kChecksumOffset, 0);
  put(kChecksumOffset, XXH3_64bits(file.data(), file.size()));
}

}  // namespace

bool engine(std::string_view content) {
  const std::span given = std::as_bytes(std::span(content));
  std::vector<std::byte> file(given.begin(), given.end());
  if (file.size() >= kHeaderBytes) seal(file);
  const LoadOptions options{.device = "cpu", .threads = 1, .cache = false, .on_notice = [](std::string_view) {}};
  return is_accepted([&] { load(std::span<const std::byte>(file), options); });
}

}  // namespace smelt::fuzz

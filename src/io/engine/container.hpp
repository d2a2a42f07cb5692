#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/file.hpp"

namespace smelt::io {

using Bytes = std::span<const std::byte>;

inline constexpr std::size_t kWeightAlignment = 64;

/// The weights of a file that is being written. It refers to the memory that it is given.
class WeightSection {
 public:
  /// Returns the offset of `bytes`. Memory that was added before is not added again.
  std::uint64_t add(Bytes bytes);
  const std::vector<Bytes>& parts() const { return parts_; }
  std::uint64_t size() const { return size_; }

 private:
  std::vector<Bytes> parts_;
  std::map<std::pair<const std::byte*, std::size_t>, std::uint64_t> offsets_;
  std::uint64_t size_ = 0;
};

/// The sections of a mapped engine file.
struct Container {
  std::shared_ptr<void> mapping;
  Bytes table;
  Bytes weights;
};

bool starts_as_engine(Bytes bytes);
/// Calls `write` once, with the parts of the file in order.
void write_container(Bytes table, const WeightSection& weights,
                     const std::function<void(std::span<const Bytes>)>& write);
/// Checks the header and the checksum. Throws an error that says what the file is, if it is no sound engine.
Container read_container(const SharedBytes& file, const std::filesystem::path& path);
[[noreturn]] void fail_damaged(const std::filesystem::path& path, std::string_view cause);

}  // namespace smelt::io

#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "base/file.hpp"

namespace smelt {

/// An open file, or the failure to open one.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  /// A path to the file, even if it has no name.
  std::string proc_path() const { return "/proc/self/fd/" + std::to_string(number_); }

 private:
  int number_;
};

/// Throws an error such as "cannot read 'path': No such file or directory". `code` is an `errno`.
[[noreturn]] void fail_on(const char* verb, const std::filesystem::path& path, int code);
/// False, with `errno` set, if some could not be written.
bool write_all(const Descriptor& file, std::span<const std::span<const std::byte>> parts);
/// Past the process's limit on a file's size, a write would end it with a signal.
bool exceeds_file_size_limit(std::uint64_t bytes);
/// As `map_file`, for one that was just opened. `path` is for errors.
SharedBytes map_stably(const Descriptor& file, const std::filesystem::path& path);
/// A plain mapping, which follows the file.
SharedBytes map_descriptor(const Descriptor& file, const std::filesystem::path& path);

}  // namespace smelt

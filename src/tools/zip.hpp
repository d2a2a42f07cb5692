#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace smelt::tools {

struct ZipEntry {
  std::string name;
  std::string content;
};

/// Reads stored and deflated entries, of any size, and verifies their checksums.
std::vector<ZipEntry> parse_zip(std::string_view content);

/// Stores the entries uncompressed and replaces `path` atomically.
void write_zip(const std::filesystem::path& path, const std::vector<ZipEntry>& entries);

}  // namespace smelt::tools

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace smelt::compiler {

/// The lines of text that come before the engine in a file of the cache.
struct EntryLabel {
  std::string key;
  std::string model;  ///< For people, as are the target and the precision.
  std::string target;
  std::string precision;
  std::vector<std::string> notices;  ///< What the build said, for a hit to say again.
};

/// With its checksum, and padded so that the engine's weights stay aligned.
std::string write_label(const EntryLabel& label);

struct Entry {
  EntryLabel label;
  SharedBytes engine;
};

/// Throws unless the label is sound and is that of the key in the file's name. The engine is not checked.
Entry read_entry(const SharedBytes& file, const std::filesystem::path& path);

}  // namespace smelt::compiler

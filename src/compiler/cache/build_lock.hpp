#pragma once

#include <filesystem>

#include "base/descriptor.hpp"
#include "smelt/options.hpp"

namespace smelt::compiler {

/// Lets one of the threads and processes that want the same engine build it. The system frees it if its holder dies.
class BuildLock {
 public:
  /// Waits for its turn. It goes ahead without the lock where there can be none, or the holder seems to be stuck.
  BuildLock(std::filesystem::path path, const BuildOptions& options);
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace smelt::compiler

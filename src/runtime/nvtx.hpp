#pragma once

#include <string>

namespace smelt::runtime {

/// Names a span of this thread's time for NVIDIA's profilers, in the domain "Smelt".
class NvtxRange {
 public:
  /// `name` is called only if a profiler is attached.
  template <class Name>
  explicit NvtxRange(const Name& name) {
    if (is_watched()) push(name());
  }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();

 private:
  static bool is_watched();
  static void push(const std::string& name);
};

}  // namespace smelt::runtime

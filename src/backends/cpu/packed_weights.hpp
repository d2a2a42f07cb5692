#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "backends/cpu/kernel.hpp"

namespace smelt::backends::cpu {

/// A program's constants as kernels want them: one copy for each distinct format, whatever the shape or session.
class PackedWeights {
 public:
  /// Calls `pack` unless `source` has been packed in `format` before.
  Tensor get(const View& source, const std::string& format, const std::function<Tensor()>& pack) {
    const std::scoped_lock lock(mutex_);
    const Key key{source.buffer, source.offset, source.dims, source.strides, format};
    auto found = packed_.find(key);
    if (found == packed_.end()) found = packed_.emplace(key, pack()).first;
    return found->second;
  }

  std::size_t count() {
    const std::scoped_lock lock(mutex_);
    return packed_.size();
  }

 private:
  using Key = std::tuple<int, std::int64_t, Dims, Dims, std::string>;
  std::mutex mutex_;
  std::map<Key, Tensor> packed_;
};

}  // namespace smelt::backends::cpu

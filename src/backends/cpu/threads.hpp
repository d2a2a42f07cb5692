#pragma once

#include <cstdint>
#include <functional>

namespace smelt::backends::cpu {

/// While it lives, OpenMP code that this thread calls, oneDNN's included, uses `threads` threads.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  int previous_;
};

/// One for a few weights: on a busy machine, waking threads takes milliseconds.
inline int threads_to_pack(int threads, std::int64_t weights) { return weights < 100'000 ? 1 : threads; }

/// Gives each of at most `threads` threads one range of [0, count). If any throws, so does this, once all end.
void parallel_ranges(int threads, std::int64_t count,
                     const std::function<void(int thread, std::int64_t begin, std::int64_t end)>& work);

}  // namespace smelt::backends::cpu

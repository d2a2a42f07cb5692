#include "backends/cpu/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <exception>

namespace smelt::backends::cpu {
namespace {

// A forked child would wait for ever for its parent's OpenMP threads, so they are ended first and restart on demand.
void end_threads_before_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  if (threads > 1) end_threads_before_forks();
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

void parallel_ranges(int threads, std::int64_t count,
                     const std::function<void(int thread, std::int64_t begin, std::int64_t end)>& work) {
  if (threads <= 1 || count <= 1) {
    if (count > 0) work(0, 0, count);
    return;
  }
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const int team = omp_get_num_threads();
    const std::int64_t begin = count * thread / team;
    const std::int64_t end = count * (thread + 1) / team;
    try {
      if (begin < end) work(thread, begin, end);
    } catch (...) {
#pragma omp critical(smelt_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace smelt::backends::cpu

#pragma once

#include <cstdint>
#include <functional>

namespace smelt {

/// While it lives, `check_stop` on this thread asks `should_stop`. An empty one leaves an outer scope in charge.
class StopScope {
 public:
  /// `should_stop` must outlive the scope.
  explicit StopScope(const std::function<bool()>& should_stop);
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope();

 private:
  friend void check_stop();
  friend void check_stop_now();

  const std::function<bool()>& should_stop_;
  StopScope* outer_;
  std::int64_t next_question_ = 0;  ///< In milliseconds; 0 until the first check.
  bool has_stopped_ = false;
};

/// Throws an error of the kind `Cancelled` if the caller wants to stop, and at each check after that. It takes a few
/// nanoseconds, as the caller is asked only now and then, and never in work that is brief.
void check_stop();
/// The same, but the caller is asked now.
void check_stop_now();

}  // namespace smelt

#include "base/stop.hpp"

#include <ctime>

#include "smelt/error.hpp"

namespace smelt {
namespace {

constexpr std::int64_t kMillisecondsBetweenQuestions = 50;

thread_local StopScope* current = nullptr;  // NOLINT(*-avoid-non-const-global-variables)

// The coarse clock is a read of memory.
std::int64_t milliseconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

StopScope::StopScope(const std::function<bool()>& should_stop) : should_stop_(should_stop), outer_(current) {
  if (should_stop) current = this;
}

StopScope::~StopScope() { current = outer_; }

void check_stop() {
  StopScope* const scope = current;
  if (scope == nullptr) return;
  const std::int64_t now = milliseconds_now();
  if (scope->next_question_ == 0) scope->next_question_ = now + kMillisecondsBetweenQuestions;
  if (scope->has_stopped_ || now >= scope->next_question_) check_stop_now();
}

void check_stop_now() {
  StopScope* const scope = current;
  if (scope == nullptr) return;
  scope->has_stopped_ = scope->has_stopped_ || scope->should_stop_();
  if (scope->has_stopped_) throw Error(ErrorKind::Cancelled, "cancelled at the caller's request");
  scope->next_question_ = milliseconds_now() + kMillisecondsBetweenQuestions;
}

}  // namespace smelt

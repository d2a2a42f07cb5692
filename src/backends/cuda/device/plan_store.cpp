#include "backends/cuda/device/plan_store.hpp"

#include <algorithm>

namespace smelt::backends::cuda {
namespace {

constexpr std::size_t kMostOwnPlans = 256;
constexpr std::size_t kMostSharedPlans = 4;
// A graph costs about as much to make as to patch this often.
constexpr int kReturnsForOwnPlan = 8;

}  // namespace

Plan* PlanStore::find(const CudaProgram& program, const ir::Bindings& symbols) {
  key_.first = &program;
  key_.second.clear();
  for (const int symbol : program.symbols()) key_.second.push_back(symbols.at(static_cast<std::size_t>(symbol)));
  if (const auto found = own_.find(key_); found != own_.end()) {
    found->second.last_use = ++clock_;
    return &found->second.plan;
  }
  if (!shared_.contains(&program)) return nullptr;
  std::list<Plan>& plans = shared_.at(&program);
  auto found = std::ranges::find_if(plans, [&](const Plan& plan) { return plan.is_at(symbols); });
  if (found == plans.end()) {
    // More shapes than could each keep a plan had better all share.
    if (returns_.size() > kMostOwnPlans) returns_.clear();
    if (++returns_[key_] >= kReturnsForOwnPlan) return nullptr;
    found = std::ranges::find_if(plans, [&](const Plan& plan) { return plan.serves(symbols); });
  }
  if (found == plans.end()) return nullptr;
  plans.splice(plans.begin(), plans, found);
  return &plans.front();
}

// The sizes within a branch or a loop are not patched.
bool PlanStore::deserves_own_plan() const {
  const auto returns = returns_.find(key_);
  return !key_.first->regions().empty() || returns == returns_.end() || returns->second >= kReturnsForOwnPlan;
}

Plan& PlanStore::add(const ir::Bindings& symbols, Queue& queue, const Placer& place) {
  const CudaProgram& program = *key_.first;
  const bool is_own = deserves_own_plan();
  Plan plan(program, place(!is_own), symbols, queue);
  std::list<Plan>& shared = shared_[&program];
  if (!is_own) {
    if (shared.size() >= kMostSharedPlans) shared.pop_back();
    return shared.emplace_front(std::move(plan));
  }
  if (own_.size() >= kMostOwnPlans) {
    own_.erase(std::ranges::min_element(own_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  return own_.emplace(key_, Own{std::move(plan), ++clock_}).first->second.plan;
}

void PlanStore::clear() {
  own_.clear();
  for (auto& entry : shared_) entry.second.clear();
}

}  // namespace smelt::backends::cuda

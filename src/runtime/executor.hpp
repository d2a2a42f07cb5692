#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/delivery.hpp"
#include "runtime/plan.hpp"
#include "runtime/transfers.hpp"

namespace smelt::runtime {

/// The times of one run. A kernel that runs many times, in a loop, gets their sum.
class Profile {
 public:
  void add(const Step& step, std::vector<KernelTime> times);
  std::vector<KernelTime> take() { return std::move(times_); }

 private:
  std::vector<KernelTime> times_;
  std::unordered_map<const Step*, std::vector<std::size_t>> rows_;
};

/// Copies of host tensors on the device, so that one which several segments or iterations read is uploaded once.
class Uploads {
 public:
  explicit Uploads(const Transfers& transfers) : transfers_(transfers) {}

  /// Keeps the copy of `constant`, once there is one, for all later runs.
  void pin(const Tensor& constant) { pinned_.try_emplace({constant.data(), constant.byte_count()}); }
  /// Where a kernel finds the elements of `tensor`.
  void* address_of(const Tensor& tensor);
  /// Drops the copies of tensors that nothing else refers to.
  void drop_unused();
  void end_run() { passing_.clear(); }

 private:
  using Key = std::pair<const void*, std::size_t>;
  struct Copy {
    std::shared_ptr<void> source;  ///< Held, so that its address is not used again meanwhile.
    std::shared_ptr<void> on_device;
  };

  const Transfers& transfers_;
  std::map<Key, std::shared_ptr<void>> pinned_;
  std::map<Key, Copy> passing_;
};

/// Runs plans on one session.
class Executor {
 public:
  Executor(backends::Session& session, const Transfers& transfers, std::size_t symbol_count)
      : session_(session), transfers_(transfers), uploads_(transfers), symbols_(symbol_count) {}

  ir::Bindings& symbols() { return symbols_; }
  /// Runs a model's main graph. With a profile, it goes kernel by kernel.
  std::vector<Value> run(const Plan& plan, std::vector<Value> inputs, Delivery& delivery, Profile* profile);

 private:
  class Regions;

  /// `frame` holds the inputs. Regions have no delivery.
  std::vector<Value> run_plan(const Plan& plan, std::vector<Value> frame, Delivery* delivery);
  void run_segment(const Plan& plan, const Step& step, std::vector<Value>& frame, Delivery* delivery);
  std::vector<Value> run_node(const Plan& plan, const Step& step, std::vector<Value> inputs);

  backends::Session& session_;
  const Transfers& transfers_;
  Uploads uploads_;
  ir::Bindings symbols_;
  Profile* profile_ = nullptr;
  std::vector<void*> addresses_;
};

}  // namespace smelt::runtime

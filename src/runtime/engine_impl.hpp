#pragma once

#include <memory>

#include "runtime/feeds.hpp"
#include "runtime/plan.hpp"
#include "smelt/engine.hpp"

namespace smelt {

class Engine::Impl {
 public:
  /// Compiles `optimized` for `device`.
  Impl(ir::Model optimized, backends::Settings build_settings, Device device);
  // The signature and the plan point into the model.
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ir::Model model;
  runtime::Signature signature;
  Precision requested_precision;  ///< What a GPU would use; `settings` has what this device does.
  backends::Settings settings;
  std::unique_ptr<backends::Backend> backend;
  runtime::Plan plan;
  std::shared_ptr<MemoryBudget> budget;  ///< Null unless the memory is capped.
  bool is_timing_only = false;
  bool from_cache = false;
  std::vector<std::string> notes;  ///< As `Description::notes`.
  /// What back ends made for other GPUs than this one's, by target. It is only kept to be saved.
  std::map<std::string, backends::Artifacts> other_targets;
};

}  // namespace smelt

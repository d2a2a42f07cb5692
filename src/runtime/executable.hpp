#pragma once

#include <memory>

#include "runtime/feeds.hpp"
#include "runtime/plan.hpp"
#include "smelt/engine.hpp"

namespace smelt::runtime {

/// A model as it is compiled for one device. Immutable, and shared by contexts.
struct Executable {
  const ir::Model& model;
  Signature signature;
  std::unique_ptr<backends::Backend> backend;
  Plan plan{};
  std::shared_ptr<MemoryBudget> budget{};  ///< Null unless the memory is capped.
  std::map<std::string, int> widened{};    ///< As `backends::Settings` had them.
};

/// What contexts need of the engine that they run. Safe from several threads.
class ExecutableSource {
 public:
  virtual ~ExecutableSource() = default;
  virtual std::shared_ptr<const Executable> executable() const = 0;
  /// Whether it is the one that `executable` gives. Each run asks, so this takes no lock.
  virtual bool is_current(const Executable& executable) const = 0;
  /// Replaces `failed` by one that keeps the overflowed tensors wide, and `reach` nodes after each. Returns false if it
  /// had been replaced already, and throws if it cannot be.
  virtual bool widen(const Executable& failed, const backends::Overflow& overflow, int reach) const = 0;
  /// The engine for feeds whose dimensions of one name differ. Null if this one takes them.
  virtual std::shared_ptr<const ExecutableSource> variant_for(const Feeds& feeds) const = 0;
};

Context make_context(std::shared_ptr<const ExecutableSource> source);

}  // namespace smelt::runtime

#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "compiler/untied_variant.hpp"
#include "runtime/executable.hpp"

namespace smelt {

/// An optimised model, with all that it takes to compile it again.
class Engine::Impl final : public runtime::ExecutableSource {
 public:
  /// Compiles `optimized` for `device`.
  Impl(ir::Model optimized, backends::Settings build_settings, Device device);
  // Executables point into the model.
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  std::shared_ptr<const runtime::Executable> executable() const override;
  bool is_current(const runtime::Executable& executable) const override { return &executable == current_.load(); }
  bool widen(const runtime::Executable& failed, const backends::Overflow& overflow, int reach) const override;
  std::shared_ptr<const runtime::ExecutableSource> variant_for(const Feeds& feeds) const override;

  ir::Model model;
  Device device;
  Precision requested_precision;  ///< What a GPU would use; `settings` has what this device does.
  backends::Settings settings;
  bool is_timing_only = false;
  bool from_cache = false;
  std::vector<std::string> notes;  ///< As `Description::notes`.
  /// What back ends made for other GPUs than this one's, by target. It is only kept to be saved.
  std::map<std::string, backends::Artifacts> other_targets;
  std::shared_ptr<compiler::UntiedVariant> untied;  ///< Null unless input dimensions share a name.

 private:
  void compile(backends::Settings chosen) const;

  mutable std::mutex widening_;
  mutable std::mutex replacing_;
  mutable std::shared_ptr<const runtime::Executable> executable_;
  mutable std::atomic<const runtime::Executable*> current_ = nullptr;
};

}  // namespace smelt

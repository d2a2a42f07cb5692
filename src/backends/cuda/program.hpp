#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "backends/cuda/ops/generator.hpp"

namespace smelt::backends::cuda {

/// A segment as a list of launches. Its kernels refer to its schedule, so it stays where it is made.
class CudaProgram final : public Program {
 public:
  using RegionCompiler = std::function<const CudaProgram*(ir::Graph)>;
  /// `tuned` names the tactics of some of the schedule's nodes. A name that is not among a node's is passed over.
  CudaProgram(Compilation& compilation, ir::Graph segment, const std::map<int, std::string>& tuned,
              const RegionCompiler& compile_region);
  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;

  std::vector<KernelInfo> kernels() const override;
  std::size_t arena_bytes(const ir::Bindings& symbols) const override;

  const schedule::Schedule& schedule() const override { return schedule_; }
  std::vector<Program::Region> regions() const override;
  const std::vector<Step>& steps() const { return steps_; }
  std::vector<Step>& steps() { return steps_; }
  const Compilation& compilation() const { return compilation_; }
  const schedule::Clashes& clashes() const { return clashes_; }
  /// The symbols that its launches depend on.
  const std::vector<int>& symbols() const { return symbols_; }

  /// The ways to run a node at one shape, from the likeliest to be fastest. Empty if there is no choice.
  std::vector<Tactic> tactics(int node, const ir::Bindings& symbols) const;
  /// Makes `tactic` the step's at the likeliest shape.
  void adopt(Step& step, const Tactic& tactic, bool is_tuned) const;
  /// Proves that no kernel can spoil what another has written or is reading. Call it again once tactics have changed.
  void check_accesses();

 private:
  Lowering lowering(int node) const;
  std::vector<Lowering> products_that_may_share(const std::function<ir::Expr(int)>& runs) const;
  /// `shared` is null unless the node has a kernel in common with others.
  void lower(int node, const std::string& tuned, const Kernel* shared);
  void lower_regions(int node, const RegionCompiler& compile_region);
  void choose_directions();

  Compilation& compilation_;
  schedule::Schedule schedule_;
  std::vector<Step> steps_;
  schedule::Clashes clashes_;
  std::vector<int> symbols_;
};

}  // namespace smelt::backends::cuda

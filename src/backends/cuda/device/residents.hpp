#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/cuda/cubin_store.hpp"
#include "backends/cuda/device/handles.hpp"
#include "backends/cuda/kernel.hpp"
#include "backends/cuda/weight_table.hpp"

namespace smelt::backends::cuda {

/// The source of the kernel that brings weights into their kernels' forms.
std::string weight_packer_source();

/// What an engine keeps on its GPU, for all its sessions: code and weights. Its context must be current.
class Residents {
 public:
  void load(const Kernel& kernel, const CubinStore& cubins);
  /// `packer` is the cubin of `weight_packer_source`; it is read only if some weight changes its form.
  void upload(const WeightTable& table, const std::string& packer);

  CUfunction function(const Kernel& kernel, bool wide) const;
  void* weight(int id) const { return weights_[static_cast<std::size_t>(id)]; }

 private:
  struct Module {
    Owned<CUmodule> owner;
    CUfunction narrow = nullptr;
    CUfunction wide = nullptr;
  };

  std::map<std::string, Module> modules_;
  std::shared_ptr<void> weight_memory_;
  std::vector<void*> weights_;
};

}  // namespace smelt::backends::cuda

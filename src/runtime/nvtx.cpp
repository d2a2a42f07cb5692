#include "runtime/nvtx.hpp"

#include <nvtx3/nvToolsExt.h>

namespace smelt::runtime {
namespace {

/// Null without a profiler.
nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = nvtxDomainCreateA("Smelt");
  return handle;
}

}  // namespace

bool NvtxRange::is_watched() { return domain() != nullptr; }

void NvtxRange::push(const std::string& name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name.c_str();
  nvtxDomainRangePushEx(domain(), &attributes);
}

NvtxRange::~NvtxRange() {
  if (is_watched()) nvtxDomainRangePop(domain());
}

}  // namespace smelt::runtime

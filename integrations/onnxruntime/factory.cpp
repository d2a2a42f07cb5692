// What the host finds when it loads the library.
#include <algorithm>
#include <charconv>
#include <climits>
#include <span>

#include "onnxruntime/provider.hpp"

namespace smelt::provider {
namespace {

struct Factory : OrtEpFactory {
  int host_version = 0;
};

/// 24 for "1.24.2". Any other form is taken for a later release.
int minor_version(std::string_view version) {
  int minor = INT_MAX;
  if (version.starts_with("1.")) std::from_chars(version.data() + 2, version.data() + version.size(), minor);
  return minor;
}

// The provider takes and gives tensors in host memory, so it belongs to the host's CPU, and the option "device" chooses
// where it computes. That also spares it the host's search for GPUs, which misses them on Jetsons and in WSL.
OrtStatus* offer_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, std::size_t device_count,
                         OrtEpDevice** offered, std::size_t room, std::size_t* offered_count) noexcept {
  *offered_count = 0;
  for (const OrtHardwareDevice* device : std::span(devices, room > 0 ? device_count : 0)) {
    if (Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    OrtStatus* failure = Ort::GetEpApi().CreateEpDevice(factory, device, nullptr, nullptr, offered);
    *offered_count = failure == nullptr ? 1 : 0;
    return failure;
  }
  return nullptr;
}

OrtEpFactory* make_factory(const OrtApiBase& host) {
  auto* factory = new Factory{{kApiVersion}, minor_version(host.GetVersionString())};
  factory->GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory->GetVendor = [](const OrtEpFactory*) noexcept { return "Smelt"; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept {
    static const std::string kVersion(version());
    return kVersion.c_str();
  };
  factory->GetSupportedDevices = offer_devices;
  factory->CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                         std::size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                         OrtEp** provider) noexcept {
    *provider = nullptr;
    return guarded([&] { *provider = new Provider(options, logger, static_cast<Factory*>(self)->host_version); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace smelt::provider

extern "C" OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* host,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories, std::size_t room,
                                        std::size_t* count) {
  *count = 0;
  const OrtApi* api = host->GetApi(smelt::provider::kApiVersion);
  if (api == nullptr) {
    const std::string message = std::string("Smelt needs ONNX Runtime 1.24 or later, not ") + host->GetVersionString();
    return host->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return smelt::provider::guarded([&] {
    if (room > 0) factories[(*count)++] = smelt::provider::make_factory(*host);
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<smelt::provider::Factory*>(factory);
  return nullptr;
}

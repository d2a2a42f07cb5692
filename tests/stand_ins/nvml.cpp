// The stand-in driver's GPU, held back by its power limit. It has no function that sets anything.
#include <string_view>

namespace {

template <class T>
int give(T* result, T value) {
  *result = value;
  return 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** gpu) {
  *gpu = "gpu";
  return std::string_view(uuid) == "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf" ? 0 : 1;
}

int nvmlDeviceGetClockInfo(void* /*gpu*/, int clock, unsigned* mhz) { return give(mhz, clock == 1 ? 1410U : 2619U); }
int nvmlDeviceGetMaxClockInfo(void* /*gpu*/, int /*clock*/, unsigned* mhz) { return give(mhz, 1980U); }
int nvmlDeviceGetPowerUsage(void* /*gpu*/, unsigned* milliwatts) { return give(milliwatts, 698'000U); }
int nvmlDeviceGetEnforcedPowerLimit(void* /*gpu*/, unsigned* milliwatts) { return give(milliwatts, 700'000U); }
int nvmlDeviceGetPerformanceState(void* /*gpu*/, unsigned* state) { return give(state, 0U); }
int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*gpu*/, unsigned long long* bits) { return give(bits, 0x5ULL); }
}

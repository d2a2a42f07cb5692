#pragma once

#include "scalar.cuh"

namespace smelt {

struct NoWatch {};

/// Sees a thread's values before they are narrowed to `T`. If one was finite but too large, it raises its tensor's
/// flag as it ends. An infinity or a NaN of the model's own is no overflow.
template <class T>
class OverflowWatch {
 public:
  SMELT_DEVICE OverflowWatch(u32* fault, u32* flag) : fault(fault), flag(flag) {}
  OverflowWatch(const OverflowWatch&) = delete;
  SMELT_DEVICE ~OverflowWatch() {
    if (peak < largest(T{})) return;
    report_fault(flag, 1);
    report_fault(fault, ~0u);
  }

  // x * 0 + x turns an infinity into a NaN, which fmaxf passes over.
  SMELT_DEVICE void see(float x) { peak = fmaxf(peak, fabsf(fmaf(x, 0, x))); }

 private:
  static SMELT_DEVICE float largest(f16) { return 65504; }
  static SMELT_DEVICE float largest(bf16) { return 0x1.FEp127f; }

  u32* fault;
  u32* flag;
  float peak = 0;
};

}  // namespace smelt

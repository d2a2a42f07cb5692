#pragma once

#include "scalar.cuh"

namespace smelt {

struct NoWatch {
  template <class Value>
  SMELT_DEVICE void see(Value) {}
  template <class Run>
  SMELT_DEVICE void see_if(bool, const Run&) {}
  template <class Runs, class See>
  SMELT_DEVICE void screen(const Runs&, See) {}
};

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
  SMELT_DEVICE void see(Rectified x) { peak = fmaxf(peak, fmaf(x.value, 0, x.value)); }

  /// Without a branch: one for each value would take a sixth of a large tile's time to compile.
  template <class Value, int kCount>
  SMELT_DEVICE void see_if(bool counts, const Array<Value, kCount>& run) {
    const float before = peak;
#pragma unroll
    for (int i = 0; i < kCount; ++i) see(run.at[i]);
    peak = counts ? peak : before;
  }

  /// Calls `see_all` with a watch, only if a value of these runs, once narrowed, is at the end of the range or past it.
  /// That takes a quarter of the instructions.
  template <class Run, int kRuns, class See>
  SMELT_DEVICE void screen(const Run (&runs)[kRuns], See see_all) const {
#if __CUDA_ARCH__ >= 800
    constexpr int kCount = sizeof(runs[0].at) / sizeof(runs[0].at[0]);
    const auto value = [&](int i) { return before_rounding(runs[i / kCount].at[i % kCount]); };
    u32 peaks = 0;
#pragma unroll
    for (int i = 0; i < kRuns * kCount; i += 2) peaks = widest(T{}, peaks, pack_pair(T{}, value(i), value(i + 1)));
    // The largest finite number carries into its sign.
    if (__builtin_expect(((peaks + (0x8000 - largest_bits(T{})) * 0x10001) & 0x80008000) == 0, 1)) return;
#endif
    // One that reported later would have its work put off, and keep all these values until then.
    OverflowWatch brief{fault, flag};
    see_all(brief);
  }

 private:
  static SMELT_DEVICE u32 widest(f16, u32 peaks, u32 pair) { return max_of_half2(peaks, abs_of_half2(pair)); }
  static SMELT_DEVICE u32 widest(bf16, u32 peaks, u32 pair) { return max_of_bfloat2(peaks, abs_of_bfloat2(pair)); }
  static SMELT_DEVICE u32 largest_bits(f16) { return 0x7BFF; }
  static SMELT_DEVICE u32 largest_bits(bf16) { return 0x7F7F; }
  static SMELT_DEVICE float largest(f16) { return 65504; }
  static SMELT_DEVICE float largest(bf16) { return 0x1.FEp127f; }

  u32* fault;
  u32* flag;
  float peak = 0;
};

}  // namespace smelt

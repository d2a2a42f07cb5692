#pragma once

#include "scalar.cuh"

// Scans, scatters, sorts and suppression, on dense tensors.
namespace smelt {

constexpr int kIrregularBlock = 256;
constexpr int kSortRun = 1024;

SMELT_DEVICE i64 global_thread() { return i64(blockIdx.x) * kIrregularBlock + threadIdx.x; }

/// One block a row.
template <class T, class Combine, class R>
SMELT_DEVICE void prefix_scan(const T* in, T* out, i64 length, R identity, Combine combine) {
  constexpr int kItems = 8;
  __shared__ R totals[2][kIrregularBlock];
  in += blockIdx.x * length, out += blockIdx.x * length;
  R carry = identity;
  for (i64 start = 0; start < length; start += kItems * kIrregularBlock) {
    const i64 first = start + threadIdx.x * kItems;
    R items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      items[i] = first + i < length ? widen(in[first + i]) : identity;
      if (i > 0) items[i] = combine(items[i - 1], items[i]);
    }
    int side = 0;
    totals[side][threadIdx.x] = items[kItems - 1];
    __syncthreads();
    for (u32 reach = 1; reach < kIrregularBlock; reach *= 2, side ^= 1) {
      const R own = totals[side][threadIdx.x];
      totals[side ^ 1][threadIdx.x] = threadIdx.x >= reach ? combine(totals[side][threadIdx.x - reach], own) : own;
      __syncthreads();
    }
    const R before = threadIdx.x > 0 ? combine(carry, totals[side][threadIdx.x - 1]) : carry;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + i < length) assign(out[first + i], combine(before, items[i]));
    }
    carry = combine(carry, totals[side][kIrregularBlock - 1]);
    __syncthreads();
  }
}

template <class T>
SMELT_DEVICE void copy_elements(const T* in, T* out, i64 count) {
  if (global_thread() < count) out[global_thread()] = in[global_thread()];
}

enum class ScatterPhase { Clear, Claim, Write };

/// Three launches, after which the last update of each position has won.
template <ScatterPhase kPhase, class T>
SMELT_DEVICE void scatter_plain(const i64* positions, const T* updates, i64 count, T* out, i64* winners, i64 size) {
  const i64 i = global_thread();
  if (i >= count || u64(positions[i]) >= u64(size)) return;
  if (kPhase == ScatterPhase::Clear) winners[positions[i]] = 0;
  if (kPhase == ScatterPhase::Claim) atomicMax(reinterpret_cast<u64*>(winners + positions[i]), u64(i));
  if (kPhase == ScatterPhase::Write && winners[positions[i]] == i) out[positions[i]] = updates[i];
}

/// Swaps the aligned word that holds each element, as narrow types have no atomics of their own.
template <class Swapped, class T, class Combine>
SMELT_DEVICE void scatter_combining(const i64* positions, const T* updates, i64 count, T* out, i64 size,
                                    Combine combine) {
  constexpr int kPerWord = sizeof(Swapped) / sizeof(T);
  const i64 i = global_thread();
  if (i >= count || u64(positions[i]) >= u64(size)) return;
  const int part = reinterpret_cast<u64>(out + positions[i]) / sizeof(T) % kPerWord;
  Swapped* word = reinterpret_cast<Swapped*>(out + positions[i] - part);
  for (Swapped seen = *word;;) {
    auto elements = bit_cast<Array<T, kPerWord>>(seen);
    assign(elements.at[part], combine(widen(elements.at[part]), widen(updates[i])));
    const Swapped found = atomicCAS(word, seen, bit_cast<Swapped>(elements));
    if (found == seen) return;
    seen = found;
  }
}

/// Whether element `i` of a row goes before element `j`. NaN is the largest, and ties keep their order.
template <bool kDescending, class R>
SMELT_DEVICE bool goes_before(R x, i64 i, R y, i64 j) {
  if (x == y || (x != x && y != y)) return i < j;
  return (x < y || y != y) != kDescending;
}

/// Sorts each run of `kSortRun` elements of each row, by counting what goes before each. One block a run.
template <bool kDescending, class T>
SMELT_DEVICE void sort_runs(const T* in, i64* runs, i64 length) {
  __shared__ decltype(widen(T{})) keys[kSortRun];
  const i64 run_count = (length + kSortRun - 1) / kSortRun;
  const i64 row = blockIdx.x / run_count * length, start = blockIdx.x % run_count * kSortRun;
  const int count = int(min_of<i64>(kSortRun, length - start));
  for (int i = threadIdx.x; i < count; i += blockDim.x) keys[i] = widen(in[row + start + i]);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    int place = 0;
    for (int j = 0; j < count; ++j) place += goes_before<kDescending>(keys[j], j, keys[i], i);
    runs[row + start + place] = start + i;
  }
}

/// An element's final place is the sum of its places in all the sorted runs.
template <bool kDescending, class T>
SMELT_DEVICE void merge_runs(const T* in, const i64* runs, i64* out, i64 length, i64 count) {
  if (global_thread() >= count) return;
  const i64 row = global_thread() / length * length, own = runs[global_thread()];
  const auto key = widen(in[row + own]);
  i64 place = 0;
  for (i64 start = 0; start < length; start += kSortRun) {
    i64 low = start, high = min_of<i64>(start + kSortRun, length);
    while (low < high) {
      const i64 middle = (low + high) / 2, other = runs[row + middle];
      if (goes_before<kDescending>(widen(in[row + other]), other, key, own)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low - start;
  }
  out[row + place] = own;
}

SMELT_DEVICE bool overlaps(const float* p, const float* q, float threshold) {
  const float height = fminf(p[2], q[2]) - fmaxf(p[0], q[0]), width = fminf(p[3], q[3]) - fmaxf(p[1], q[1]);
  if (!(height > 0 && width > 0)) return false;
  // Products are rounded apart, as on the CPU, so that a box at the threshold falls on the same side.
  const float shared = __fmul_rn(height, width);
  const float both = __fmul_rn(p[2] - p[0], p[3] - p[1]) + __fmul_rn(q[2] - q[0], q[3] - q[1]) - shared;
  return both > 0 && shared / both > threshold;
}

/// One block a group. Each kept box strikes out the later ones in parallel.
SMELT_DEVICE void suppress(const float* boxes, const i64* candidates, float threshold, i64 limit, boolean* kept,
                           i64 length) {
  boxes += blockIdx.x * length * 4, kept += blockIdx.x * length;
  const i64 count = min_of(candidates[blockIdx.x], length);
  for (i64 i = threadIdx.x; i < length; i += blockDim.x) kept[i].bits = i < count && limit > 0;
  __syncthreads();
  i64 taken = 0;
  for (i64 best = 0; best < count && taken < limit; ++best) {
    if (kept[best].bits == 0) continue;
    ++taken;
    for (i64 i = best + 1 + threadIdx.x; i < count; i += blockDim.x) {
      if (kept[i].bits != 0 && (taken == limit || overlaps(boxes + 4 * best, boxes + 4 * i, threshold)))
        kept[i].bits = 0;
    }
    __syncthreads();
  }
}

}  // namespace smelt

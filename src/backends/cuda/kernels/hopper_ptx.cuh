#pragma once

#include "ampere_ptx.cuh"

// The inline PTX that Hopper adds.
namespace smelt {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// True in one thread of a converged warp, always the same one.
SMELT_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
SMELT_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
SMELT_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Barriers in shared memory, of 8 bytes each.

SMELT_DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
SMELT_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
SMELT_DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// Arrives, and keeps the phase open until copies have brought `bytes`.
SMELT_DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
/// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended already.
SMELT_DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
      "@!p bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Clusters.

SMELT_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
SMELT_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
/// The same address in the cluster's block `rank`.
SMELT_DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
SMELT_DEVICE void barrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}
/// Writes 16 bytes to another block, and counts them on its barrier.
SMELT_DEVICE void send_words(u32 to, u32 barrier, u32 x, u32 y, u32 z, u32 w) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}
SMELT_DEVICE void read_pair(u32 from, u32 (&x)[2]) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(x[0]), "=r"(x[1]) : "r"(from) : "memory");
}
SMELT_DEVICE void write_pair(u32 to, const u32 (&x)[2]) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(x[0]), "r"(x[1]) : "memory");
}
SMELT_DEVICE void write_half_word(u32 to, u16 x) {
  asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(x) : "memory");
}

// The tensor memory accelerator. Coordinates go innermost first.

SMELT_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

SMELT_DEVICE void tma_load(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4, %5, %6}], "
      "[%1];" ::"r"(to),
      "r"(barrier), "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3)
      : "memory");
}

/// For a tensor's last reader. The L2 cache gives up these lines first.
SMELT_DEVICE void tma_load_last(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%2, {%3, %4, %5, %6}], [%1], %7;" ::"r"(to),
      "r"(barrier), "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "l"(policy)
      : "memory");
}

/// Loads into both blocks of a cluster of two, and counts on the barrier of each.
SMELT_DEVICE void tma_load_multicast(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%2, {%3, %4, %5, %6}], [%1], %7;" ::"r"(to),
      "r"(barrier), "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "h"(u16(3))
      : "memory");
}

/// Brings a box into the L2 cache.
SMELT_DEVICE void tma_prefetch(const TensorMap& map, int c0, int c1, int c2, int c3) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(c0), "r"(c1),
               "r"(c2), "r"(c3)
               : "memory");
}

/// Loads one filter tap's pixels for a run of windows, the first of which has its corner at (w, h) of image n.
SMELT_DEVICE void tma_load_im2col(u32 to, u32 barrier, const TensorMap& map, int c, int w, int h, int n, u16 tap_w,
                                  u16 tap_h) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%2, {%3, %4, %5, %6}], [%1], {%7, %8};" ::"r"(to),
      "r"(barrier), "l"(&map), "r"(c), "r"(w), "r"(h), "r"(n), "h"(tap_w), "h"(tap_h)
      : "memory");
}

SMELT_DEVICE void tma_load_im2col(u32 to, u32 barrier, const TensorMap& map, int c, int w, int h, int d, int n,
                                  u16 tap_w, u16 tap_h, u16 tap_d) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%2, {%3, %4, %5, %6, %7}], [%1], {%8, %9, %10};" ::"r"(to),
      "r"(barrier), "l"(&map), "r"(c), "r"(w), "r"(h), "r"(d), "r"(n), "h"(tap_w), "h"(tap_h), "h"(tap_d)
      : "memory");
}

SMELT_DEVICE void tma_store(u32 from, const TensorMap& map, int c0, int c1, int c2, int c3) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(from),
               "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3)
               : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but this thread's last `kPending` stores have read their shared memory.
template <int kPending>
SMELT_DEVICE void await_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Orders this thread's accesses to shared memory before later ones by the TMA or the tensor cores.
SMELT_DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The reverse of `load_matrices`.
SMELT_DEVICE void store_matrices(u32 row, const u32 (&x)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(x[0]), "r"(x[1]),
               "r"(x[2]), "r"(x[3])
               : "memory");
}

// Warpgroup matrix products.

SMELT_DEVICE void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SMELT_DEVICE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
SMELT_DEVICE void mma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
/// Keeps the compiler from moving a use of `x` across the asynchronous product that owns it.
SMELT_DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
SMELT_DEVICE void pin(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
SMELT_DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }

// An instruction lists every register of its sum, so generated code spells out its `text` and the constraints
// ("+f"(sum[0]), ...).

/// sum[64 x n] += a[64 x 32 bytes] * b[n x 32 bytes]^T, with both in shared memory.
#define SMELT_DEFINE_MMA(name, Sum, text, ...)                                         \
  SMELT_DEVICE void name(Sum* sum, u64 a, u64 b) {                                     \
    asm volatile("wgmma.mma_async.sync.aligned." text : __VA_ARGS__ : "l"(a), "l"(b)); \
  }

/// sum[64 x n] += a[64 x 16] * b[16 x n], with a in registers. `text` says how b lies in shared memory.
#define SMELT_DEFINE_REGISTER_MMA(name, Sum, text, ...)                 \
  SMELT_DEVICE void name(Sum* sum, const u32(&a)[4], u64 b) {           \
    asm volatile("wgmma.mma_async.sync.aligned." text                   \
                 : __VA_ARGS__                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
  }

}  // namespace smelt

// In place of the back end's header of this name.
#pragma once

#include "ampere_ptx.cuh"

namespace smelt {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

inline bool elect_one() { return __syncwarp(), threadIdx.x % 32 == 0; }
template <int kRegisters>
void shrink_registers() {}
template <int kRegisters>
void grow_registers() {}

using simulator::barrier_init;
using simulator::barrier_wait;
inline void publish_barriers() {}
inline void barrier_arrive(u32 barrier) { simulator::barrier_arrive(barrier, 0); }
inline void barrier_expect(u32 barrier, u32 bytes) { simulator::barrier_arrive(barrier, bytes); }

inline void cluster_arrive() { simulator::arrive_in_cluster(); }
inline void cluster_wait() { simulator::wait_for_cluster(); }
inline u32 in_block(u32 address, u32 rank) { return address | (rank + 1) << 24; }
inline void barrier_arrive_in_block(u32 barrier, u32 rank) { barrier_arrive(in_block(barrier, rank)); }
inline void send_words(u32 to, u32 barrier, u32 x, u32 y, u32 z, u32 w) {
  write_words(to, {x, y, z, w});
  simulator::barrier_receive(barrier, 16);
}

inline void read_pair(u32 from, u32 (&x)[2]) { read_shared(from, x); }
inline void write_pair(u32 to, const u32 (&x)[2]) { write_shared(to, x); }
inline void write_half_word(u32 to, u16 x) { write_shared(to, x); }

inline void prefetch_map(const TensorMap&) {}
inline void tma_prefetch(const TensorMap&, int, int, int, int) {}
inline void tma_load(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  simulator::tma_load(to, barrier, &map, {{c0, c1, c2, c3}}, false);
}
inline void tma_load_last(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  tma_load(to, barrier, map, c0, c1, c2, c3);
}
inline void tma_load_multicast(u32 to, u32 barrier, const TensorMap& map, int c0, int c1, int c2, int c3) {
  simulator::tma_load(to, barrier, &map, {{c0, c1, c2, c3}}, true);
}
inline void tma_load_im2col(u32 to, u32 barrier, const TensorMap& map, int c, int w, int h, int n, u16 tap_w,
                            u16 tap_h) {
  simulator::tma_load(to, barrier, &map, {{c, w, h, n}, {tap_w, tap_h}}, false);
}
inline void tma_load_im2col(u32 to, u32 barrier, const TensorMap& map, int c, int w, int h, int d, int n, u16 tap_w,
                            u16 tap_h, u16 tap_d) {
  simulator::tma_load(to, barrier, &map, {{c, w, h, d, n}, {tap_w, tap_h, tap_d}}, false);
}
inline void tma_store(u32 from, const TensorMap& map, int c0, int c1, int c2, int c3) {
  simulator::tma_store(from, &map, {{c0, c1, c2, c3}});
}
template <int kPending>
void await_store_reads() {
  simulator::await_stores(kPending);
}
inline void publish_shared() {}
inline void store_matrices(u32 row, const u32 (&x)[4]) { simulator::store_matrices(row, x); }

inline void mma_begin() {}
inline void mma_commit() { simulator::commit_mma(); }
template <int kPending>
void mma_await() {
  simulator::await_mma(kPending);
}
inline void pin(float&) {}
inline void pin(i32&) {}
inline void pin(u32&) {}

#define SMELT_DEFINE_MMA(name, Sum, text, ...) \
  inline void name(Sum* sum, u64 a, u64 b) { simulator::group_mma(text, sum, a, nullptr, b); }
#define SMELT_DEFINE_REGISTER_MMA(name, Sum, text, ...) \
  inline void name(Sum* sum, const u32(&a)[4], u64 b) { simulator::group_mma(text, sum, 0, a, b); }

}  // namespace smelt

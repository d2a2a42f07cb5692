#pragma once

#include "elements.cuh"

// The inline PTX of the tensor cores from Volta on. Shared memory goes by its 32-bit address.
namespace smelt {

SMELT_DEVICE u32 shared_base() { return u32(__cvta_generic_to_shared(shared_memory())); }

SMELT_DEVICE void read_words(u32 from, u32 (&x)[4]) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(from)
               : "memory");
}
SMELT_DEVICE u32 read_word(u32 from) {
  u32 x;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(x) : "r"(from) : "memory");
  return x;
}
SMELT_DEVICE void write_words(u32 to, const u32 (&x)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
               : "memory");
}

/// To global memory. With a predicate, as a branch would take its address's arithmetic along.
SMELT_DEVICE void store_if(bool wanted, void* to, const Word<8>& x) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int(wanted)),
               "l"(to), "r"(x.at[0]), "r"(x.at[1])
               : "memory");
}
SMELT_DEVICE void store_if(bool wanted, void* to, const Word<16>& x) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int(wanted)),
               "l"(to), "r"(x.at[0]), "r"(x.at[1]), "r"(x.at[2]), "r"(x.at[3])
               : "memory");
}

/// Four matrices of 8 rows of 16 bytes; lane i names row i % 8 of matrix i / 8.
SMELT_DEVICE void load_matrices(u32 row, u32 (&x)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(row)
               : "memory");
}
SMELT_DEVICE void load_matrices_transposed(u32 row, u32 (&x)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(row)
               : "memory");
}

// Asynchronous copies, which Turing lacks.

/// Fills 16 bytes of shared memory with the first `bytes` at `from`, and then zeros.
SMELT_DEVICE void copy_async(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
/// With a predicate, as a branch would keep it from lying between the products.
template <bool kThroughL1 = false>
SMELT_DEVICE void copy_async_if(bool wanted, u32 to, const void* from, int bytes) {
#define SMELT_COPY(level)                                                 \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." level \
               ".shared.global [%0], [%1], 16, %2; }" ::"r"(to),          \
               "l"(from), "r"(bytes), "r"(int(wanted))                    \
               : "memory")
  if constexpr (kThroughL1) {
    SMELT_COPY("ca");
  } else {
    SMELT_COPY("cg");
  }
#undef SMELT_COPY
}
SMELT_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
SMELT_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

SMELT_DEVICE void prefetch_to_cache(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/// Brings a sector into the L1 cache by copying a word of it to `scratch`. `prefetch.global.L1` costs more than it
/// saves.
SMELT_DEVICE void prefetch_to_l1(u32 scratch, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(scratch), "l"(from) : "memory");
}

SMELT_DEVICE u32 half2_sum(u32 a, u32 b) {
  asm("add.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

SMELT_DEVICE u32 half2_product(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// (x & mask) | bits in one instruction, where the compiler would take two for its constants.
SMELT_DEVICE u32 masked_into(u32 x, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

/// The tensor cores would truncate.
SMELT_DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<float>(bits)));
  return bits;
}

// One warp's sum[16 x 8] += a[16 x 32 bytes] * b[8 x 32 bytes]^T. The first two arguments only name the factors' types.

#define SMELT_DEFINE_WARP_MMA(Left, Right, Sum, constraint, form)                                   \
  SMELT_DEVICE void warp_mma(Left, Right, Sum* sum, const u32(&a)[4], u32 b0, u32 b1) {             \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : constraint(sum[0]), constraint(sum[1]), constraint(sum[2]), constraint(sum[3])            \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                            \
  }
SMELT_DEFINE_WARP_MMA(f16, f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
SMELT_DEFINE_WARP_MMA(bf16, bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
SMELT_DEFINE_WARP_MMA(float, float, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
SMELT_DEFINE_WARP_MMA(f8e4m3fn, f8e4m3fn, float, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
SMELT_DEFINE_WARP_MMA(i8, i8, i32, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
SMELT_DEFINE_WARP_MMA(u8, i8, i32, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
SMELT_DEFINE_WARP_MMA(i8, u8, i32, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
SMELT_DEFINE_WARP_MMA(u8, u8, i32, "+r", "m16n8k32.row.col.s32.u8.u8.s32")

// The same product from Turing's smaller ones.

SMELT_DEVICE void turing_mma(f16, f16, float* sum, const u32 (&a)[4], u32 b0, u32 b1) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[i]), "r"(a[i + 1]), "r"(i == 0 ? b0 : b1));
  }
}

#define SMELT_DEFINE_TURING_MMA(Left, Right, types)                                            \
  SMELT_DEVICE void turing_mma(Left, Right, i32* sum, const u32(&a)[4], u32 b0, u32 b1) {      \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) {                                            \
      asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
          : "+r"(sum[i % 2 * 2]), "+r"(sum[i % 2 * 2 + 1])                                     \
          : "r"(a[i]), "r"(i < 2 ? b0 : b1));                                                  \
    }                                                                                          \
  }
SMELT_DEFINE_TURING_MMA(i8, i8, "s8.s8")
SMELT_DEFINE_TURING_MMA(u8, i8, "u8.s8")
SMELT_DEFINE_TURING_MMA(i8, u8, "s8.u8")
SMELT_DEFINE_TURING_MMA(u8, u8, "u8.u8")

/// Volta's only product: sum[8 x 8] += a[8 x 4] * b[8 x 4]^T, for each quad of the lower half-warp with the quad that
/// lies 16 lanes on. Each of their lanes gives one row of both factors.
SMELT_DEVICE void volta_mma(float* sum, u32 a0, u32 a1, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "
      "{%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]), "+f"(sum[4]), "+f"(sum[5]), "+f"(sum[6]), "+f"(sum[7])
      : "r"(a0), "r"(a1), "r"(b0), "r"(b1));
}

}  // namespace smelt

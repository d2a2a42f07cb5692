#pragma once

#include "ampere_tiles.cuh"
#include "online_softmax.cuh"

namespace smelt {

/// One head's rows of q, k, v or the result.
template <class T>
struct HeadRows {
  T* first;
  i64 pitch;
};

/// Attention on the tensor cores from Turing on, and in TF32 on Hopper too. Each of four warps takes 16 queries of each
/// slab of 64 through all its keys. With two slabs, a fragment of keys or values serves twice as many products.
/// A tile of values arrives while its keys are multiplied, and the next keys while it is.
///
/// `P` gives the sizes, and hooks that locate a head and turn products into scores.
template <class P, class Args>
class AmpereAttention {
  using Element = typename P::Element;
  using Copy = Transfer<P::kTuring>;
  using Softmax = OnlineSoftmax<P, Args>;
  static constexpr int kSlabs = P::kQueries / 64;
  static constexpr int kScores = P::kKeys / 2;
  static constexpr int kDepthSteps = (P::kKeySize * sizeof(Element) + 31) / 32;
  static constexpr int kValueBlocks = (P::kValueSize + 15) / 16;
  // 16 bytes of padding put neighbouring rows in different banks.
  static constexpr u32 kKeyPitch = 32 * kDepthSteps + 16;
  static constexpr u32 kValuePitch = 16 * kValueBlocks * sizeof(Element) + 16;
  static constexpr u32 kKeyTile = P::kQueries * kKeyPitch;
  static constexpr u32 kValueTile = kKeyTile + P::kKeys * kKeyPitch;
  static_assert(kValueTile + P::kKeys * kValuePitch <= P::kSharedBytes, "the launch gives too little shared memory");

 public:
  SMELT_DEVICE explicit AmpereAttention(const Args& args) : a(args) {}

  SMELT_DEVICE void run() {
    const int keys = P::keys(a);
    const auto request_keys = [&](int first) {
      request<P::kKeys, P::kKeySize, kKeyPitch>(shared + kKeyTile, P::key_rows(a, batch, head), first, keys);
    };
    Softmax softmax[] = {{a, batch, head, own_query}, {a, batch, head, own_query + 64}};
    take_turn();
    const VisibleTiles<P, kSlabs> visible(a, batch, head, first_query);
    if (visible.first < visible.end) {
      request<P::kQueries, P::kKeySize, kKeyPitch>(shared, P::query_rows(a, batch, head), first_query, P::queries(a));
      request_keys(visible.first * P::kKeys);
    }
#pragma unroll 1
    for (int tile = visible.first; tile < visible.end; ++tile) {
      const bool is_plain[] = {softmax[0].is_plain(tile), kSlabs > 1 && softmax[1].is_plain(tile)};
      Copy::template await<0>();
      request<P::kKeys, P::kValueSize, kValuePitch>(shared + kValueTile, P::value_rows(a, batch, head), tile * P::kKeys,
                                                    keys);
      float scores[kSlabs][kScores] = {};
      multiply_keys(scores);

#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        if (softmax[slab].template weigh<true>(scores[slab], tile, is_plain[slab]))
          softmax[slab].rescale(results[slab]);
      }
      Copy::template await<0>();
      if (tile + 1 < visible.end) request_keys((tile + 1) * P::kKeys);
      multiply_values(scores);
    }

#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) softmax[slab].normalise(results[slab]), store_results(slab);
  }

 private:
  // Rows from `count` on, and elements from `kSize` on, become zeros.
  template <int kRows, int kSize, u32 kPitch>
  SMELT_DEVICE void request(u32 tile, HeadRows<Element> rows, int first, int count) const {
    // A thread keeps to its column, so that its copies differ by constants alone.
    constexpr int kChunks = kPitch / 16 - 1, kChunkElements = 16 / sizeof(Element);
    constexpr int kRowsAtOnce = 128 / kChunks;
    const int row = threadIdx.x / kChunks, column = threadIdx.x % kChunks * kChunkElements;
    const int bytes = min(max(kSize - column, 0), kChunkElements) * sizeof(Element);
    const Element* const from = as_is(rows.first + ((first + row) * rows.pitch + column));
#pragma unroll
    for (int below = 0; below < kRows; below += kRowsAtOnce) {
      const u32 to = tile + (row + below) * kPitch + column * sizeof(Element);
      const bool exists =
          (128 % kChunks == 0 || row < kRowsAtOnce) && (below + kRowsAtOnce <= kRows || row + below < kRows);
      Copy copy;
      copy.fetch(to, from + below * rows.pitch, below < count - first - row ? bytes : 0, exists);
      if (exists) copy.deposit(to);
    }
    Copy::commit();
  }

  // The same 8 columns, from sum number `first` on, in each slab.
  template <int kCount>
  static SMELT_DEVICE void multiply(float (&sums)[kSlabs][kCount], int first, const u32 (&x)[kSlabs][4], u32 y0,
                                    u32 y1) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab)
      multiply_fragments<Element, Element, P::kTuring>(&sums[slab][first], x[slab], y0, y1);
  }

  SMELT_DEVICE void multiply_keys(float (&scores)[kSlabs][kScores]) const {
    const u32 own_queries = shared + (16 * warp + lane % 16) * kKeyPitch + lane / 16 * 16;
    // Each product wants its two words of the keys side by side.
    const u32 own_keys = shared + kKeyTile + (lane % 8 + lane / 16 * 8) * kKeyPitch + lane / 8 % 2 * 16;
#pragma unroll
    for (int k = 0; k < kDepthSteps; ++k) {
      u32 queries[kSlabs][4];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        load_matrices(own_queries + 64 * slab * kKeyPitch + 32 * k, queries[slab]);
        prepare_fragment<Element>(queries[slab]);
      }
#pragma unroll
      for (int j = 0; j < P::kKeys / 16; ++j) {
        u32 keys[4];
        load_matrices(own_keys + 16 * j * kKeyPitch + 32 * k, keys);
        prepare_fragment<Element>(keys);
        multiply(scores, 8 * j, queries, keys[0], keys[1]);
        multiply(scores, 8 * j + 4, queries, keys[2], keys[3]);
      }
    }
  }

  SMELT_DEVICE void multiply_values(const float (&weights)[kSlabs][kScores]) {
    if constexpr (sizeof(Element) == 2) {
#pragma unroll
      for (int k = 0; k < P::kKeys / 16; ++k) {
        u32 pairs[kSlabs][4], values[4];
#pragma unroll
        for (int i = 0; i < 4 * kSlabs; ++i) {
          const float* pair = &weights[i / 4][8 * k + i % 4 * 2];
          pairs[i / 4][i % 4] = pack_pair(Element{}, pair[0], pair[1]);
        }
#pragma unroll
        for (int j = 0; j < kValueBlocks; ++j) {
          load_matrices_transposed(shared + kValueTile + (16 * k + lane % 16) * kValuePitch + 32 * j + lane / 16 * 16,
                                   values);
          multiply(results, 8 * j, pairs, values[0], values[1]);
          multiply(results, 8 * j + 4, pairs, values[2], values[3]);
        }
      }
    } else {
      static_assert(kSlabs == 1, "the registers hold one slab in TF32");
      // Nothing transposes 32-bit elements. A thread reads the values of the two keys whose weights it holds.
#pragma unroll
      for (int k = 0; k < P::kKeys / 8; ++k) {
        u32 own[1][4];
#pragma unroll
        for (int i = 0; i < 4; ++i) own[0][i] = bit_cast<u32>(weights[0][4 * k + i % 2 * 2 + i / 2]);
        prepare_fragment<Element>(own[0]);
#pragma unroll
        for (int j = 0; j < 2 * kValueBlocks; ++j) {
          const u32 first = shared + kValueTile + (8 * k + lane % 4 * 2) * kValuePitch + 4 * (8 * j + lane / 4);
          u32 values[] = {read_word(first), read_word(first + kValuePitch)};
          prepare_fragment<Element>(values);
          multiply(results, 4 * j, own, values[0], values[1]);
        }
      }
    }
  }

  SMELT_DEVICE void store_results(int slab) const {
    const auto rows = P::result_rows(a, batch, head);
    const auto stored = [](float x) {
      if constexpr (sizeof(typename P::Result) == 1) {
        return Steps{x};
      } else {
        return x;
      }
    };
#pragma unroll
    for (int i = 0; i < 8 * kValueBlocks; i += 2) {
      const int row = i / 2 % 2, query = own_query + 64 * slab + 8 * row, column = SumFragment::column(lane, i);
      if (query >= P::queries(a) || column >= P::kValueSize) continue;
      auto* to = rows.first + query * rows.pitch + column;
      const auto first = stored(results[slab][i]);
      if (P::kValueSize % 2 == 0 || column + 1 < P::kValueSize) {
        store(to, first, stored(results[slab][i + 1]));
      } else {
        store(to, first);
      }
    }
  }

  const Args& a;
  const u32 shared = shared_base();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const QueryTile<P> own{a};
  const int batch = own.batch, head = own.head, first_query = own.first_query;
  const int own_query = first_query + 16 * warp + lane / 4;
  float results[kSlabs][8 * kValueBlocks] = {};
};

}  // namespace smelt

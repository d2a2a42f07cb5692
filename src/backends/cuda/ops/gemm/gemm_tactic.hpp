#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/target.hpp"

namespace smelt::backends::cuda {

/// A tensor-core product at one shape, as the choice of tiles sees it.
struct GemmWork {
  std::int64_t batches = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t steps = 1;  ///< The depth, in stages of `row_bytes`.
  int row_bytes = 128;
  int taps = 1;        ///< Products that each stage feeds; more than one only with a halo.
  int slab_rows = 64;  ///< Rows of `row_bytes` that are loaded for each 64 of the result.
  int reuse = 1;       ///< How often each element of the left factor is loaded for one tile's columns.
  int epilogue_cost = 0;
  int staged_bytes = 0;  ///< Of a result, if they leave through shared memory.
  bool has_residual = false;
  bool can_keep_right = false;  ///< Whether the right factor is one constant matrix.
  double unpacking = 0;         ///< Cycles for each column of a step, if the right factor is packed.
  bool stores_result = true;
  bool is_link = false;
  std::vector<GemmWork> followers{};  ///< The later products of a chain.

  /// One that follows instead, if a tile is one head of a sequence.
  struct Attention {
    int tile_rows = 0;
    int head_size = 0;
    int tokens = 0;
  } attention{};
  bool has_light_epilogue = false;  ///< It needs few registers beside the sums.

  /// Whether it keeps the tensor cores so busy that the GPU's power limits their clock. Loads then cost time even
  /// where they are hidden.
  bool is_bound_by_power(const Target& target) const;
};

/// How hopper_gemm.cuh is instantiated.
struct GemmTactic {
  int groups = 1;          ///< Warpgroups that multiply.
  bool ping_pong = false;  ///< Whether they take turns at whole tiles.
  int slabs = 1;           ///< Runs of 64 rows for each warpgroup.
  int columns = 64;
  int split_k = 1;  ///< Blocks that share a tile's depth.
  int stages = 4;
  bool keeps_right = false;  ///< Whether the right factor stays in shared memory.
  int blocks_per_multiprocessor = 1;
  bool multicast = false;   ///< Whether pairs of blocks share the loading of the right factor.
  int further_columns = 0;  ///< Whose registers a follower needs, beyond those of `columns`.

  int rows() const { return 64 * slabs * (ping_pong ? 1 : groups); }
  int cluster() const { return multicast ? 2 : split_k; }
  /// Staged results leave in chunks whose rows have 32, 64 or 128 bytes.
  int chunk_columns(const GemmWork& work) const { return std::gcd(columns, 128 / std::max(work.staged_bytes, 1)); }
  /// As many as a thread has registers for.
  int held_columns() const { return slabs * (columns + further_columns); }
  /// Whether the producer's warpgroup hands its registers to the others.
  bool moves_registers() const { return groups == 2 && held_columns() > 128; }
  int threads(const GemmWork& work) const {
    return 128 * groups + (moves_registers() || work.unpacking > 0 ? 128 : 32);
  }
  int staging_slots(const GemmWork& work) const;
  /// The chunks that a warp stores for each tile.
  int stores(const GemmWork& work) const;
  int shared_bytes(const GemmWork& work) const;
  /// With only so many of its followers, and no attention.
  int shared_bytes(const GemmWork& work, std::size_t followers) const;
  /// For an attention that follows: each warpgroup's keys, values and results in rows of 128 bytes, and its barriers.
  int attention_bytes() const { return groups * (3 * 64 * 128 + 16); }
  int follower_start(const GemmWork& work, std::size_t number) const;
  /// The same rows with all of a follower's columns, and no stages.
  GemmTactic for_follower(const GemmWork& follower) const;
  /// Blocks, if each took one tile or its share of one.
  std::int64_t jobs(const GemmWork& work) const;
  /// The most blocks to launch, however many tiles there are.
  std::int64_t most_blocks(const GemmWork& work, const Target& target) const;
  bool operator==(const GemmTactic&) const = default;
};

/// Such as "128x64 ping-pong, 4 stages".
std::string to_string(const GemmTactic& tactic);
/// The tactics that fit, and that could be the fastest.
std::vector<GemmTactic> possible_tactics(const GemmWork& work, const Target& target);

}  // namespace smelt::backends::cuda

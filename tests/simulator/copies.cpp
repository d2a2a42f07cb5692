// Asynchronous copies and their barriers. A copy spoils its destination as it starts, and fills it when it is awaited.
#include "copies.hpp"

#include <algorithm>
#include <cstring>

#include "threads.hpp"

namespace simulator {
namespace {

constexpr int kPoison = 0xFF;

Barrier& barrier_at(std::uint32_t address) {
  const auto found = block_at(address).barriers.find(address & kOffsetMask);
  if (found == block_at(address).barriers.end()) fault("a barrier was not initialised");
  return found->second;
}

void end_phase_if_done(Barrier& barrier) {
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.phase.end_round();
}

std::uint32_t row_count(const TensorMap& map) {
  return static_cast<std::uint32_t>(map.box[1] * map.box[2] * map.box[3]);
}

/// Calls visit(offset in the tile, address in the tensor or null, bytes inside the tensor) for each 16 bytes of a box.
template <class Visit>
void for_each_unit(const TensorMap& map, const Coordinates& start, Visit visit) {
  const std::int64_t element = map.strides[0];
  const auto row_bytes = static_cast<std::uint32_t>(map.box[0] * element);
  if (start.at[0] * element % 16 != 0) fault("a box does not start on 16 bytes");
  std::array<std::int64_t, 5> at{start.at[0], start.at[1], start.at[2], start.at[3], start.at[4]};
  for (std::uint32_t row = 0; row < row_count(map); ++row) {
    std::uint8_t* line = map.base;
    bool inside = true;
    for (std::size_t axis = 1; axis < map.rank; ++axis) {
      const std::int64_t place = at[axis] + start.taps[axis - 1];
      inside &= place >= 0 && place < map.sizes[axis];
      line += place * map.strides[axis];
    }
    for (std::uint32_t byte = 0; byte < row_bytes; byte += 16) {
      const std::int64_t first = at[0] * element + byte;
      const std::int64_t count =
          inside && first >= 0 ? std::clamp<std::int64_t>(map.sizes[0] * element - first, 0, 16) : 0;
      visit(row * row_bytes + byte, line + first, static_cast<std::size_t>(count));
    }
    for (std::size_t axis = 1; axis < map.rank; ++axis) {
      const bool walks_windows = map.is_im2col && axis + 1 < map.rank;
      at[axis] += walks_windows ? map.steps[axis - 1] : 1;
      const std::int64_t end =
          walks_windows ? std::int64_t{map.sizes[axis]} + map.upper[axis - 1] : start.at[axis] + map.box[axis];
      if (at[axis] < end || axis + 1 == map.rank) break;
      at[axis] = walks_windows ? map.lower[axis - 1] : start.at[axis];
    }
  }
}

void load_box(std::uint32_t to, std::uint32_t barrier_address, const TensorMap& map, const Coordinates& start) {
  if (to % 128 != 0) fault("a box does not start on 128 bytes of shared memory");
  const auto bytes = static_cast<std::uint32_t>(row_count(map) * map.box[0] * map.strides[0]);
  for (std::uint32_t offset = 0; offset < bytes; offset += 16) {
    std::memset(shared_at(swizzled(to + offset, map.swizzle_bytes), 16), kPoison, 16);
  }
  Barrier& barrier = barrier_at(barrier_address);
  barrier.loads.add([=, &barrier, tile = shared_at(to & ~kOffsetMask, 0)] {
    for_each_unit(map, start, [&](std::uint32_t offset, const std::uint8_t* from, std::size_t count) {
      std::array<std::uint32_t, 4> words{};
      if (count > 0) std::memcpy(words.data(), from, count);
      for (std::uint32_t& word : words) {
        if (map.rounds_to_tf32 && (word & 0x7F800000U) != 0x7F800000U) word = (word + 0x1000U) & ~0x1FFFU;
      }
      std::memcpy(tile + swizzled((to & kOffsetMask) + offset, map.swizzle_bytes), words.data(), 16);
    });
    barrier.missing_bytes -= bytes;
    end_phase_if_done(barrier);
  });
  barrier.loads.commit();
  if (!barrier.phase.waiting.empty()) barrier.loads.await(0);
}

}  // namespace

void copy_async(uint32_t to, const void* from, int bytes) {
  if (bytes > 0 && reinterpret_cast<std::uintptr_t>(from) % 16 != 0) fault("a copy's source is not aligned");
  std::uint8_t* place_in_shared = shared_at(to, 16);
  std::memset(place_in_shared, kPoison, 16);
  pending().copies.add([=] {
    std::memset(place_in_shared, 0, 16);
    std::memcpy(place_in_shared, from, static_cast<std::size_t>(bytes));
  });
}

void commit_copies() { pending().copies.commit(); }
void await_copies(int pending_groups) { pending().copies.await(pending_groups); }

void barrier_init(uint32_t barrier, uint32_t arrivals) {
  shared_at(barrier, 8);
  block_at(barrier).barriers[barrier] = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

void barrier_arrive(uint32_t address, uint32_t expected_bytes) {
  Barrier& barrier = barrier_at(address);
  barrier.missing_bytes += expected_bytes;
  if (--barrier.missing_arrivals < 0) fault("too many threads arrive at a barrier");
  end_phase_if_done(barrier);
}

void barrier_receive(uint32_t address, uint32_t bytes) {
  barrier_at(address).missing_bytes -= bytes;
  end_phase_if_done(barrier_at(address));
}

void barrier_wait(uint32_t address, uint32_t parity) {
  Barrier& barrier = barrier_at(address);
  if (barrier.phase.round % 2 == parity) barrier.loads.await(0);
  if (barrier.phase.round % 2 == parity) barrier.phase.wait();
}

void tma_load(uint32_t to, uint32_t barrier, const void* map, Coordinates coordinates, bool multicast) {
  for (std::uint32_t rank = 1; rank <= (multicast ? 2U : 1U); ++rank) {
    const std::uint32_t block = multicast ? rank << 24U : 0;
    load_box(to | block, barrier | block, *static_cast<const TensorMap*>(map), coordinates);
  }
}

void tma_store(uint32_t from, const void* map, Coordinates coordinates) {
  pending().stores.add([=, described = *static_cast<const TensorMap*>(map)] {
    // As on the chip, a unit that reaches past the row's end is stored whole.
    for_each_unit(described, coordinates, [&](std::uint32_t offset, std::uint8_t* to, std::size_t count) {
      if (count > 0) std::memcpy(to, shared_at(swizzled(from + offset, described.swizzle_bytes), 16), 16);
    });
  });
  pending().stores.commit();
}

void await_stores(int pending_groups) { pending().stores.await(pending_groups); }

}  // namespace simulator

// What a kernel that is compiled for the CPU asks of the simulator. Shared memory goes by 32-bit addresses, whose top
// byte, if it is not 0, is one more than the rank of a block in the cluster.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): each kernel includes this, so it must be quick to compile

namespace simulator {

struct Place {
  struct Axis {
    unsigned x = 0;
  };
  Axis thread, block, threads, blocks;
};

/// Of the thread that is running.
extern Place place;

uint8_t* shared_at(uint32_t address, uint32_t bytes);
/// Lets other threads run. A launch in which all do nothing else is a deadlock.
void spin();
void note_progress();

/// Waits for all the threads of the warp, block or cluster that have not ended.
void sync_warp();
bool sync_block(bool vote);
void arrive_in_cluster();
void wait_for_cluster();
/// A barrier with a number, for `count` threads of the block.
void meet(int barrier, int count, bool waits);
/// Gives every lane the `bytes`, at most 32, that each has given.
void share_in_warp(const void* own, int bytes, void* all);

void copy_async(uint32_t to, const void* from, int bytes);
void commit_copies();
void await_copies(int pending);

void barrier_init(uint32_t barrier, uint32_t arrivals);
void barrier_arrive(uint32_t barrier, uint32_t expected_bytes);
void barrier_receive(uint32_t barrier, uint32_t bytes);
void barrier_wait(uint32_t barrier, uint32_t parity);

struct Coordinates {
  int at[5];         // NOLINT(modernize-avoid-c-arrays)
  int taps[4] = {};  // NOLINT(modernize-avoid-c-arrays): from the second axis on
};

void tma_load(uint32_t to, uint32_t barrier, const void* map, Coordinates coordinates, bool multicast);
void tma_store(uint32_t from, const void* map, Coordinates coordinates);
void await_stores(int pending);

/// `form` is the instruction's own text, which names its shape and types.
void quad_pair_mma(float* sums, const uint32_t* words);
void warp_mma(const char* form, void* sums, const uint32_t* a, const uint32_t* b);
void load_matrices(uint32_t row, uint32_t* words, bool transposed);
void store_matrices(uint32_t row, const uint32_t* words);
/// `registers` holds the left factor unless it is null.
void group_mma(const char* form, void* sums, uint64_t left, const uint32_t* registers, uint64_t right);
void commit_mma();
void await_mma(int pending);

float half_to_float(uint16_t bits);
uint16_t float_to_half(float value);
float e4m3_to_float(uint8_t bits);

}  // namespace simulator

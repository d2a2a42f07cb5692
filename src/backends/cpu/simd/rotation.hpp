#pragma once

#include <cstdint>

namespace smelt::backends::cpu {

struct Pairing {
  std::int64_t pairs;   ///< In each head.
  bool is_interleaved;  ///< Else a pair has an element in each half of its head.
};

/// Turns each pair of the heads that fill `length` floats by its angle, which is the same in all of them.
using RotateHeads = void (*)(float* to, const float* from, const float* cosines, const float* sines,
                             std::int64_t length, Pairing pairing);

/// For the instruction set of this processor.
RotateHeads head_rotator();

}  // namespace smelt::backends::cpu

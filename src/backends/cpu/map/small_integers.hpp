#pragma once

#include <span>

#include "backends/cpu/map/loop_space.hpp"

namespace smelt::backends::cpu {

/// Gives the type F32 to integer instructions whose values floats hold exactly, as those of quantised tensors do.
/// Floats have vector kernels and 64-bit integers have none. A load or a cast of that type then converts as it goes.
void hold_small_integers_as_floats(LoopSpace& space, std::span<const View> operands, DType output);

}  // namespace smelt::backends::cpu

#include "backends/cpu/map/small_integers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/map/storage.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

constexpr double kLargestExactSum = 0x1p24;
// A float holds it only rounded, which serves for nothing but a cast to F32.
constexpr double kRounded = std::numeric_limits<double>::infinity();
constexpr double kUnfit = -1;

double bound_of(DType dtype) { return std::ldexp(1.0, bits_of(dtype)); }

class Search {
 public:
  Search(const LoopSpace& space, std::span<const View> operands, DType output)
      : space_(space), operands_(operands), output_(output) {
    for (const ir::Instruction& instruction : space.body.instructions) {
      bounds_.push_back(instruction.type == DType::I64 ? bound(instruction) : kUnfit);
    }
    if (!is_exact(space.body.result()) || !converts_floats(output_)) bounds_.back() = kUnfit;
    while (drop_mixed_uses()) continue;
  }

  bool is_fit(int id) const { return bounds_[id] != kUnfit; }

 private:
  bool is_exact(int id) const { return is_fit(id) && bounds_[id] != kRounded; }

  double largest(int a, int b) const { return is_exact(a) && is_exact(b) ? std::max(bounds_[a], bounds_[b]) : kUnfit; }

  double bound(const ir::Instruction& instruction) const {
    const std::vector<int>& args = instruction.args;
    switch (instruction.op) {
      case Op::Constant: {
        const auto value = static_cast<std::int64_t>(instruction.bits);
        const double size = std::abs(static_cast<double>(value));
        return size <= kLargestExactSum || value == INT64_MIN ? size : kUnfit;
      }
      case Op::Load: {
        const DType dtype = operands_[instruction.operand].dtype;
        if (!converts_floats(dtype)) return kUnfit;
        return dtype == DType::I32 ? kRounded : bound_of(dtype);
      }
      case Op::Cast: {
        const bool is_from_float = space_.body[args[0]].type == DType::F32 || is_exact(args[0]);
        return is_from_float && converts_floats(instruction.dtype) ? bound_of(instruction.dtype) : kUnfit;
      }
      case Op::Add:
      case Op::Sub: {
        const double sum = 2 * largest(args[0], args[1]);
        return sum >= 0 && sum <= kLargestExactSum ? sum : kUnfit;
      }
      case Op::Min:
      case Op::Max: return largest(args[0], args[1]);
      case Op::Select: return largest(args[1], args[2]);
      case Op::ReduceSum: {
        const double sum = largest(args[0], args[0]) * static_cast<double>(space_.volume(~space_.output_axes()));
        return sum > 0 && sum <= kLargestExactSum ? sum : kUnfit;
      }
      case Op::ReduceMin:
      case Op::ReduceMax: return space_.volume(~space_.output_axes()) > 0 ? largest(args[0], args[0]) : kUnfit;
      default: return kUnfit;
    }
  }

  // An instruction and the integers that it reads become floats together or not at all.
  bool drop_mixed_uses() {
    bool dropped = false;
    for (int id = 0; id <= space_.body.result(); ++id) {
      const ir::Instruction& user = space_.body[id];
      if (user.op == Op::Cast && user.dtype == DType::F32) continue;
      const bool takes_floats = is_fit(id) && user.op != Op::Load;
      for (const int source : ir::dependencies_of(user)) {
        if (space_.body[source].type != DType::I64 || is_fit(source) == takes_floats) continue;
        bounds_[takes_floats ? id : source] = kUnfit;
        dropped = true;
      }
    }
    return dropped;
  }

  const LoopSpace& space_;
  std::span<const View> operands_;
  DType output_;
  std::vector<double> bounds_;  ///< On each instruction's magnitude.
};

}  // namespace

void hold_small_integers_as_floats(LoopSpace& space, std::span<const View> operands, DType output) {
  const Search search(space, operands, output);
  space.has_exact_sums = std::ranges::none_of(
      space.body.instructions, [](const ir::Instruction& x) { return x.op == Op::ReduceSum && x.type == DType::F32; });
  for (int id = 0; id <= space.body.result(); ++id) {
    if (!search.is_fit(id)) continue;
    ir::Instruction& instruction = space.body.instructions[id];
    instruction.type = DType::F32;
    if (instruction.op != Op::Constant) continue;
    instruction.bits = std::bit_cast<std::uint64_t>(static_cast<double>(static_cast<std::int64_t>(instruction.bits)));
  }
}

}  // namespace smelt::backends::cpu

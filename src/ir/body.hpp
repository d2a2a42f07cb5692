#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/shape.hpp"
#include "smelt/dtype.hpp"

namespace smelt::ir {

/// The type that holds elements of `dtype` inside a body: Bool, I64, U64, F32 or F64. Narrower types widen exactly.
DType register_type(DType dtype);

/// Scalar operations. Operands and result share one register type unless a comment says otherwise. Integers wrap.
/// Engine files store these numbers.
enum class Op : std::uint8_t {
  Constant = 0,     ///< `bits`: an integer, or the bits of a double for both float types.
  Index = 1,        ///< `index[0]`, as I64.
  NonNegative = 2,  ///< `index[0] >= 0`, as Bool.
  Load = 3,         ///< Operand `operand` at `index`. With a guard in `args[0]` that is false: 0, and nothing is read.
  Accumulator = 4,  ///< In an epilogue, what `operand` names of `Accumulated`.
  Check = 5,        ///< `args[0]`; the run fails with `messages[operand]` if the Bool `args[1]` is false.
  /// `args[0]` as an element of `dtype` would hold it, in that type's register. Floats round to nearest even and do not
  /// saturate. Float to integer truncates, saturates to 64 bits (NaN gives 0) and then wraps. To Bool is `!= 0`.
  Cast = 6,
  Bitcast = 7,  ///< F32 or F64 to its bits as U64, or U64 (its low 32 bits for F32) back.
  Select = 8,   ///< `args[0] ? args[1] : args[2]`

  // Fold `args[0]` over all the reduced coordinates. Empty, they give 0, 1, the highest and the lowest value.
  ReduceSum = 10,
  ReduceProd = 11,
  ReduceMin = 12,
  ReduceMax = 13,

  Neg = 20,
  Abs = 21,
  Not = 22,  ///< Logical on Bool, bitwise on integers, as are And, Or and Xor.
  // From here to Sigmoid, floats only.
  Floor = 23,
  Ceil = 24,
  Round = 25,  ///< To nearest even.
  Sqrt = 26,
  Exp = 27,
  Log = 28,
  Sin = 29,
  Cos = 30,
  Tan = 31,
  Asin = 32,
  Acos = 33,
  Atan = 34,
  Sinh = 35,
  Cosh = 36,
  Tanh = 37,
  Asinh = 38,
  Acosh = 39,
  Atanh = 40,
  Erf = 41,
  Sigmoid = 42,

  Add = 60,
  Sub = 61,
  Mul = 62,
  Div = 63,  ///< Integers truncate, and `x / 0` is 0.
  Rem = 64,  ///< With the dividend's sign. For integers `x % 0` is 0.
  Pow = 65,  ///< For integers a negative exponent gives `1 / x^n`, truncated.
  Min = 66,  ///< NaN wins, as in Max, ReduceMin and ReduceMax.
  Max = 67,
  And = 68,
  Or = 69,
  Xor = 70,
  ShiftLeft = 71,   ///< A count outside [0, 63] shifts every bit out.
  ShiftRight = 72,  ///< Arithmetic on I64.
  // Comparisons give Bool.
  Equal = 73,
  Less = 74,
  LessEqual = 75,
};

/// What an anchor hands to its epilogue. Only a back end's last passes ask for more than the first.
enum class Accumulated : std::uint8_t {
  Own,         ///< Its result at the output's coordinates, bias included.
  Partner,     ///< The other sum of that one's pair, as `MatMul::Pairing` says.
  RowMean,     ///< Of the row whose moments a MatMul reads.
  RowSum,      ///< Likewise.
  RowSquares,  ///< Likewise.
};

constexpr bool is_reduction(Op op) { return op >= Op::ReduceSum && op <= Op::ReduceMax; }
constexpr bool is_unary(Op op) { return op >= Op::Neg && op <= Op::Sigmoid; }
constexpr bool is_binary(Op op) { return op >= Op::Add && op <= Op::LessEqual; }
constexpr bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
/// The binary operation that a reduction folds with.
Op combiner_of(Op reduction);
/// Such as "add" or "reduce_sum"; empty for a number that is no operation.
std::string_view name_of(Op op);

struct Instruction {
  Op op = Op::Constant;
  DType type = DType::F32;   ///< The result's register type.
  std::vector<int> args{};   ///< Earlier instructions.
  Index index{};             ///< Over coordinates, symbols and references to earlier instructions.
  int operand = 0;           ///< The node's input that a Load reads, or a Check's message.
  DType dtype = DType::F32;  ///< A Cast's target.
  std::uint64_t bits = 0;

  double float_value() const;
  bool operator==(const Instruction&) const = default;
};

/// A straight-line scalar program. Its last instruction is its result, and every other one feeds that. All of them
/// may be evaluated at every coordinate: Select is not lazy, so a load that can leave its tensor needs a guard.
struct Body {
  std::vector<Instruction> instructions;
  std::vector<std::string> messages;

  bool empty() const { return instructions.empty(); }
  int result() const { return static_cast<int>(instructions.size()) - 1; }
  const Instruction& operator[](int id) const { return instructions[static_cast<std::size_t>(id)]; }
  bool operator==(const Body&) const = default;
};

/// The instructions that `instruction` reads, as arguments or through its index.
std::vector<int> dependencies_of(const Instruction& instruction);
/// For each instruction, the coordinates that it depends on, one bit each. Those from `rank` on are the reduced ones.
std::vector<std::uint64_t> coord_masks(const Body& body, int rank);
std::uint64_t hash_of(const Instruction& instruction);

}  // namespace smelt::ir

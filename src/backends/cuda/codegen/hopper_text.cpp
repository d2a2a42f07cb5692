#include "backends/cuda/codegen/hopper_text.hpp"

#include "base/fail.hpp"

namespace smelt::backends::cuda {

std::string define_mma(const std::string& name, int columns, DType dtype, bool left_in_registers) {
  const int sums = columns / 2;
  std::string registers;
  std::string constraints;
  for (int i = 0; i < sums; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    constraints += fmt::format(", \"+f\"(sum[{}])", i);
  }
  const std::string operands =
      left_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}, %{}", sums, sums + 1, sums + 2, sums + 3, sums + 4)
                        : fmt::format("%{}, %{}", sums, sums + 1);
  const bool tf32 = dtype == DType::F32;
  // The tail says which factors are transposed; TF32 has no such choice.
  const char* tail = tf32 ? "" : left_in_registers ? ", 1" : ", 0, 0";
  return fmt::format("SMELT_DEFINE_{}MMA({}, {}, {}, \"{}\", \"{}\", \"{}\", \"{}\"{})\n",
                     left_in_registers ? "REGISTER_" : "", name, columns, tf32 ? 8 : 16,
                     tf32 ? "tf32" : element_name(dtype), tail, registers, operands, constraints);
}

std::string size_hook(KernelWriter& writer, const char* name, const ir::Expr& size) {
  return fmt::format("static SMELT_DEVICE int {}(const Args& a) {{ return {}; }}\n", name, writer.scalar(size));
}

std::array<ir::Expr, 2> pair_columns(Code& code, const ir::Expr& columns) {
  const ir::Expr pairs = ir::ceil_div(columns, 2);
  code.line(fmt::format("pair = min(pair, int({}));", code.writer().scalar(pairs - 1)));
  const ir::Expr first = code.coordinate("pair", pairs) * 2;
  return {first, min(first + 1, columns - 1)};
}

}  // namespace smelt::backends::cuda

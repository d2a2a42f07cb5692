#include "backends/cuda/codegen/tensor_core_text.hpp"

#include "base/fail.hpp"

namespace smelt::backends::cuda {

namespace {

std::string_view mma_name(DType dtype) {
  if (dtype == DType::F32) return "tf32";
  return dtype == DType::I8 ? "s8" : dtype == DType::F8E4M3FN ? "e4m3" : element_name(dtype);
}

}  // namespace

std::string define_mma(const std::string& name, int columns, DType left, DType right, MmaForm form) {
  const bool left_in_registers = form != MmaForm::Accumulating && form != MmaForm::Overwriting;
  const bool overwrites = form == MmaForm::Overwriting || form == MmaForm::OverwritingFromRegisters;
  const int sums = columns / 2;
  std::string registers;
  std::string constraints;
  for (int i = 0; i < sums; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    constraints += fmt::format(", \"{}{}\"(sum[{}])", overwrites ? '=' : '+', is_float(left) ? 'f' : 'r', i);
  }
  const std::string operands =
      left_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}, %{}", sums, sums + 1, sums + 2, sums + 3, sums + 4)
                        : fmt::format("%{}, %{}", sums, sums + 1);
  // Only floats can be negated, and only 16-bit ones transposed.
  const char* transposed = size_of(left) != 2                 ? ""
                           : form == MmaForm::RightTransposed ? ", 1"
                           : left_in_registers                ? ", 0"
                                                              : ", 0, 0";
  const std::string instruction = fmt::format("m64n{}k{}.{}.{}.{}", columns, 32 / size_of(left),
                                              is_float(left) ? "f32" : "s32", mma_name(left), mma_name(right));
  const std::string scales = fmt::format("{}{}", overwrites ? 0 : 1, is_float(left) ? ", 1, 1" : "");
  return fmt::format("SMELT_DEFINE_{}MMA({}, {}, \"{} {{{}}}, {}, {}{};\"{})\n", left_in_registers ? "REGISTER_" : "",
                     name, sum_name(left), instruction, registers, operands, scales, transposed, constraints);
}

std::string size_hook(KernelWriter& writer, const char* name, const ir::Expr& size) {
  return getter("int", name, writer.scalar(size));
}

std::vector<ir::Expr> run_columns(Code& code, const ir::Expr& columns, int width, int tile) {
  const ir::Expr runs = ir::ceil_div(columns, width);
  if (!ir::is_multiple(columns, tile))
    code.line(fmt::format("run = min(run, int({}));", code.writer().scalar(runs - 1)));
  std::vector<ir::Expr> run{code.coordinate("run", runs) * width};
  for (int i = 1; i < width; ++i) run.push_back(min(run.front() + i, columns - 1));
  return run;
}

void store_run(Code& code, const ir::Expr& columns, const ir::Expr& first_column, std::span<const ir::Index> indices,
               std::span<const std::string> values) {
  const ir::ValueId result = code.writer().lowering().result();
  std::size_t width = values.size();
  while (!ir::is_multiple(columns, static_cast<std::int64_t>(width))) width /= 2;
  for (std::size_t first = 0; first < values.size(); first += width) {
    code.open(fmt::format("if ({})", code.non_negative(columns - 1 - first_column - static_cast<std::int64_t>(first))));
    emit_stores(code, result, indices.subspan(first, width), values.subspan(first, width));
    code.close();
  }
}

}  // namespace smelt::backends::cuda

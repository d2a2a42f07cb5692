#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "backends/cpu/map/tile_program.hpp"

namespace smelt::backends::cpu {

/// Turns a Map's instructions into steps on tiles.
class Lowering {
 public:
  Lowering(LoopSpace space, const Tiling& tiling, std::span<const View> operands);
  TileProgram finish(const View& output);

 private:
  using Op = ir::Op;
  using Kind = Step::Kind;

  struct Register {
    DType type;
    Span span;
    Axes axes;
  };
  /// An expression as a linear part plus, if `rest` is a register, that.
  struct Address {
    Affine affine;
    Axes axes = 0;
    int rest = kNoRegister;
  };

  void add_nest(const std::vector<int>& axes, Lanes columns);
  const Storage& storage_at(const ir::Expr& address, DType dtype, DType register_type) const;
  int column_axis() const { return program_.nests[nest_].columns.axis; }
  Axes axes_of(int id) const { return id == kNoRegister ? 0 : registers_[id].axes; }
  Span span_of(Axes axes) const;
  int new_register(DType type, Span span, Axes axes);
  std::vector<Step>& level_for(Axes axes, Span span);
  int emit(Step step, Axes axes);
  int fill(DType type, std::uint64_t bits) { return emit({.kind = Kind::Fill, .type = type, .bits = bits}, 0); }
  int widen(int id, Span span);
  int compute(Step step, const std::vector<int>& args);
  static Step step_for(const Signature& signature);
  int cast(int id, DType dtype) { return compute(step_for({Op::Cast, registers_[id].type, dtype}), {id}); }
  int combine(Op op, int a, int b);
  int lower_atom(const ir::Atom& atom);
  Address split(const ir::Expr& expr);
  int evaluate(const Address& address);
  static bool is_linear(const ir::Expr& expr);
  bool is_bounds(int id) const;
  std::vector<Affine> bounds_of(int id, std::vector<Affine> bounds = {});
  int lower_load(const ir::Instruction& load, Axes load_axes);
  bool is_small_index(int id) const;
  bool is_word(int id) const;
  int compute_words(const Signature& signature, const std::vector<int>& args);
  int lower_word(int id);
  int lower_cast(const ir::Instruction& instruction);
  int lower_check(int id);

  // In lower_reductions.cpp.
  int fold_terms(const ir::Instruction& reduction, Axes axes);
  int sum_loads(const ir::Instruction& reduction, Axes axes);
  std::optional<Step> fold_loads(const ir::Instruction& reduction, int& weight);
  int lower_pool(const ir::Instruction& reduction, Axes axes);
  int search_rows(const ir::Instruction& reduction, Axes axes);
  void skip_masked_terms(const ir::Instruction& reduction);
  int lower_reduction(const ir::Instruction& reduction, Axes axes);

  int compute_with_numbers(Operation operation, Op op, const std::array<int, 3>& args);
  int lower_clamp(int id);
  int compare_words(const ir::Instruction& x);
  int lower_anew(int id);
  int lower(int id, bool as_word = false);

  LoopSpace space_;
  const Tiling& tiling_;
  std::span<const View> operands_;
  std::vector<Axes> masks_;
  TileProgram program_;
  std::vector<Register> registers_;
  std::map<std::tuple<std::size_t, int, bool>, int> lowered_;
  std::size_t nest_ = 0;
};

}  // namespace smelt::backends::cpu

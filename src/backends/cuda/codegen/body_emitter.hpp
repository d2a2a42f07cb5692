#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/codegen/code.hpp"

namespace smelt::backends::cuda {

/// One place at which a body is evaluated.
struct Point {
  ir::Index coords;
  /// The text of each instruction's value so far. The caller fills in reductions and the Accumulator.
  std::map<int, std::string> values{};
};

/// Evaluates a body at several points at once, so that neighbouring loads become vectors.
class BodyEmitter {
 public:
  /// `operand` gives the tensor of each of the body's operands.
  BodyEmitter(Code& code, const ir::Body& body, std::function<Operand(int)> operand)
      : code_(code), body_(body), operand_(std::move(operand)) {}
  /// For the body of the node that is being lowered, with each operand as the schedule has it.
  explicit BodyEmitter(Code& code);

  /// The text of instruction `id` at each point.
  std::vector<std::string> evaluate(int id, std::span<Point> points);
  /// The text of what to store as the node's result at each point. It may be `Steps` or `Rectified`.
  std::vector<std::string> result(std::span<Point> points);

 private:
  std::vector<std::string> steps(int id, std::span<Point> points);
  ir::Expr at(const ir::Expr& expr, const Point& point);
  std::vector<std::string> load(const ir::Instruction& instruction, std::span<Point> points);
  std::string compute(int id, const Point& point);
  /// A device function that does the work of several instructions in fewer, with any constant that ends its arguments.
  struct QuickForm {
    const char* function;
    std::vector<int> args;
    std::string constant{};
  };
  std::optional<QuickForm> quick_form(int id) const;
  bool quick() const;

  Code& code_;
  const ir::Body& body_;
  std::function<Operand(int)> operand_;
};

/// Writes each value at its index, with vectors where it can. The code must have the kernel's `watch` at hand.
void emit_stores(Code& code, ir::ValueId output, std::span<const ir::Index> indices,
                 std::span<const std::string> values);

/// Gives each Accumulator its text at `point`. `accumulated` is in the order of `ir::Accumulated`.
void give_accumulators(const ir::Body& body, Point& point, std::span<const std::string> accumulated);

/// The results of the node's epilogue or score at `points`, given the text of the Accumulator at each.
std::vector<std::string> emit_epilogue(Code& code, std::span<Point> points, std::span<const std::string> accumulators);

}  // namespace smelt::backends::cuda

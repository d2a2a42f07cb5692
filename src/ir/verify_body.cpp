#include <algorithm>

#include "ir/signatures.hpp"

namespace smelt::ir {
namespace {

bool is_register(DType type) { return is_valid(type) && register_type(type) == type; }

std::size_t argument_count(const Instruction& instruction) {
  const Op op = instruction.op;
  if (op == Op::Load) return std::min<std::size_t>(instruction.args.size(), 1);
  if (op == Op::Select) return 3;
  if (op == Op::Check || is_binary(op)) return 2;
  return op <= Op::Accumulator ? 0 : 1;
}

bool is_defined_on(Op op, DType type) {
  if (type == DType::String) return op == Op::Equal;
  if (op == Op::Not || (op >= Op::And && op <= Op::ShiftRight)) return !is_float(type);
  return is_float(type) || op < Op::Floor || op > Op::Sigmoid;
}

void verify_references(const Body& body, int id, int coord_count) {
  const Instruction& instruction = body[id];
  expect(!name_of(instruction.op).empty(), "an instruction has no known operation");
  expect(is_register(instruction.type), "an instruction's type is no register type");
  expect(instruction.args.size() == argument_count(instruction), "an instruction has the wrong number of arguments");
  const bool has_index = instruction.op == Op::Index || instruction.op == Op::NonNegative;
  expect(instruction.op == Op::Load || instruction.index.size() == (has_index ? 1U : 0U),
         "an instruction has the wrong number of indices");
  for (const int source : dependencies_of(instruction)) {
    expect(source >= 0 && source < id, "an instruction reads one that does not come before it");
  }
  for (const Expr& position : instruction.index) {
    for_each_leaf(position, [&](const Atom& leaf) {
      if (leaf.kind == AtomKind::Ref) expect(body[leaf.id].type == DType::I64, "an index refers to no I64");
      if (leaf.kind == AtomKind::Coord) expect(leaf.id >= 0 && leaf.id < coord_count, "a coordinate has no axis");
    });
  }
}

bool has_right_types(const Graph& graph, const Node& node, const Instruction& instruction) {
  const auto arg = [&](std::size_t i) { return (*node.body())[instruction.args[i]].type; };
  const DType type = instruction.type;
  switch (instruction.op) {
    case Op::Constant:
      return type == DType::String ? instruction.bits == 0 : type != DType::Bool || instruction.bits < 2;
    case Op::Index: return type == DType::I64;
    case Op::NonNegative: return type == DType::Bool;
    case Op::Load: {
      expect(instruction.operand >= 0 && instruction.operand < std::ssize(node.inputs), "a load has no operand");
      const Type& source = graph.type(node.inputs[static_cast<std::size_t>(instruction.operand)]);
      expect(instruction.index.size() == source.shape.size(), "a load's index does not have its tensor's rank");
      return type == register_type(source.dtype) && (instruction.args.empty() || arg(0) == DType::Bool);
    }
    case Op::Accumulator: return node.as<Map>() == nullptr && type == register_type(graph.dtype(node.inputs[0]));
    case Op::Check:
      expect(instruction.operand >= 0 && instruction.operand < std::ssize(node.body()->messages),
             "a check has no message");
      return arg(0) == type && arg(1) == DType::Bool;
    case Op::Cast:
      return is_valid(instruction.dtype) && type == register_type(instruction.dtype) && type != DType::String &&
             arg(0) != DType::String;
    case Op::Bitcast: return is_float(type) ? arg(0) == DType::U64 : type == DType::U64 && is_float(arg(0));
    case Op::Select: return arg(0) == DType::Bool && arg(1) == type && arg(2) == type;
    default:
      return is_defined_on(instruction.op, arg(0)) && arg(instruction.args.size() - 1) == arg(0) &&
             type == (is_comparison(instruction.op) ? DType::Bool : arg(0));
  }
}

}  // namespace

void verify_body(const Graph& graph, const Node& node, int rank, int reduced_rank) {
  const Body& body = *node.body();
  if (body.empty()) return;
  expect(rank + reduced_rank < 64, "a body has too many coordinates");
  for (int id = 0; id <= body.result(); ++id) {
    verify_references(body, id, rank + reduced_rank);
    if (!has_right_types(graph, node, body[id])) {
      fail(ErrorKind::Internal, "instruction %{} ({}) has the wrong types", id, name_of(body[id].op));
    }
    expect(!is_reduction(body[id].op) || node.as<Map>() != nullptr, "only a map may reduce");
  }
  expect(coord_masks(body, rank).back() >> rank == 0, "the result depends on a reduced coordinate");
  expect((body[body.result()].type == DType::String) == (graph.dtype(node.outputs[0]) == DType::String),
         "strings and numbers do not convert");
}

}  // namespace smelt::ir

#include "backends/cuda/codegen/body_emitter.hpp"

#include <fmt/ranges.h>
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cuda/codegen/operations.hpp"
#include "base/fail.hpp"
#include "ir/pattern.hpp"
#include "passes/analysis/saturation.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using ir::Op;

constexpr std::int64_t kVectorBytes = 16;

// Accesses to one tensor under one guard, at constant distances from each other.
struct Cluster {
  Expr base;
  std::string guard;
  std::map<std::int64_t, std::vector<std::size_t>> points_at;
};

std::vector<Cluster> cluster(std::span<const Expr> addresses, std::span<const std::string> guards) {
  std::vector<Cluster> clusters;
  for (std::size_t point = 0; point < addresses.size(); ++point) {
    const Expr base = addresses[point] - addresses[point].constant();
    auto found =
        std::ranges::find_if(clusters, [&](const Cluster& c) { return c.guard == guards[point] && c.base == base; });
    if (found == clusters.end()) found = clusters.insert(found, {base, guards[point], {}});
    found->points_at[addresses[point].constant()].push_back(point);
  }
  return clusters;
}

// Calls visit(pointer, first offset, width) for the widest aligned runs that make up a cluster.
template <class Visit>
void for_each_run(Code& code, const Operand& tensor, const Cluster& accesses, Visit visit) {
  const auto size = static_cast<std::int64_t>(size_of(tensor.dtype));
  std::int64_t widest = kVectorBytes / size;
  while (widest > 1 &&
         !(ir::is_multiple(accesses.base, widest) && ir::is_multiple(tensor.base.byte_offset, widest * size))) {
    widest /= 2;
  }
  const std::string base = code.index(accesses.base);
  const std::string start = code.let("auto", code.writer().pointer(tensor) + " + " + base);
  for (auto it = accesses.points_at.begin(); it != accesses.points_at.end();) {
    const std::int64_t first = it->first;
    const auto is_whole = [&](std::int64_t width) {
      return first % width == 0 && std::distance(it, accesses.points_at.lower_bound(first + width)) == width;
    };
    std::int64_t width = widest;
    while (!is_whole(width)) width /= 2;
    // The base is the address less this, and must fit the index type too.
    code.writer().note_range(first);
    visit(fmt::format("{} + {}", start, code.writer().scalar(first)), first, width);
    std::advance(it, width);
  }
}

bool follows_from_reduction(const ir::Body& body, int id) {
  std::vector<bool> follows;
  for (int i = 0; i <= id; ++i) {
    follows.push_back(ir::is_reduction(body[i].op) || std::ranges::any_of(body[i].args, [&](int arg) -> bool {
                        return follows[static_cast<std::size_t>(arg)];
                      }));
  }
  return follows.back();
}

// A product less its row's mean or maximum must not become a multiply-add. That would leave its rounding error in place
// of 0, for a norm or an exponential to magnify. An earlier kernel may have stored the statistic.
bool needs_rounded_product(const ir::Body& body, const ir::Instruction& difference) {
  const ir::Instruction& minuend = body[difference.args[0]];
  const int subtrahend = difference.args[1];
  return is_float(difference.type) && (minuend.op == Op::Mul || minuend.op == Op::Div) &&
         (body[subtrahend].op == Op::Load || subtrahend == difference.args[0] ||
          follows_from_reduction(body, subtrahend));
}

// erf(x * scale)
struct ScaledErf {
  int x = -1;
  double scale = 0;
};

std::optional<ScaledErf> as_scaled_erf(const ir::Body& body, int id) {
  using namespace ir::pattern;
  int x = -1;
  double scale = 0;
  if (op(Op::Erf, op(Op::Div, any(x), any_constant(scale)))(body, id)) return ScaledErf{x, 1 / scale};
  if (op(Op::Erf, commutative(Op::Mul, any(x), any_constant(scale)))(body, id)) return ScaledErf{x, scale};
  return std::nullopt;
}

// The x of x * (1 + erf(x / sqrt(2))) / 2, with the half in any place.
std::optional<int> gelu_input(const ir::Body& body, int id) {
  using namespace ir::pattern;
  int x = -1;
  int erf = -1;
  const auto step = commutative(Op::Add, any(erf), constant(1));
  const auto half = constant(0.5);
  const auto matches = [&](auto pattern) {
    const std::optional<ScaledErf> found = pattern(body, id) ? as_scaled_erf(body, erf) : std::nullopt;
    return found && found->x == x && std::abs(found->scale * std::numbers::sqrt2 - 1) < 1e-6;
  };
  const bool is_gelu = matches(commutative(Op::Mul, half, commutative(Op::Mul, step, any(x)))) ||
                       matches(commutative(Op::Mul, step, commutative(Op::Mul, half, any(x)))) ||
                       matches(commutative(Op::Mul, commutative(Op::Mul, half, step), any(x)));
  return is_gelu ? std::optional(x) : std::nullopt;
}

// A scale or an offset that a layer has learnt. As an argument it costs nothing, and layers that differ in no more than
// those compile once. A norm's factor is worked out without the arguments.
bool is_learnt(const ir::Node& node, const ir::Body& body, int id) {
  constexpr std::uint32_t kLastBits = 0xFF;
  const auto* matmul = node.as<ir::MatMul>();
  const auto is_other_use = [&](const ir::Instruction& x) {
    return std::ranges::count(x.args, id) > 0 && x.op != Op::Mul && x.op != Op::Add;
  };
  return node.anchor() != nullptr && (matmul == nullptr || !matmul->reads_moments) && body[id].type == DType::F32 &&
         (std::bit_cast<std::uint32_t>(static_cast<float>(body[id].float_value())) & kLastBits) != 0 &&
         std::ranges::none_of(body.instructions, is_other_use);
}

}  // namespace

BodyEmitter::BodyEmitter(Code& code)
    : BodyEmitter(code, *code.writer().lowering().node.body(),
                  [&writer = code.writer()](int slot) { return writer.operand(writer.lowering().input(slot)); }) {}

bool BodyEmitter::quick() const {
  const Lowering& lowering = code_.writer().lowering();
  return lowering.compilation.allows_quick_math() && size_of(lowering.result_dtype()) <= 4 &&
         !lowering.compilation.pins.covers(lowering.node);
}

Expr BodyEmitter::at(const Expr& expr, const Point& point) {
  return ir::substitute(expr, [&](const ir::Atom& atom) -> std::optional<Expr> {
    if (atom.kind == ir::AtomKind::Coord) return point.coords[static_cast<std::size_t>(atom.id)];
    if (atom.kind == ir::AtomKind::Ref) return code_.reference(point.values.at(atom.id));
    return std::nullopt;
  });
}

std::vector<std::string> BodyEmitter::load(const ir::Instruction& instruction, std::span<Point> points) {
  const Operand tensor = operand_(instruction.operand);
  const Expr address = ir::dot(instruction.index, tensor.strides);
  std::vector<Expr> addresses;
  std::vector<std::string> guards;
  for (const Point& point : points) {
    addresses.push_back(at(address, point));
    guards.push_back(instruction.args.empty() ? "true" : point.values.at(instruction.args.front()));
  }
  std::vector<std::string> values(points.size(), fmt::format("{}(0)", register_name(tensor.dtype)));
  for (const Cluster& accesses : cluster(addresses, guards)) {
    if (accesses.guard == "false") continue;
    for_each_run(code_, tensor, accesses, [&](const std::string& pointer, std::int64_t first, std::int64_t width) {
      const std::string run = code_.let("auto", fmt::format("load<{}>({}, {})", width, pointer, accesses.guard));
      for (std::int64_t lane = 0; lane < width; ++lane) {
        for (const std::size_t point : accesses.points_at.at(first + lane)) {
          values[point] = fmt::format("{}.at[{}]", run, lane);
        }
      }
    });
  }
  return values;
}

std::optional<BodyEmitter::QuickForm> BodyEmitter::quick_form(int id) const {
  using namespace ir::pattern;
  if (body_[id].type != DType::F32 || !quick()) return std::nullopt;
  int x = -1;
  int y = -1;
  if (commutative(Op::Mul, any(x), op(Op::Sigmoid, same(x)))(body_, id)) return QuickForm{"quick_silu", {x}};
  if (const std::optional<int> input = gelu_input(body_, id)) {
    // A folded norm's factor is its row's, so halving that is done once.
    const bool is_scaled = commutative(Op::Mul, any(x), op(Op::Accumulator))(body_, *input);
    if (!is_scaled) return QuickForm{"quick_gelu", {*input}};
    const std::vector<int>& args = body_[*input].args;
    return QuickForm{"quick_gelu", {args[0] == x ? args[1] : args[0], x}};
  }
  // The two halves of any other GELU.
  if (commutative(Op::Mul, any(x), commutative(Op::Add, any(y), constant(1)))(body_, id) &&
      (body_[y].op == Op::Erf || body_[y].op == Op::Tanh))
    return QuickForm{"fmaf", {x, y, x}};
  if (const std::optional<ScaledErf> erf = as_scaled_erf(body_, id); erf && erf->scale > 0.25 && erf->scale < 4)
    return QuickForm{"quick_erf", {erf->x}, fmt::format(", {:a}f", static_cast<float>(erf->scale))};
  return std::nullopt;
}

std::string BodyEmitter::compute(int id, const Point& point) {
  const ir::Instruction& instruction = body_[id];
  const std::string_view type = register_name(instruction.type);
  const std::optional<QuickForm> form = quick_form(id);
  std::vector<std::string> args;
  for (const int arg : form ? form->args : instruction.args) args.push_back(point.values.at(arg));
  if (form) return code_.let(type, fmt::format("{}({}{})", form->function, fmt::join(args, ", "), form->constant));
  switch (instruction.op) {
    case Op::Constant:
      return is_learnt(code_.writer().lowering().node, body_, id)
                 ? code_.writer().real(static_cast<float>(instruction.float_value()))
                 : spell(instruction, instruction.type, {}, false);
    case Op::Cast:
      if (const ir::Instruction& source = body_[instruction.args.front()];
          instruction.dtype == DType::F32 && source.op == Op::Load && operand_(source.operand).dtype == DType::U8) {
        return code_.let(type, "byte_to_float(" + args[0] + ")");
      }
      break;
    case Op::NonNegative: return code_.non_negative(at(instruction.index.front(), point));
    case Op::Index: return code_.let(type, code_.index(at(instruction.index.front(), point), true));
    case Op::Check: {
      const std::string& message = body_.messages[static_cast<std::size_t>(instruction.operand)];
      code_.line(fmt::format("if (!{}) {}", args[1], code_.writer().fault(message)));
      return args[0];
    }
    case Op::And:
      // Guards must fold, for loads under one guard to be seen as such.
      if (args[0] == "false" || args[1] == "true") return args[0];
      if (args[1] == "false" || args[0] == "true") return args[1];
      break;
    case Op::Sub:
      if (needs_rounded_product(body_, instruction)) {
        return code_.let(
            type, fmt::format("__{}sub_rn({}, {})", instruction.type == DType::F32 ? 'f' : 'd', args[0], args[1]));
      }
      break;
    case Op::Div:
      // With a constant divisor the compiler folds the reciprocal, and with a row's it computes it once.
      if (const DType result = code_.writer().lowering().result_dtype();
          quick() && instruction.type == DType::F32 && result != DType::F32 && is_factor_type(result)) {
        return code_.let(type, args[0] + " * " + code_.let(type, "1.0f / " + args[1]));
      }
      break;
    default: ensure(!args.empty() && !ir::is_reduction(instruction.op), "reductions and accumulators are given");
  }
  return code_.let(type, spell(instruction, body_[instruction.args.front()].type, args, quick()));
}

std::vector<std::string> BodyEmitter::evaluate(int id, std::span<Point> points) {
  const ir::Instruction& instruction = body_[id];
  std::vector<std::string> values;
  if (points.front().values.contains(id)) {
    for (const Point& point : points) values.push_back(point.values.at(id));
    return values;
  }
  if (passes::saturated_steps(body_, id)) {
    for (const std::string& x : steps(id, points)) {
      values.push_back(code_.let(register_name(instruction.type), spell(instruction, DType::F32, {&x, 1}, false)));
    }
  } else {
    const std::optional<QuickForm> form = quick_form(id);
    for (const int source : form ? form->args : ir::dependencies_of(instruction)) evaluate(source, points);
    if (instruction.op == Op::Load) {
      values = load(instruction, points);
    } else {
      for (const Point& point : points) values.push_back(compute(id, point));
    }
  }
  for (std::size_t i = 0; i < points.size(); ++i) points[i].values[id] = values[i];
  return values;
}

std::vector<std::string> BodyEmitter::steps(int id, std::span<Point> points) {
  auto [source, scale] = passes::without_scale(body_, passes::saturated_steps(body_, id).value());
  // Saturating to an unsigned type is a Relu already.
  if (const auto inner = passes::bounded(body_, source, Op::Max, 0);
      inner && scale > 0 && body_[id].dtype == DType::U8) {
    source = *inner;
  }
  std::vector<std::string> values = evaluate(source, points);
  for (std::string& value : values) value = fmt::format("Steps{{{} * {:a}f}}", value, scale);
  return values;
}

std::vector<std::string> BodyEmitter::result(std::span<Point> points) {
  const int id = body_.result();
  const bool saturates =
      passes::saturated_steps(body_, id) && body_[id].dtype == code_.writer().lowering().result_dtype();
  if (saturates) return steps(id, points);
  const Lowering& lowering = code_.writer().lowering();
  const std::optional<int> rectified = passes::bounded(body_, id, Op::Max, 0);
  if (!rectified || body_[id].type != DType::F32 || lowering.node.anchor() == nullptr ||
      !is_half_float(lowering.result_dtype()))
    return evaluate(id, points);
  std::vector<std::string> values = evaluate(*rectified, points);
  for (std::string& value : values) value = "Rectified{" + value + "}";
  return values;
}

void emit_stores(Code& code, ir::ValueId output, std::span<const ir::Index> indices,
                 std::span<const std::string> values) {
  const Operand to = code.writer().operand(output);
  for (const std::string& value : values) {
    if (code.writer().watches(output)) code.line(fmt::format("watch.see({});", value));
  }
  std::vector<Expr> addresses;
  for (const ir::Index& index : indices) addresses.push_back(ir::dot(index, to.strides));
  for (const Cluster& accesses : cluster(addresses, std::vector<std::string>(indices.size()))) {
    for_each_run(code, to, accesses, [&](const std::string& pointer, std::int64_t first, std::int64_t width) {
      std::string list;
      for (std::int64_t lane = 0; lane < width; ++lane)
        list += ", " + values[accesses.points_at.at(first + lane).front()];
      code.line(fmt::format("store({}{});", pointer, list));
    });
  }
}

void give_accumulators(const ir::Body& body, Point& point, std::span<const std::string> accumulated) {
  for (int id = 0; id <= body.result(); ++id) {
    if (body[id].op == Op::Accumulator) point.values[id] = accumulated[static_cast<std::size_t>(body[id].operand)];
  }
}

std::vector<std::string> emit_epilogue(Code& code, std::span<Point> points, std::span<const std::string> accumulators) {
  const ir::Body& body = *code.writer().lowering().node.body();
  if (body.empty()) return {accumulators.begin(), accumulators.end()};
  for (std::size_t i = 0; i < points.size(); ++i) give_accumulators(body, points[i], accumulators.subspan(i, 1));
  return BodyEmitter(code).result(points);
}

}  // namespace smelt::backends::cuda

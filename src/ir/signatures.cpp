#include "ir/signatures.hpp"

#include <algorithm>
#include <span>

namespace smelt::ir {
namespace {

// Symbolic sizes may be equal by a Require, so only constants can be seen to differ.
bool may_equal(const Expr& a, const Expr& b) { return !a.is_constant() || !b.is_constant() || a == b; }

bool may_equal(std::span<const Expr> a, std::span<const Expr> b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return may_equal(x, y); });
}

bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype); }

// Whether a value of one type can cross into or out of a region as the other.
bool may_pass(const Type& from, const Type& to) {
  if (from.kind != Type::Kind::Tensor || to.kind != Type::Kind::Tensor) return true;
  return from.dtype == to.dtype && may_equal(from.shape, to.shape);
}

class Signature {
 public:
  Signature(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void operator()(const Map& map) const {
    expect_kernel(0, /*or_more=*/true);
    expect(!map.body.empty(), "a map has no body");
    expect(map.role == Map::Role::Plain ||
               (map.role == Map::Role::SoftmaxOfLastAxis && node_.inputs.size() == 1 && out().rank() > 0),
           "a map does not fit its role");
    verify_body(graph_, node_, out().rank(), static_cast<int>(map.reduced.size()));
  }

  void operator()(const Concat& concat) const {
    expect_kernel(1, /*or_more=*/true);
    expect(concat.axis >= 0 && concat.axis < out().rank(), "the axis is out of range");
    const auto axis = static_cast<std::size_t>(concat.axis);
    Expr length;
    for (std::size_t i = 0; i < node_.inputs.size(); ++i) {
      expect(in(i).dtype == out().dtype && in(i).rank() == out().rank(), "a piece has another type or rank");
      Shape expected = out().shape;
      length += expected[axis] = in(i).shape[axis];
      expect(may_equal(in(i).shape, expected), "a piece has another shape");
    }
    expect(may_equal(length, out().shape[axis]), "the pieces do not add up to the output");
  }

  void operator()(const MatMul& matmul) const {
    expect_anchor(matmul, 2, out_rank() - 1);
    const Shape& b = in(1).shape;
    expect(b.size() == 2 || b.size() == out_rank(), "the second factor has the wrong rank");
    Shape a = out().shape;
    a.back() = b[b.size() - 2];
    expect(may_equal(in(0).shape, a) && may_equal(b.back(), out().shape.back()) &&
               may_equal(std::span(b).first(b.size() - 2), std::span(a).first(b.size() - 2)),
           "the factors do not fit the output");
  }

  void operator()(const Conv& conv) const {
    expect_anchor(conv, 3, 1);
    const std::size_t spatial = out_rank() - 2;
    expect(in(1).rank() == out().rank() && conv.strides.size() == spatial && conv.dilations.size() == spatial &&
               conv.pads.size() == spatial,
           "the weights or the attributes have the wrong rank");
    const auto positive = [](std::int64_t value) { return value > 0; };
    expect(
        conv.groups > 0 && std::ranges::all_of(conv.strides, positive) && std::ranges::all_of(conv.dilations, positive),
        "a stride, a dilation or the group count is not positive");
    const Shape& w = in(1).shape;
    expect(may_equal(in(0).shape[0], out().shape[0]) && may_equal(w[0] % conv.groups, 0) &&
               may_equal((conv.transposed ? in(0) : out()).shape[1], w[0]) &&
               may_equal((conv.transposed ? out() : in(0)).shape[1], w[1] * conv.groups),
           "the batch or the channels do not fit");
    expect(!conv.weight_kinds || static_dims(w) == conv.weight_kinds->shape(), "the kinds do not fit the weights");
  }

  void operator()(const Attention& /*attention*/) const {
    expect_kernel(3, /*or_more=*/true);
    for (const Type* type : {&in(0), &in(1), &in(2), &out()}) {
      expect(type->rank() == 4 && is_float(type->dtype), "attention takes and gives floats of rank 4");
    }
    const Shape& o = out().shape;
    const Shape& k = in(1).shape;
    expect(may_equal(in(0).shape, Shape{o[0], o[1], o[2], k[3]}) && may_equal(k, Shape{o[0], k[1], k[2], k[3]}) &&
               may_equal(in(2).shape, Shape{o[0], in(2).shape[1], k[2], o[3]}),
           "q, k and v do not fit the output");
    expect(is_multiple(o[1], k[1]) && is_multiple(o[1], in(2).shape[1]), "the heads of k and v do not divide q's");
    verify_body(graph_, node_, 4, 0);
  }

  void operator()(const PrefixScan& scan) const {
    expect_kernel(1);
    expect(scan.combiner == Op::Add || scan.combiner == Op::Mul, "the combiner is neither add nor mul");
    expect(out().rank() > 0 && is_number(out().dtype) && is_number(in(0).dtype) && may_equal(in(0).shape, out().shape),
           "a prefix scan keeps the shape of numbers with an axis");
  }

  void operator()(const Scatter& scatter) const {
    expect_kernel(3);
    const Op op = scatter.combiner.value_or(Op::Add);
    expect(op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max, "the combiner is unknown");
    expect(!scatter.combiner || out().dtype != DType::String, "strings do not combine");
    expect(may_pass(in(0), out()) && in(2).dtype == out().dtype && is(1, DType::I64, in(2).shape),
           "the data, the positions and the updates do not fit");
  }

  void operator()(const Sort& /*sort*/) const {
    expect_kernel(1);
    expect(out().rank() > 0 && out().dtype == DType::I64 && shortens(out_rank() - 1),
           "a sort gives I64 in its input's shape, or shorter rows");
  }

  void operator()(const Recurrence& recurrence) const {
    expect_kernel(node_.inputs.size() > Recurrence::kLengths ? 5 : 4);
    const Shape& o = out().shape;
    expect(recurrence.cell <= Recurrence::Cell::Lstm && out().dtype == DType::F32 && o.size() == 4 &&
               (o[2] == 1 || o[2] == 2) && o[3].is_constant(),
           "the cell is unknown, or the output has the wrong type");
    const Expr width = recurrence.gate_count() * o[3];
    const Expr states = recurrence.state_count();
    expect(is(0, DType::F32, {o[0] - states, o[1], o[2], width}) && is(1, DType::F32, {o[2], width, o[3]}) &&
               is(2, DType::F32, {o[2], o[3]}) && is(3, DType::F32, {states, o[1], o[2], o[3]}) &&
               (node_.inputs.size() == 4 || is(4, DType::I64, {o[1]})),
           "the gates, weights, bias, states or lengths do not fit the output");
  }

  void operator()(const Update& update) const {
    expect_kernel(3);
    expect(update.axis > 0 && update.axis < out().rank(), "the axis is out of range");
    const auto axis = static_cast<std::size_t>(update.axis);
    for (const std::size_t slot : {Update::kCache, Update::kRows}) {
      Type part = in(slot);
      expect(part.rank() == out().rank(), "the cache or the rows have another rank");
      part.shape[axis] = out().shape[axis];
      expect(part.dtype != DType::String && may_pass(part, out()), "the cache or the rows do not fit the result");
    }
    const Shape& spans = in(Update::kSpans).shape;
    expect(spans.size() == 2 && (spans[1] == 2 || spans[1] == 3) &&
               is(Update::kSpans, DType::I64, {out().shape[0], spans[1]}),
           "the spans do not fit the cache");
  }

  void operator()(const Fourier& /*fourier*/) const {
    expect_kernel(1);
    expect(out().rank() > 1 && out().shape.back() == 2 && (out().dtype == DType::F32 || out().dtype == DType::F64) &&
               in(0).dtype == out().dtype && shortens(out_rank() - 2) &&
               (in(0).shape.back() == 1 || in(0).shape.back() == 2),
           "the samples do not fit the bins");
  }

  void operator()(const Determinant& /*determinant*/) const {
    expect_kernel(1);
    Shape matrices = out().shape;
    matrices.resize(matrices.size() + 2, in(0).shape.empty() ? 0 : in(0).shape.back());
    expect((out().dtype == DType::F32 || out().dtype == DType::F64) && is(0, out().dtype, matrices),
           "the matrices do not fit the determinants");
  }

  void operator()(const Nms& /*nms*/) const {
    expect_kernel(4);
    const Shape& kept = out().shape;
    expect(out().dtype == DType::Bool && kept.size() == 2 && is(0, DType::F32, {kept[0], kept[1], 4}) &&
               is(1, DType::I64, {kept[0]}) && is(2, DType::F32, {}) && is(3, DType::I64, {}),
           "the boxes, counts, threshold, limit or output have the wrong type");
  }

  void operator()(const If& branches) const {
    expect(!node_.inputs.empty() && holds_one(in(0), DType::Bool), "the condition is not one Bool");
    for (const Graph* branch : {&branches.then_branch, &branches.else_branch}) {
      expect_passing(graph_, std::span(node_.inputs).subspan(1), *branch, branch->inputs);
      expect_passing(*branch, branch->outputs, graph_, node_.outputs);
    }
  }

  void operator()(const Loop& loop) const {
    const Graph& body = loop.body;
    const auto carried = static_cast<std::size_t>(loop.carried_count);
    expect(carried <= node_.outputs.size() && node_.inputs.size() >= 2 + carried &&
               body.inputs.size() == node_.inputs.size() && body.outputs.size() == 1 + node_.outputs.size(),
           "the loop and its body disagree on the number of values");
    expect(holds_one(in(0), DType::I64) && holds_one(in(1), DType::Bool) &&
               may_pass({DType::I64}, body.type(body.inputs[0])) &&
               may_pass({DType::Bool}, body.type(body.inputs[1])) && holds_one(body.type(body.outputs[0]), DType::Bool),
           "a trip count or a condition has the wrong type");
    const auto next = std::span(body.outputs).subspan(1, carried);
    expect_passing(graph_, std::span(node_.inputs).subspan(2), body, std::span(body.inputs).subspan(2));
    expect_passing(body, next, body, std::span(body.inputs).subspan(2, carried));
    expect_passing(body, next, graph_, std::span(node_.outputs).first(carried));
    for (std::size_t i = carried; i < node_.outputs.size(); ++i) {
      Type stacked = body.type(body.outputs[1 + i]);
      stacked.shape.insert(stacked.shape.begin(), Expr::symbol(0));
      expect(stacked.kind <= Type::Kind::UnrankedTensor && may_pass(stacked, graph_.type(node_.outputs[i])),
             "a scanned value does not fit its stack");
    }
  }

  void operator()(const ReadScalars& /*read*/) const {
    expect(node_.inputs.size() == 1 && node_.outputs.empty(), "the node has the wrong number of values");
    expect(in(0).kind <= Type::Kind::UnrankedTensor && (is_integer(in(0).dtype) || in(0).dtype == DType::Bool),
           "only a tensor of integers or Bools gives symbols");
  }

  void operator()(const Require& /*require*/) const {
    expect(node_.inputs.empty() && node_.outputs.empty() && node_.defines.empty(), "a requirement has no values");
  }

  void operator()(const HostCall& call) const { expect(!call.function.empty(), "a host call has no function"); }

 private:
  const Type& in(std::size_t i) const { return graph_.type(node_.inputs[i]); }
  const Type& out() const { return graph_.type(node_.outputs.front()); }
  std::size_t out_rank() const { return node_.outputs.empty() ? 0 : out().shape.size(); }
  bool is(std::size_t i, DType dtype, const Shape& shape) const { return may_pass(in(i), {dtype, shape}); }

  // Whether the output has the first input's sizes before `axis`, and is no longer along it.
  bool shortens(std::size_t axis) const {
    return in(0).rank() == out().rank() &&
           may_equal(std::span(in(0).shape).first(axis), std::span(out().shape).first(axis)) &&
           (in(0).shape[axis] - out().shape[axis]).bounds().high >= 0;
  }

  static bool holds_one(const Type& type, DType dtype) {
    return type.kind <= Type::Kind::UnrankedTensor && type.dtype == dtype && may_equal(product(type.shape), 1);
  }

  static void expect_passing(const Graph& source, std::span<const ValueId> from, const Graph& target,
                             std::span<const ValueId> to) {
    const auto passes = [&](ValueId a, ValueId b) {
      // A back end that runs regions itself widens what it has narrowed as they read it.
      const ValueInfo& value = source.values[static_cast<std::size_t>(a)];
      return may_pass(value.narrowing ? Type{DType::F32, value.type.shape} : value.type, target.type(b));
    };
    expect(std::ranges::equal(from, to, passes), "the values that enter or leave a region do not fit");
  }

  void expect_kernel(std::size_t input_count, bool or_more = false) const {
    expect(or_more ? node_.inputs.size() >= input_count : node_.inputs.size() == input_count,
           "the node has the wrong number of inputs");
    expect(node_.outputs.size() == 1 && node_.defines.empty(), "the node must give one value and no symbol");
    const auto is_ranked = [&](ValueId id) { return graph_.type(id).kind == Type::Kind::Tensor; };
    expect(std::ranges::all_of(node_.inputs, is_ranked) && is_ranked(node_.outputs[0]), "a value is no ranked tensor");
  }

  void expect_anchor(const Anchor& anchor, int least_rank, std::size_t bias_axis) const {
    expect_kernel(static_cast<std::size_t>(anchor.own_input_count()), !anchor.epilogue.empty());
    expect(out().rank() >= least_rank && in(0).rank() == out().rank(), "the input or the output has the wrong rank");
    const DType type = register_type(in(0).dtype);
    expect(is_number(type) && register_type(in(1).dtype) == type &&
               (!anchor.epilogue.empty() || register_type(out().dtype) == type),
           "the factors and the output do not share a register type");
    expect(!anchor.has_bias || (is_number(in(2).dtype) && may_equal(in(2).shape, Shape{out().shape[bias_axis]})),
           "the bias does not fit the output");
    for (const Instruction& load : anchor.epilogue.instructions)
      expect(load.op != Op::Load || load.operand >= anchor.own_input_count(),
             "the epilogue loads from a factor's slot");
    verify_body(graph_, node_, out().rank(), 0);
  }

  const Graph& graph_;
  const Node& node_;
};

}  // namespace

void verify_signature(const Graph& graph, const Node& node) { std::visit(Signature(graph, node), node.primitive); }

}  // namespace smelt::ir

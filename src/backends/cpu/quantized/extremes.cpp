#include "backends/cpu/quantized/extremes.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "backends/cpu/dense_rows.hpp"
#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/simd/quantized.hpp"
#include "ir/analysis.hpp"
#include "ir/pattern.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Op;

constexpr double kCostOfElement = 2;

bool is_extreme_of_rows(const ir::Graph& graph, const ir::Node& node, Op reduction) {
  using ir::pattern::op;
  return node.as<ir::Map>() != nullptr && node.inputs.size() == 1 && node.body()->instructions.size() == 2 &&
         op(reduction, op(Op::Load))(*node.body(), 1) && graph.dtype(node.inputs[0]) == DType::F32 &&
         graph.dtype(node.outputs[0]) == DType::F32;
}

bool read_same_rows(const ir::Graph& graph, const ir::Node& a, const ir::Node& b) {
  return a.inputs == b.inputs && (*a.body())[0] == (*b.body())[0] &&
         a.as<ir::Map>()->reduced == b.as<ir::Map>()->reduced && graph.shape(a.outputs[0]) == graph.shape(b.outputs[0]);
}

/// Whether another reader of its tensor finds the opposite extremes of the same rows.
bool has_opposite(const ir::Graph& graph, const std::vector<ir::Node>& nodes, const ir::UseIndex& uses,
                  const ir::Node& rows, Op reduction) {
  return std::ranges::any_of(uses.users(rows.inputs[0]), [&](int user) {
    const ir::Node& other = nodes[user];
    return is_extreme_of_rows(graph, other, reduction == Op::ReduceMin ? Op::ReduceMax : Op::ReduceMin) &&
           read_same_rows(graph, other, rows);
  });
}

class ExtremesKernel : public Kernel {
 public:
  ExtremesKernel(DenseRows input, View output, int threads)
      : input_(std::move(input)),
        output_(std::move(output)),
        threads_(threads_for(threads, kCostOfElement * static_cast<double>(input_.count()))) {}

  void run(const Memory& memory) const override {
    const std::span parts(static_cast<Part*>(static_cast<void*>(memory.scratch)), threads_);
    std::ranges::uninitialized_fill(parts, Part{});
    input_.share(threads_, [&](int thread, const DenseRows::Block& block) {
      kernels_.widen_extremes(parts[thread].extremes, input_.rows_of<const float>(memory, 0, block), block.rows,
                              block.columns);
    });
    Extremes whole = parts[0].extremes;
    for (const auto& [part] : parts) {
      whole = std::isnan(part.low) ? part : Extremes{std::min(whole.low, part.low), std::max(whole.high, part.high)};
    }
    output_.data<float>(memory)[0] = whole.low;
    output_.data<float>(memory)[output_.strides[0]] = whole.high;
  }

  std::size_t scratch_bytes() const override { return threads_ * sizeof(Part); }
  std::string tactic() const override { return "extremes"; }

 private:
  struct alignas(64) Part {
    Extremes extremes{HUGE_VALF, -HUGE_VALF};
  };

  const QuantizedKernels& kernels_ = quantized_kernels();
  DenseRows input_;
  View output_;
  int threads_;
};

ir::Scalar least_then_greatest(ir::Scalar element, const ir::Expr& position) {
  const ir::Scalar least = apply(Op::ReduceMin, element);
  const ir::Scalar greatest = apply(Op::ReduceMax, element);
  return select(element.builder->non_negative(position - 1), greatest, least);
}

}  // namespace

void join_extremes(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  std::vector<std::pair<const ir::Node*, ir::ValueId>> joined;
  const auto join = [&](ir::Builder& builder, const ir::Node& rows) {
    ir::Shape all = builder.shape(rows.outputs[0]);
    std::ranges::copy(rows.as<ir::Map>()->reduced, std::back_inserter(all));
    for (const auto& [earlier, extremes] : joined) {
      if (read_same_rows(graph, *earlier, rows)) return extremes;
    }
    const ir::ValueId extremes =
        builder.reduce(DType::F32, {2}, all, [&](ir::BodyBuilder& b, const ir::Index& at, const ir::Index& reduced) {
          return least_then_greatest(b.splice({{(*rows.body())[0]}}, rows.inputs, reduced), at[0]);
        });
    return joined.emplace_back(&rows, extremes).second;
  };
  passes::rewrite(graph, [&](ir::Builder& builder, const std::vector<ir::Node>& nodes, const ir::Node& node) {
    const std::optional<ir::ValueId> unchanged;
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || builder.rank(node.outputs[0]) != 0) return unchanged;
    ir::Body body = map->body;
    std::vector<ir::ValueId> operands = node.inputs;
    for (ir::Instruction& x : body.instructions) {
      if (!ir::is_reduction(x.op)) continue;
      const ir::Instruction& load = body[x.args[0]];
      if (load.op != Op::Load || !load.args.empty() || load.index != ir::coords_of(map->reduced)) return unchanged;
      const int producer = uses.producer(operands[load.operand]);
      if (producer < 0 || (x.op != Op::ReduceMin && x.op != Op::ReduceMax)) return unchanged;
      const ir::Node& rows = nodes[producer];
      if (!is_extreme_of_rows(graph, rows, x.op) || graph.shape(rows.outputs[0]) != map->reduced ||
          !has_opposite(graph, nodes, uses, rows, x.op)) {
        return unchanged;
      }
      x = {.op = Op::Load, .index = {x.op == Op::ReduceMax ? 1 : 0}, .operand = static_cast<int>(operands.size())};
      operands.push_back(join(builder, rows));
    }
    if (operands == node.inputs) return unchanged;
    return std::optional(builder.map(builder.dtype(node.outputs[0]), {}, [&](ir::BodyBuilder& b, const ir::Index&) {
      return b.splice(body, operands, ir::Index(map->reduced.size(), 0));
    }));
  });
}

std::unique_ptr<Kernel> make_extremes_kernel(const Site& site, const ir::Node& node) {
  const ir::Graph& graph = site.schedule.graph;
  const ir::Map& map = *node.as<ir::Map>();
  if (graph.type(node.outputs[0]) != ir::Type{DType::F32, {2}} || node.inputs.size() != 1 ||
      graph.dtype(node.inputs[0]) != DType::F32) {
    return nullptr;
  }
  const auto found = std::ranges::find(map.body.instructions, Op::Load, &ir::Instruction::op);
  if (found == map.body.instructions.end() || !ir::dependencies_of(*found).empty()) return nullptr;
  const ir::Instruction& load = *found;
  ir::BodyBuilder b(graph);
  if (b.finish(least_then_greatest(b.load(node.inputs[0], load.index), ir::Expr::coord(0, 2))).body != map.body)
    return nullptr;
  Dims dims = ir::evaluate(map.reduced, site.symbols);
  dims.insert(dims.begin(), 1);
  const std::optional<View> input = strided_load(site, node.inputs, dims, load);
  std::optional<DenseRows> rows = input && input->strides[0] == 0 ? DenseRows::of({*input}) : std::nullopt;
  return rows ? std::make_unique<ExtremesKernel>(*std::move(rows), site.view(node.outputs[0]), site.threads) : nullptr;
}

}  // namespace smelt::backends::cpu

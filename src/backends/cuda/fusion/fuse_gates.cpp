#include "backends/cuda/fusion/fuse_gates.hpp"

#include <algorithm>

#include "backends/cuda/fusion/tiled_products.hpp"
#include "ir/analysis.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/origins.hpp"
#include "passes/rewrite.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Node;
using ir::Scalar;
using ir::ValueId;

constexpr std::size_t kMostInstructions = 128;

// The columns of one product, from `first` on, that make one side of the gate.
struct Side {
  const Node* product = nullptr;
  std::int64_t first = 0;
};

class Gate {
 public:
  Gate(const Compilation& compilation, ir::Builder& builder, const std::vector<Node>& nodes, const ir::UseIndex& uses,
       const Node& node)
      : compilation_(compilation),
        builder_(builder),
        graph_(builder.graph()),
        nodes_(nodes),
        uses_(uses),
        node_(node),
        type_(graph_.type(node.outputs.front())),
        at_(ir::coords_of(type_.shape)) {}

  std::optional<ValueId> fuse() {
    if (is_plain_product(node_)) sides_.push_back({&node_});
    if (sides_.empty() && (node_.as<ir::Map>() == nullptr || passes::has_reduction(*node_.body()))) return std::nullopt;
    if (!is_half_float(type_.dtype) || node_.outputs.size() != 1 || type_.rank() < 2 ||
        !type_.shape.back().is_constant() || !find_sides())
      return std::nullopt;
    ir::BodyBuilder b(graph_, joined_inputs());
    const auto hook = [&](ValueId read, const ir::Index& index, std::optional<Scalar>) -> std::optional<Scalar> {
      for (const Side& side : sides_) {
        if (read == side.product->outputs.front() && index.back() == at_.back() + side.first)
          return splice_epilogue(b, *side.product, index, &side == &sides_.back());
      }
      return std::nullopt;
    };
    auto epilogue = b.finish(b.splice(*node_.body(), node_.inputs, at_, std::nullopt, hook));
    if (epilogue.body.instructions.size() > kMostInstructions) return std::nullopt;
    const ValueId result =
        add_paired(builder_, *sides_.front().product, ir::MatMul::Pairing::Gated, std::move(epilogue), type_);
    for (const Side& side : sides_) passes::add_origins(graph_.nodes.back(), *side.product);
    return result;
  }

 private:
  std::int64_t columns() const { return type_.shape.back().constant(); }

  bool is_plain_product(const Node& node) const {
    return is_projection(compilation_, graph_, node) && node.outputs.size() == 1 &&
           !node.as<ir::MatMul>()->norms_residual && is_half_float(graph_.dtype(node.outputs.front()));
  }

  // Two products of one factor, or the halves of one, that nothing else reads.
  bool find_sides() {
    for (const ir::Instruction& load : node_.body()->instructions) {
      if (load.op != ir::Op::Load) continue;
      const ValueId value = node_.inputs[static_cast<std::size_t>(load.operand)];
      const int producer = uses_.producer(value);
      if (producer < 0 || uses_.sole_user(value) < 0) continue;
      const Node& product = nodes_[static_cast<std::size_t>(producer)];
      if (!is_plain_product(product) || (!sides_.empty() && product.inputs[0] != sides_.front().product->inputs[0]))
        continue;
      const ir::Shape& shape = graph_.shape(value);
      const ir::Expr first = load.index.back() - at_.back();
      if (!load.args.empty() || !first.is_constant() ||
          !std::equal(at_.begin(), at_.end() - 1, load.index.begin(), load.index.end() - 1) ||
          !std::equal(shape.begin(), shape.end() - 1, type_.shape.begin())) {
        return false;
      }
      sides_.push_back({&product, first.constant()});
    }
    if (sides_.size() != 2 || columns() % 8 != 0) return false;
    const Node& own = *sides_.front().product;
    const Node& partner = *sides_.back().product;
    const auto is_as_wide = [&](const Node& product) {
      return graph_.shape(product.outputs.front()).back() == (&own == &partner ? 2 : 1) * columns();
    };
    const auto moments = [](const Node& product) {
      return product.as<ir::MatMul>()->reads_moments ? product.inputs.back() : -1;
    };
    return is_as_wide(own) && is_as_wide(partner) &&
           (&own != &partner || std::abs(sides_[0].first - sides_[1].first) == columns()) &&
           own.anchor()->has_bias == partner.anchor()->has_bias && moments(own) == moments(partner) &&
           blend_of(graph_, own.inputs[1]).row_scales == blend_of(graph_, partner.inputs[1]).row_scales;
  }

  // The factor, and the two sides' weights and biases with their columns in turns.
  std::vector<ValueId> joined_inputs() {
    const Node& own = *sides_.front().product;
    ir::Blend blend{{}, blend_of(graph_, own.inputs[1]).row_scales};
    const auto width = 2 * static_cast<std::size_t>(columns());
    Dims bias_shape = own.anchor()->has_bias ? graph_.constant(own.inputs[2])->shape() : Dims{0, 1};
    bias_shape.back() = 2 * columns();
    std::vector<float> bias(static_cast<std::size_t>(element_count(bias_shape)));
    for (const Side& side : sides_) {
      const Tensor& matrix = *graph_.constant(side.product->inputs[1]);
      const auto own_width = static_cast<std::size_t>(matrix.shape()[1]);
      if (blend.pieces.empty() || side.product != &own)
        blend.pieces.push_back({matrix, std::vector<std::int32_t>(own_width)});
      const std::vector<float> given = bias.empty() ? bias : floats_of(*graph_.constant(side.product->inputs[2]));
      auto column = static_cast<std::size_t>(side.first);
      for (std::size_t place = &side == sides_.data() ? 0 : 1; place < width; place += 2, ++column) {
        blend.pieces.back().places[column] = static_cast<std::int32_t>(place);
        for (std::size_t row = 0; row < bias.size() / width; ++row)
          bias[row * width + place] = given[row * own_width + column];
      }
    }
    std::vector<ValueId> inputs{own.inputs[0], add_blend(graph_, own.inputs[1], std::move(blend), 2 * columns())};
    if (!bias.empty()) inputs.push_back(add_floats(graph_, bias, bias_shape));
    return inputs;
  }

  const Compilation& compilation_;
  ir::Builder& builder_;
  ir::Graph& graph_;
  const std::vector<Node>& nodes_;
  const ir::UseIndex& uses_;
  const Node& node_;
  ir::Type type_;
  ir::Index at_;
  std::vector<Side> sides_;
};

}  // namespace

void fuse_gates(const Compilation& compilation, ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  passes::rewrite(graph, [&](ir::Builder& builder, const std::vector<Node>& nodes, const Node& node) {
    if (node.body() == nullptr || compilation.pins.covers(node)) return std::optional<ValueId>();
    return Gate(compilation, builder, nodes, uses, node).fuse();
  });
}

}  // namespace smelt::backends::cuda

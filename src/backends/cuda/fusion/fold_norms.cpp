#include "backends/cuda/fusion/fold_norms.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/fusion/row_norm.hpp"
#include "backends/cuda/fusion/tiled_products.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"
#include "ir/analysis.hpp"
#include "passes/canonical/remove_dead_code.hpp"
#include "passes/origins.hpp"
#include "passes/precision/narrow_weights.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Node;
using ir::Scalar;
using ir::ValueId;

// Each column pays for the norm, so with more of them for each of its elements a kernel of its own costs less.
constexpr std::int64_t kMostColumnsOfElement = 12;
constexpr std::int64_t kMostParts = 32;
constexpr std::int64_t kLongestRow = 128 * kMostParts;

// x W, of x = (raw - mean) * factor * gain + offset, is ((raw W') - mean * weight sums) * factor + bias. These are the
// bias and then the weight sums.
using FoldedBias = std::vector<float>;

template <int kDroppedBits>
float rounded(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits + (1U << (kDroppedBits - 1)) - 1 + (bits >> kDroppedBits & 1U)) >>
                              kDroppedBits << kDroppedBits);
}

// Beside 0.75, a float's last bit is worth FP16's least number.
float as_f16(float value) { return std::abs(value) < 0x1p-14F ? value + 0.75F - 0.75F : rounded<13>(value); }

void read_row(const Tensor& matrix, std::size_t row, std::vector<float>& to) {
  const std::size_t first = row * to.size();
  if (matrix.dtype() == DType::F32) {
    std::ranges::copy(matrix.elements<const float>().subspan(first, to.size()), to.begin());
    return;
  }
  const auto halves = matrix.elements<const std::uint16_t>().subspan(first, to.size());
  if (matrix.dtype() == DType::F16) return passes::halves_to_floats(halves, to.data());
  std::ranges::transform(halves, to.begin(), [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
}

// The sums are of the weights as they will be rounded, so that a row's mean cancels however large it is. Nothing if
// the scale takes a column out of FP16's range.
std::optional<FoldedBias> fold_weights(const ir::Graph& graph, const Node& product, const RowNorm& norm) {
  const Tensor& matrix = *graph.constant(product.inputs[1]);
  const bool is_f16 = graph.dtype(product.inputs[1]) == DType::F16;
  const auto columns = static_cast<std::size_t>(matrix.shape()[1]);
  std::vector<float> sums(columns);
  std::vector<float> bias = product.anchor()->has_bias ? floats_of(*graph.constant(product.inputs[2])) : sums;
  std::vector<float> peaks(columns);
  std::vector<float> row(columns);
  for (std::size_t k = 0; k < norm.gains().size(); ++k) {
    read_row(matrix, k, row);
    const float gain = norm.gains()[k];
    const float offset = norm.offsets()[k];
    for (std::size_t c = 0; c < columns; ++c) bias[c] += offset * row[c];
    for (std::size_t c = 0; c < columns; ++c) peaks[c] = std::max(peaks[c], std::abs(row[c] *= gain));
    if (!norm.is_centred()) continue;
    for (std::size_t c = 0; is_f16 && c < columns; ++c) sums[c] += as_f16(row[c]);
    for (std::size_t c = 0; !is_f16 && c < columns; ++c) sums[c] += rounded<16>(row[c]);
  }
  const auto fits = [](float peak) { return peak == 0 || (peak >= 0x1p-12F && peak <= 0x1p14F); };
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(peaks, fits) || !std::ranges::all_of(bias, is_finite)) return std::nullopt;
  bias.insert(bias.end(), sums.begin(), sums.end());
  return bias;
}

bool is_zero(const FoldedBias& bias) { return std::ranges::count(bias, 0.0F) == std::ssize(bias); }

// Enough for the tiles that fill the GPU, and few for each reader to add up.
std::int64_t parts_for(const Compilation& compilation, std::int64_t rows, std::int64_t length) {
  const std::int64_t across = std::int64_t{2} * compilation.target.multiprocessors / (rows / 64 + 1);
  const std::int64_t parts = std::max((length + 95) / 96, std::min(across, length / 16));
  return std::min((parts + 7) / 8 * 8, kMostParts);
}

class Folder {
 public:
  Folder(const Compilation& compilation, ir::Graph& graph) : compilation_(compilation), graph_(graph), uses_(graph) {}

  void fold(Node& map) {
    const std::optional<RowNorm> norm = RowNorm::of(graph_, map);
    const ValueId value = map.outputs.front();
    if (!norm || uses_.is_output(value) || uses_.producer(norm->source()) < 0 || norm->length() > kLongestRow) return;
    Node& maker = node(uses_.producer(norm->source()));
    if (!is_tiled_product(compilation_, graph_, maker)) return;
    std::map<int, FoldedBias> weights;
    for (const int user : uses_.users(value)) {
      if (!can_read_moments(node(user), value)) return;
      if (adds_as_residual(node(user), value)) continue;
      if (!multiplies(node(user), value)) return;
      std::optional<FoldedBias> folded = fold_weights(graph_, node(user), *norm);
      if (!folded) return;
      weights[user] = *std::move(folded);
    }
    if (maker.outputs.size() == 1) {
      const ir::Expr rows = GemmView(graph_, maker).rows();
      maker.outputs.push_back(
          graph_.add_value({DType::F32, {rows, parts_for(compilation_, graph_.likely(rows), norm->length()), 2}}));
    }
    for (const int user : uses_.users(value)) {
      if (weights.contains(user)) {
        normalise_sums(node(user), *norm, weights[user]);
      } else {
        normalise_residual(node(user), *norm, value);
      }
      node(user).as<ir::MatMul>()->reads_moments = true;
      node(user).inputs.push_back(maker.outputs[1]);
      passes::add_origins(node(user), map);
    }
    // What is left of the norm is a view of the raw rows.
    ir::BodyBuilder viewer(graph_);
    auto view = viewer.finish(viewer.load(norm->source(), norm->source_index()));
    map.primitive = ir::Map{std::move(view.body)};
    map.inputs = std::move(view.operands);
    graph_.values[static_cast<std::size_t>(value)] = {graph_.type(value)};
  }

 private:
  Node& node(int position) { return graph_.nodes[static_cast<std::size_t>(position)]; }

  bool can_read_moments(const Node& product, ValueId value) const {
    return is_tiled_product(compilation_, graph_, product) && !product.as<ir::MatMul>()->reads_moments &&
           std::ranges::count(product.inputs, value) == 1;
  }

  bool multiplies(const Node& product, ValueId value) const {
    return product.inputs[0] == value && graph_.shape(product.outputs.front()).back().constant() <=
                                             kMostColumnsOfElement * graph_.shape(value).back().constant();
  }

  // Whether the epilogue sees its sum and the value only added together, so that the norm's offsets can join the bias.
  bool adds_as_residual(const Node& product, ValueId value) const {
    const ir::Body& body = *product.body();
    const ir::Shape& shape = graph_.shape(product.outputs.front());
    const auto is_term = [&](int id) {
      return body[id].op == ir::Op::Accumulator ||
             (body[id].op == ir::Op::Load && product.inputs[static_cast<std::size_t>(body[id].operand)] == value);
    };
    const auto takes_term = [&](const ir::Instruction& x) { return std::ranges::any_of(x.args, is_term); };
    if (std::ranges::count_if(body.instructions, takes_term) != 1 || shape.back() != graph_.shape(value).back())
      return false;
    const ir::Instruction& sum = *std::ranges::find_if(body.instructions, takes_term);
    if (sum.op != ir::Op::Add || !std::ranges::all_of(sum.args, is_term) ||
        body[sum.args[0]].op == body[sum.args[1]].op)
      return false;
    const ir::Instruction& load = body[sum.args[body[sum.args[0]].op == ir::Op::Load ? 0 : 1]];
    return load.args.empty() &&
           ir::flatten(load.index, graph_.shape(value)) == ir::flatten(ir::coords_of(shape), shape);
  }

  void normalise_residual(Node& product, const RowNorm& norm, ValueId value) {
    ir::MatMul& matmul = *product.as<ir::MatMul>();
    std::vector<float> bias = norm.offsets();
    if (matmul.has_bias)
      std::ranges::transform(bias, floats_of(*graph_.constant(product.inputs[2])), bias.begin(), std::plus{});
    const ValueId gains = add_floats(graph_, norm.gains(), {norm.length()});
    ir::BodyBuilder b(graph_, {product.inputs[0], product.inputs[1], add_floats(graph_, bias, {norm.length()})});
    const ir::Index at = ir::coords_of(graph_.shape(product.outputs.front()));
    const Scalar factor = norm.factor(b);
    const auto hook = [&](ValueId read, const ir::Index& index, std::optional<Scalar>) -> std::optional<Scalar> {
      if (read != value) return std::nullopt;
      // One multiply-add for each element, where a subtraction first would make two steps of it.
      Scalar normal = b.load(value, index) * factor;
      if (norm.is_centred()) normal = normal - b.accumulator(DType::F32, ir::Accumulated::RowMean) * factor;
      return normal * b.load(gains, {at.back()});
    };
    auto [body, operands] = b.finish(b.splice(matmul.epilogue, product.inputs, at, std::nullopt, hook));
    matmul.epilogue = std::move(body);
    matmul.has_bias = matmul.norms_residual = true;
    product.inputs = std::move(operands);
  }

  void normalise_sums(Node& product, const RowNorm& norm, const FoldedBias& bias) {
    ir::MatMul& matmul = *product.as<ir::MatMul>();
    ir::Blend blend = blend_of(graph_, product.inputs[1]);
    blend.row_scales = norm.gains();
    std::vector<ValueId> own{product.inputs[0],
                             add_blend(graph_, product.inputs[1], std::move(blend), std::ssize(bias) / 2)};
    matmul.has_bias = !is_zero(bias);
    if (matmul.has_bias) own.push_back(add_floats(graph_, bias, {2, std::ssize(bias) / 2}));
    ir::BodyBuilder b(graph_, own);
    const Scalar factor = norm.factor(b);
    const Scalar sum = b.accumulator(DType::F32) * factor;
    const auto hook = [&](ValueId read, const ir::Index&, std::optional<Scalar>) {
      return read == ir::BodyBuilder::kAccumulator ? std::optional(sum) : std::nullopt;
    };
    const ir::Index at = ir::coords_of(graph_.shape(product.outputs.front()));
    auto [body, operands] =
        b.finish(matmul.epilogue.empty() ? sum : b.splice(matmul.epilogue, product.inputs, at, std::nullopt, hook));
    matmul.epilogue = std::move(body);
    product.inputs = std::move(operands);
  }

  const Compilation& compilation_;
  ir::Graph& graph_;
  ir::UseIndex uses_;
};

}  // namespace

void fold_norms(const Compilation& compilation, ir::Graph& graph) {
  Folder folder(compilation, graph);
  for (Node& node : graph.nodes) {
    if (!compilation.pins.covers(node)) folder.fold(node);
  }
  passes::remove_dead_code(graph);
}

}  // namespace smelt::backends::cuda

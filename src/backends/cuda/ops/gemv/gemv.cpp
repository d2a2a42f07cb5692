#include "backends/cuda/ops/gemv/gemv.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/codegen/body_emitter.hpp"
#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"
#include "backends/cuda/ops/map/map_kernel.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// As in gemv.cuh.
constexpr int kWarps = 8;
constexpr int kTileColumns = 16;
constexpr int kPassRows = 8;
constexpr int kStepBytes = 128;
constexpr int kWorkBytes = kWarps * (kTileColumns * kPassRows + 32) * 4;  // partial sums and scratch

// Each pass reads the weights again, if only from the L2 cache.
constexpr int kMostRows = 16;
constexpr int kMostRowsIfPacked = 48;
// A hook takes its rows one after another.
constexpr std::int64_t kMostStagedRows = 2;
constexpr std::int64_t kMostStagedBytes = 33 << 10;
constexpr std::int64_t kRingBytes = 72 << 10;

std::int64_t divided_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

class Gemv {
 public:
  Gemv(const Lowering& lowering, const ir::Node* left_map, std::optional<PackedFactor> packed)
      : lowering_(lowering),
        view_(lowering.graph(), lowering.node),
        dtype_(lowering.graph().dtype(lowering.input(0))),
        element_(static_cast<std::int64_t>(size_of(dtype_))),
        left_map_(left_map),
        packed_(std::move(packed)) {
    if (left_map_ != nullptr && !suits_row_hook(lowering.graph(), *left_map_)) left_map_ = nullptr;
  }

  bool is_worthwhile() const {
    const ir::Graph& graph = lowering_.graph();
    if (lowering_.node.as<ir::MatMul>() == nullptr || graph.type(lowering_.input(1)).rank() != 2 || !is_float(dtype_) ||
        element_ == 1 || !lowering_.compilation.target.has(kAsyncCopy)) {
      return false;
    }
    if (!packed_ && graph.constant(lowering_.input(1)) == nullptr) return false;
    if (depth() * bits() % 128 != 0) return false;
    return applies() != 0 && (packed_ || expects_few_rows(lowering_.compilation, graph, lowering_.node));
  }

  Shortcut shortcut() const {
    const Plan plan = make_plan();
    KernelWriter writer(lowering_, "matmul");
    writer.multiplies_on_tensor_cores();
    std::string problem =
        fmt::format("template <class I>\nstruct Problem {{\nusing Element = {};\n", element_name(dtype_));
    problem += constants({{"kColumns", columns()},
                          {"kSumsOfResult", view_.sums_of_result()},
                          {"kRowBytes", row_bytes()},
                          {"kLeftBytes", depth() * element_},

                          {"kSplit", plan.split},
                          {"kBlocks", plan.blocks},
                          {"kStages", plan.stages},
                          {"kStageBytes", stage_bytes()},
                          {"kStagedRows", staged_rows()},
                          {"kStagedPitch", staged_pitch()}});
    problem += size_hook(writer, "rows", view_.rows());
    problem += packed_ ? packed_->hooks(writer) : float_hooks(writer);
    problem += left_hooks(writer);
    problem += finish_hook(writer);
    writer.define(problem + "};\n");
    const auto shared =
        static_cast<int>(plan.stages * kWarps * stage_bytes() + kWorkBytes + staged_rows() * staged_pitch());
    const bool hooks_left = left_map_ != nullptr && staged_rows() > 0;
    Shortcut shortcut{
        writer.finish(
            "gemv.cuh", "Gemv<Problem<I>, Args>(a).run();\n",
            {plan.blocks * ir::ceil_div(view_.rows(), kPassRows), 32 * kWarps, shared, 2},
            fmt::format(
                "{} depth {} in {}{}{}{}, gemv split-K {}", describe(lowering_.graph(), lowering_.result()), depth(),
                dtype_ == DType::F32 ? "tf32" : name_of(dtype_), packed_ ? fmt::format(" from {} bits", bits()) : "",
                view_.sums_of_result() > 1 ? " with a gate" : "", hooks_left ? " with a load hook" : "", plan.split)),
        applies()};
    if (lowering_.compilation.decodes) stream_weights(shortcut.kernel);
    if (hooks_left) shortcut.hooks.push_back({0, ir::is_non_negative(staged_rows() - view_.rows())});
    if (packed_) shortcut.hooks.push_back({1, applies()});
    return shortcut;
  }

 private:
  struct Plan {
    std::int64_t split = kWarps;  // the warps that share out one tile's depth
    std::int64_t blocks = 0;
    std::int64_t stages = 0;
  };

  std::int64_t depth() const { return lowering_.graph().shape(lowering_.input(1))[0].constant(); }
  std::int64_t columns() const { return view_.weight_columns().constant(); }
  std::int64_t bits() const { return packed_ ? packed_->bits() : 8 * element_; }
  std::int64_t row_bytes() const { return depth() * bits() / 8; }
  Expr applies() const { return ir::is_non_negative((packed_ ? kMostRowsIfPacked : kMostRows) - view_.rows()); }
  // Of one warp.
  std::int64_t stage_bytes() const {
    return kTileColumns * kStepBytes + divided_up(packed_ ? packed_->record_bytes() : 0, 128) * 128;
  }
  // Neighbouring rows lie in different banks.
  std::int64_t staged_pitch() const { return divided_up(depth() * element_, 128) * 128 + 64; }
  std::int64_t staged_rows() const {
    const std::int64_t rows =
        std::min({kMostStagedRows, kMostStagedBytes / staged_pitch(), view_.rows().bounds().high});
    return rows >= view_.rows().bounds().low ? rows : 0;
  }

  // One block for each multiprocessor leaves room for the next kernel's, which load their weights meanwhile. Unpacking
  // needs the warps of two.
  Plan make_plan() const {
    constexpr std::int64_t kStepsForSumming = 1;
    const Target& target = lowering_.compilation.target;
    const int sharers = packed_ ? 2 : 1;
    // The memory is a little faster when several warps read neighbouring lines of a long column.
    const std::int64_t least_split = !packed_ && row_bytes() >= 4 * kWarps * kStepBytes ? 4 : 1;
    Plan best;
    std::int64_t least = INT64_MAX;
    for (std::int64_t split = kWarps; split >= least_split; split /= 2) {
      const std::int64_t groups = divided_up(columns(), kTileColumns * kWarps / split);
      const std::int64_t rounds = divided_up(groups, std::int64_t{sharers} * target.multiprocessors);
      const std::int64_t steps = divided_up(row_bytes(), kStepBytes * split);
      if (rounds * (steps + kStepsForSumming) >= least) continue;
      least = rounds * (steps + kStepsForSumming);
      const std::int64_t room = target.shared_bytes - 3072 - kWorkBytes - staged_rows() * staged_pitch();
      best = {split, divided_up(groups, rounds),
              std::min(rounds * steps, std::min(std::max(kRingBytes / sharers, 2 * kWarps * stage_bytes()), room) /
                                           (kWarps * stage_bytes()))};
    }
    return best;
  }

  // A decoder's weights would push its cache, its vectors and the kernels' own code out of the L2 cache.
  void stream_weights(Kernel& kernel) const {
    for (const Address& pointer : kernel.pointers) {
      if (pointer.space != Address::Space::Weight) continue;
      const std::size_t bytes =
          lowering_.compilation.weights.entries()[static_cast<std::size_t>(pointer.id)].byte_count();
      if (bytes > kernel.stream.bytes) kernel.stream = {{Address::Space::Weight, pointer.id}, bytes};
    }
  }

  std::string float_hooks(KernelWriter& writer) const {
    // The product's other kernels may have chosen a form already, and the weights are then held once.
    const ir::ValueId value = lowering_.input(1);
    const Weight* known = lowering_.compilation.weights.with_contiguous_depth(
        *lowering_.graph().constant(value), lowering_.graph().values[static_cast<std::size_t>(value)].blend.get(),
        dtype_);
    const std::int64_t pitch = known != nullptr ? known->strides[1] : depth();
    const std::int64_t count = known != nullptr ? known->element_count : pitch * columns();
    // Hopper's tiles will want a gate's columns interleaved.
    const bool interleaves = view_.sums_of_result() > 1 && lowering_.compilation.target.has(kWgmma);
    const std::optional<int> interleaved = known != nullptr ? known->interleaved_axis
                                           : interleaves    ? std::optional(1)
                                                            : std::nullopt;
    return constants({{"kBits", bits()}, {"kPitch", pitch * element_}, {"kStoredColumns", count / pitch}}) +
           flags({{"kIsPacked", false}, {"kIsInterleaved", interleaved.has_value()}}) +
           bytes_hook(writer, "weights", writer.repacked(value, dtype_, {1, pitch}, count, interleaved));
  }

  std::string left_hooks(KernelWriter& writer) const {
    const std::optional<MatrixLayout> left =
        view_.as_matrices(lowering_.schedule.layout(lowering_.input(0)), depth(), dtype_);
    ensure(left.has_value(), "a product's left factor has rows at even distances");
    const std::string pointer = writer.pointer(writer.operand(lowering_.input(0)));
    std::string hooks =
        member("const Element* left(const Args& a, int row)",
               fmt::format("return {} + i64(row) * {};", pointer, writer.scalar(left.value().row_stride)));
    const bool has_hook = left_map_ != nullptr && staged_rows() > 0;
    hooks += flags({{"kHasLeftHook", has_hook}});
    std::vector<ir::ValueId> operands(lowering_.node.inputs.begin() + 2, lowering_.node.inputs.end());
    if (has_hook) {
      hooks +=
          member("void compute_left(const Args& a, int row, Element* to)", row_hook(writer, *left_map_, 32 * kWarps));
      operands.insert(operands.end(), left_map_->inputs.begin(), left_map_->inputs.end());
    }
    return hooks + prefetch_hooks(writer, operands);
  }

  // The stream of weights has pushed a norm's scale or a bias out of the L2 cache since the last run. Those and a
  // residual are then loaded only when nothing else is left to do, so they should be in the L1 cache by then.
  std::string prefetch_hooks(KernelWriter& writer, const std::vector<ir::ValueId>& operands) const {
    std::string to_l2;
    std::string to_l1;
    for (const ir::ValueId value : operands) {
      const Tensor* vector = lowering_.graph().constant(value);
      const Operand operand = writer.operand(value);
      if (vector != nullptr && vector->byte_count() <= std::size_t{32} * kWarps * 128)
        to_l2 += fmt::format("prefetch_in_block({}, {});\n", writer.pointer(operand), vector->byte_count());
      const bool fills_buffer =
          operand.base.byte_offset == 0 && operand.element_count == ir::product(lowering_.graph().shape(value));
      if (!fills_buffer || size_of(operand.dtype) < 2) continue;
      const std::string bytes =
          writer.scalar(operand.element_count * static_cast<std::int64_t>(size_of(operand.dtype)));
      to_l1 += fmt::format("prefetch_to_l1_in_block(scratch, {}, {});\n", writer.pointer(operand), bytes);
    }
    return member("void prefetch_vectors(const Args& a)", to_l2) +
           member("void prefetch_operands(const Args& a, u32 scratch)", to_l1);
  }

  std::string finish_hook(KernelWriter& writer) const {
    Code code(writer);
    const Expr column = code.coordinate("column", view_.columns());
    const std::vector<ir::Index> at{view_.output({}, code.coordinate("row", view_.rows()), column)};
    std::vector<std::string> sums;
    for (int i = 0; i < view_.sums_of_result(); ++i) {
      sums.push_back(fmt::format("sums[{}]", i));
      if (!lowering_.node.anchor()->has_bias) continue;
      code.line(fmt::format("sums[{0}] += float(widen({1}[kSumsOfResult * column + {0}]));", i,
                            writer.pointer(writer.operand(lowering_.input(2)))));
    }
    std::vector<Point> points{{at.front()}};
    const ir::Body& body = *lowering_.node.body();
    give_accumulators(body, points.front(), sums);
    emit_stores(code, lowering_.result(), at, body.empty() ? sums : BodyEmitter(code).result(points));
    return code.function("void finish(const Args& a, Watch& watch, int row, int column, float (&sums)[kSumsOfResult])");
  }

  const Lowering& lowering_;
  GemmView view_;
  DType dtype_;
  std::int64_t element_;
  const ir::Node* left_map_;
  std::optional<PackedFactor> packed_;
};

}  // namespace

bool expects_few_rows(const Compilation& compilation, const ir::Graph& graph, const ir::Node& product) {
  const Expr rows = GemmView(graph, product).rows();
  return rows.bounds().low <= kMostRows && (compilation.decodes || graph.likely(rows) <= kMostRows);
}

std::optional<Shortcut> gemv_shortcut(const Lowering& lowering, const ir::Node* left_map,
                                      const std::optional<PackedFactor>& packed) {
  const Gemv gemv(lowering, left_map, packed);
  return gemv.is_worthwhile() ? std::optional(gemv.shortcut()) : std::nullopt;
}

}  // namespace smelt::backends::cuda

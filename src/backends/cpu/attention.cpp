#include "backends/cpu/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/gemm/right_matrix.hpp"
#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/post_ops.hpp"
#include "backends/cpu/simd/softmax.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// A block's scores, which stay in the second-level cache beside a head's keys and values.
constexpr std::int64_t kCachedScores = 32 * 1024;
constexpr std::int64_t kFewestRows = 24;
constexpr std::int64_t kMostRows = 132;

/// The batch, the head and the first query of a block.
using Corner = std::array<std::int64_t, 3>;

/// Any `score`, as a Map over a block of rows that finds its corner in one more operand.
class ScoreMap {
 public:
  /// With a `run` over 1, the rows are that many heads of one query.
  ScoreMap(const Site& site, const ir::Node& node, std::int64_t rows, std::int64_t keys, std::int64_t step,
           std::int64_t run) {
    MapProblem problem;
    for (const ir::ValueId input : node.inputs) {
      operands_.push_back(site.view(input));
      View& own = problem.operands.emplace_back(operands_.back());
      own.buffer = static_cast<int>(operands_.size()) - 1;
      own.offset = 0;
    }
    const int corner = static_cast<int>(operands_.size());
    problem.operands.push_back({corner, DType::I64, 0, {3}, {1}});
    problem.output = problem.operands.emplace_back(View{corner + 1, DType::F32, 0, {rows, keys}, {step, 1}});

    constexpr int kAdded = std::tuple_size_v<Corner>;
    const ir::Expr row = ir::Expr::ref(2) + ir::Expr::coord(0, rows);
    const ir::Index coords{ir::Expr::ref(0), run > 1 ? ir::Expr::ref(1) * run + row : ir::Expr::ref(1),
                           run > 1 ? 0 : row, ir::Expr::coord(1, keys)};
    const auto moved = [&](const ir::Atom& leaf) -> std::optional<ir::Expr> {
      if (leaf.kind == ir::AtomKind::Symbol) return std::nullopt;
      return leaf.kind == ir::AtomKind::Ref ? ir::Expr::ref(leaf.id + kAdded) : coords[leaf.id];
    };
    ir::Body body{.messages = node.body()->messages};
    for (int i = 0; i < kAdded; ++i) {
      body.instructions.push_back({.op = ir::Op::Load, .type = DType::I64, .index = {i}, .operand = corner});
    }
    for (ir::Instruction instruction : node.body()->instructions) {
      for (int& arg : instruction.args) arg += kAdded;
      for (ir::Expr& position : instruction.index) position = ir::substitute(position, moved);
      body.instructions.push_back(std::move(instruction));
    }
    kernel_ = make_map_kernel(site, node, body, std::move(problem), 1);
  }

  std::int64_t scratch_bytes() const { return table_bytes() + static_cast<std::int64_t>(kernel_->scratch_bytes()); }

  void run(const Memory& memory, Corner corner, float* scores, std::byte* scratch) const {
    const std::span table(static_cast<std::byte**>(static_cast<void*>(scratch)), operands_.size() + 2);
    std::ranges::transform(operands_, table.begin(), [&](const View& view) { return view.data<std::byte>(memory); });
    table[operands_.size()] = static_cast<std::byte*>(static_cast<void*>(corner.data()));
    table.back() = static_cast<std::byte*>(static_cast<void*>(scores));
    kernel_->run({table, scratch + table_bytes()});
  }

 private:
  std::int64_t table_bytes() const { return round_up((std::ssize(operands_) + 2) * std::int64_t{sizeof(void*)}, 64); }

  std::vector<View> operands_;
  std::unique_ptr<Kernel> kernel_;
};

View transposed(View view) {
  std::swap(view.dims[2], view.dims[3]);
  std::swap(view.strides[2], view.strides[3]);
  return view;
}

// For one query, the heads that share keys and values are the rows of one product, so that those are read once. Each
// thread must still get a head.
std::int64_t heads_to_join(const Site& site, const ir::Node& node) {
  const Dims queries = site.view(node.inputs[0]).dims;
  if (queries[2] != 1) return 1;
  const std::int64_t shared =
      std::gcd(queries[1] / site.view(node.inputs[1]).dims[1], queries[1] / site.view(node.inputs[2]).dims[1]);
  for (std::int64_t run = std::min(shared, kTileRows); run > 1; --run) {
    if (shared % run == 0 && queries[0] * queries[1] / run >= site.threads) return run;
  }
  return 1;
}

View with_heads_as_rows(View view, std::int64_t run) {
  if (run == 1) return view;
  view.dims[1] /= run;
  view.dims[2] = run;
  view.strides[2] = view.strides[1];
  view.strides[1] *= run;
  return view;
}

/// Takes a block of queries through both products, so that the scores never leave the cache.
class AttentionKernel : public Kernel {
 public:
  AttentionKernel(const Site& site, const ir::Node& node, std::int64_t run)
      : attention_(*node.as<ir::Attention>()),
        queries_(with_heads_as_rows(site.view(node.inputs[0]), run)),
        keys_(transposed(site.view(node.inputs[1]))),
        values_(site.view(node.inputs[2])),
        output_(with_heads_as_rows(site.view(node.outputs[0]), run)),
        ops_(recognise_post_ops(site, node)),
        heads_(output_.dims[0] * output_.dims[1]),
        length_(keys_.columns()),
        // An odd number of cache lines apart, the rows fall in different sets.
        score_step_(round_up(length_, 32) + 16),
        threads_(threads_for(site.threads, static_cast<double>(heads_ * (output_.dims[2] + kTileRows) * length_) *
                                               static_cast<double>(keys_.depth() + values_.columns()))) {
    const std::int64_t count = output_.dims[2];
    const std::int64_t fewest_blocks = ceil_div(count, std::clamp(kCachedScores / score_step_, kFewestRows, kMostRows));
    const std::int64_t wanted =
        threads_ == 1 ? 1 : std::min(ceil_div(2 * std::int64_t{threads_}, heads_), count / kFewestRows);
    rows_ = std::min(count, round_up(ceil_div(count, std::max(fewest_blocks, wanted)), kTileRows));
    blocks_ = ceil_div(count, rows_);
    const auto has_dense_rows = [](const std::optional<View>& view) { return !view || view->strides[3] == 1; };
    if (ops_ && has_dense_rows(ops_->before) && has_dense_rows(ops_->after)) {
      if (ops_->before) ops_->before = with_heads_as_rows(*ops_->before, run);
      if (ops_->after) ops_->after = with_heads_as_rows(*ops_->after, run);
      return;
    }
    ops_.reset();
    maps_.emplace_back(site, node, rows_, length_, score_step_, run);
    if (count % rows_ != 0) maps_.emplace_back(site, node, count % rows_, length_, score_step_, run);
  }

  void run(const Memory& memory) const override {
    for (int thread = 0; thread < threads_; ++thread) scratch_of(memory, thread).packed->head = -1;
    parallel_ranges(threads_, heads_ * blocks_, [&](int thread, std::int64_t begin, std::int64_t end) {
      const Scratch scratch = scratch_of(memory, thread);
      for (std::int64_t i = begin; i < end; ++i) run_block(memory, i / blocks_, i % blocks_, scratch);
    });
  }

  std::size_t scratch_bytes() const override { return threads_ * thread_bytes(); }
  std::string tactic() const override { return "fused"; }

 private:
  struct Packed {
    std::int64_t head;  ///< Whose keys and values are here.
    bool has_finite_values;
  };

  struct Scratch {
    Packed* packed;
    float* scores;
    float* keys;
    float* values;
    std::byte* rest;
  };

  // With one block for a head, a panel is used once, and is packed just before that.
  bool keeps_panels() const { return blocks_ > 1; }
  std::int64_t panel_floats(const RightMatrix& matrix) const {
    return keeps_panels() ? round_up(matrix.columns(), 16) * matrix.depth() : matrix.scratch_floats();
  }
  std::int64_t thread_bytes() const {
    const std::int64_t map_bytes =
        maps_.empty() ? 0 : std::max(maps_.front().scratch_bytes(), maps_.back().scratch_bytes());
    return 64 + 4 * (rows_ * score_step_ + panel_floats(keys_) + panel_floats(values_)) + map_bytes;
  }
  Scratch scratch_of(const Memory& memory, int thread) const {
    void* start = memory.scratch + thread * thread_bytes();
    float* scores = static_cast<float*>(start) + 16;
    float* keys = scores + rows_ * score_step_;
    float* values = keys + panel_floats(keys_);
    void* rest = values + panel_floats(values_);
    return {static_cast<Packed*>(start), scores, keys, values, static_cast<std::byte*>(rest)};
  }

  // Runs of the queries' heads may share one of the matrix's.
  std::int64_t head_of(const RightMatrix& matrix, std::int64_t head) const {
    return head / (output_.dims[1] / matrix.view().dims[1]);
  }

  void pack(const Memory& memory, std::int64_t head, const Scratch& scratch) const {
    keys_.pack(memory, head_of(keys_, head), 0, keys_.columns(), scratch.keys);
    values_.pack(memory, head_of(values_, head), 0, values_.columns(), scratch.values);
    const float energy =
        kernels_.energy(scratch.values, nullptr, round_up(values_.columns(), kernels_.lanes) * length_);
    *scratch.packed = {head, std::isfinite(energy)};
  }

  // The keys after these are masked for all the rows, as half of a prompt's are.
  std::int64_t count_visible_keys(Rows<float> scores, std::int64_t rows) const {
    constexpr std::int64_t kStep = 32;
    const auto is_masked = [](const float* from, std::int64_t count) {
      int is_visible = 0;
#pragma omp simd reduction(| : is_visible)
      for (std::int64_t i = 0; i < count; ++i) is_visible |= from[i] == -std::numeric_limits<float>::infinity() ? 0 : 1;
      return is_visible == 0;
    };
    std::int64_t visible = length_;
    while (visible > kStep && is_masked(scores.at(rows - 1, visible - kStep), kStep)) visible -= kStep;
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!is_masked(scores.at(row, visible), length_ - visible)) return length_;
    }
    return visible;
  }

  void run_block(const Memory& memory, std::int64_t head, std::int64_t block, const Scratch& scratch) const {
    if (keeps_panels() && scratch.packed->head != head) pack(memory, head, scratch);
    const std::int64_t first = block * rows_;
    const std::int64_t rows = std::min(rows_, output_.dims[2] - first);
    const auto rows_of = [&](const View& view) {
      return Rows<float>{view.data<float>(memory) + offset_of(view, 2, head) + first * view.strides[2],
                         view.strides[2]};
    };
    const auto factor = [&](const View& view) {
      const Rows<float> found = rows_of(view);
      return Rows<const float>{found.data, found.step};
    };
    const auto multiply = [&](const RightMatrix& right, Rows<const float> left, std::int64_t depth, float* panels,
                              const Finish& finish) {
      if (!keeps_panels())
        return right.multiply(memory, head_of(right, head), 0, {left, panels, rows, depth, right.columns()}, finish,
                              panels);
      if (depth == right.depth()) return kernels_.multiply({left, panels, rows, depth, right.columns()}, finish);
      for (std::int64_t i = 0; i < right.columns(); i += kernels_.panel_columns) {
        const std::int64_t columns = std::min(kernels_.panel_columns, right.columns() - i);
        kernels_.multiply({left, panels + i * right.depth(), rows, depth, columns}, finish.from(0, i));
      }
    };

    // A plain scale waits for the softmax, which has a pass to spare for it.
    Finish scores{.out = {scratch.scores, score_step_}};
    const bool only_scales =
        ops_ && ops_->scale > 0 && !ops_->before && !ops_->after && ops_->activation.kind == Activation::Kind::None;
    if (ops_ && !only_scales) {
      scores.scale = ops_->scale;
      scores.activation = ops_->activation;
      if (ops_->before) scores.before = factor(*ops_->before);
      if (ops_->after) scores.after = factor(*ops_->after);
    }
    multiply(keys_, factor(queries_), keys_.depth(), scratch.keys, scores);
    if (!ops_) {
      const Corner corner{head / output_.dims[1], head % output_.dims[1], first};
      (block + 1 == blocks_ ? maps_.back() : maps_.front()).run(memory, corner, scratch.scores, scratch.rest);
    }
    // A weight of 0 makes a NaN of a value that is not finite, so it may be left out only if there is none.
    const bool may_skip = keeps_panels() && scratch.packed->has_finite_values;
    const std::int64_t visible = may_skip ? count_visible_keys(scores.out, rows) : length_;
    std::array<float, kMostRows> shares{};
    softmax_.exponentiate(scores.out, {scratch.scores, score_step_}, rows, visible, only_scales ? ops_->scale : 1,
                          shares.data());
    for (std::int64_t row = 0; row < rows; ++row) {
      float& share = shares[row];
      const bool is_void =
          (attention_.zero_masked_rows && share == 0) || (attention_.zero_nan_rows && std::isnan(share));
      if (is_void) std::fill_n(scores.out.at(row, 0), visible, 0.F);
      share = is_void ? 0 : 1 / share;
    }
    const Rows<float> out = rows_of(output_);
    multiply(values_, {scratch.scores, score_step_}, visible, scratch.values, {.out = out});
    softmax_.scale_rows(out, rows, values_.columns(), shares.data());
  }

  const MatrixKernels& kernels_ = matrix_kernels();
  const SoftmaxKernels& softmax_ = softmax_kernels();
  const ir::Attention& attention_;
  View queries_;
  RightMatrix keys_;
  RightMatrix values_;
  View output_;
  std::optional<PostOps> ops_;
  std::vector<ScoreMap> maps_;  ///< Without `ops_`: for a whole block, and for a shorter last one.
  std::int64_t heads_;          ///< Of the whole batch.
  std::int64_t length_;
  std::int64_t score_step_;
  int threads_;
  std::int64_t rows_ = 0;
  std::int64_t blocks_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_attention_kernel(const Site& site, const ir::Node& node) {
  if (site.view(node.inputs[1]).dims[2] > 0)
    return std::make_unique<AttentionKernel>(site, node, heads_to_join(site, node));
  // A sum over no keys.
  return make_map_kernel(site, node, {{{ir::Instruction{.op = ir::Op::Constant}}}}, {}, site.view(node.outputs[0]));
}

}  // namespace smelt::backends::cpu

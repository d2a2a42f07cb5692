#include "backends/cpu/map/map_kernel.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cpu/map/tile_program.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/threads.hpp"
#include "base/fail.hpp"
#include "reference/control_flow.hpp"

namespace smelt::backends::cpu {
namespace {

using Kind = Step::Kind;

constexpr int kNoFault = -1;

/// One thread's run through a range of tiles.
class Interpreter {
 public:
  Interpreter(const TileProgram& program, const Memory& memory, std::byte* scratch)
      : program_(program),
        buffers_(memory.buffers),
        scratch_(scratch),
        values_(static_cast<const void**>(static_cast<void*>(scratch + program.register_bytes))),
        store_(program.nests[0].levels.back().back()),
        rows_(program.rows.count),
        columns_(program.nests[0].columns.count) {}

  static std::int64_t scratch_bytes(const TileProgram& program) {
    return round_up(program.register_bytes + std::ssize(program.offsets) * std::int64_t{sizeof(void*)}, 64);
  }

  /// Returns the message of a failed check, or `kNoFault`.
  int run_tiles(std::int64_t begin, std::int64_t end) {
    // Padding lanes are computed too, and stale bits there could be slow denormals.
    std::memset(scratch_, 0, static_cast<std::size_t>(program_.register_bytes));
    const Nest& nest = program_.nests[0];
    std::int64_t rest = begin;
    for (auto loop = nest.loops.rbegin(); loop != nest.loops.rend(); ++loop) {
      const std::int64_t trips = ceil_div(loop->extent, loop->step);
      coords_[loop->axis] = rest % trips * loop->step;
      rest /= trips;
    }
    walk(nest, end - begin);
    return fault_;
  }

 private:
  void size_tile(const Nest& nest, const Loop& loop, std::int64_t count) {
    if (loop.axis == nest.columns.axis) columns_ = count;
    if (loop.axis == program_.rows.axis) rows_ = count;
  }

  // Runs at most `count` iterations from the present coordinates. Outside its loop, an axis has its full tile size.
  void walk(const Nest& nest, std::int64_t count) {
    const std::size_t depth = nest.loops.size();
    run_level(nest.levels[0]);
    for (std::size_t moved = 0; count > 0; --count) {
      for (std::size_t i = moved; i < depth; ++i) {
        const Loop& loop = nest.loops[i];
        size_tile(nest, loop, std::min(loop.step, loop.extent - coords_[loop.axis]));
        run_level(nest.levels[i + 1]);
      }
      for (moved = depth;;) {
        if (moved-- == 0) return;
        const Loop& loop = nest.loops[moved];
        if ((coords_[loop.axis] += loop.step) < loop.extent) break;
        coords_[loop.axis] = 0;
        size_tile(nest, loop, loop.step);
      }
    }
  }

  void reduce(const Nest& nest) {
    const std::int64_t outer_columns = columns_;
    if (nest.columns.axis != program_.nests[0].columns.axis) columns_ = nest.columns.count;
    walk(nest, std::numeric_limits<std::int64_t>::max());
    columns_ = outer_columns;
  }

  std::int64_t rows(Span span) const { return span == Span::One ? 1 : rows_; }
  std::int64_t columns(Span span) const { return span == Span::Tile ? columns_ : 1; }
  std::int64_t lanes(Span span) const { return rows(span) * columns(span); }

  template <class T = void>
  const T* arg(const Step& step, std::size_t position) const {
    return step.args[position] == kNoRegister ? nullptr : static_cast<const T*>(values_[step.args[position]]);
  }

  std::int64_t origin(const Affine& affine) const {
    std::int64_t value = affine.constant;
    for (const auto& [axis, step] : affine.steps) value += coords_[axis] * step;
    return value;
  }

  std::byte* element(const Step& access, std::int64_t address) const {
    return buffers_[access.operand] + address * access.storage->element_bytes;
  }

  float* floats(const Step& access, std::int64_t address) const {
    return static_cast<float*>(static_cast<void*>(element(access, address)));
  }

  /// A tile's elements as runs with one step: a single run if its rows follow on, else one for each row.
  struct Runs {
    std::int64_t count;
    std::int64_t length;
    std::int64_t step;
  };
  Runs runs_of(const Step& access) const {
    const Affine& affine = access.affine;
    const std::int64_t height = rows(access.span);
    const std::int64_t width = columns(access.span);
    if (width == 1) return {1, height, affine.row_step};
    if (height == 1 || affine.row_step == width * affine.column_step) return {1, height * width, affine.column_step};
    return {height, width, affine.column_step};
  }

  static bool is_float_rows(const Step& access, const Runs& runs) {
    return access.storage->is_register && access.type == DType::F32 && runs.step == 1;
  }

  // Whether the tensor's own memory can serve as the register.
  bool is_in_place(const Step& access) const {
    const Runs runs = runs_of(access);
    return access.storage->is_register && runs.count == 1 && runs.step == 1 && runs.length % kVectorLanes == 0;
  }

  template <class T = void>
  T* define(const Step& step) {
    void* lanes = scratch_ + program_.offsets[step.result];
    if (step.feeds_store && is_in_place(store_)) lanes = element(store_, origin(store_.affine));
    values_[step.result] = lanes;
    return static_cast<T*>(lanes);
  }

  void fill(const Step& step) {
    if (lane_bytes(step.type) == 8) {
      std::fill_n(define<std::uint64_t>(step), lanes(step.span), step.bits);
    } else {
      const auto bits = static_cast<std::uint32_t>(step.bits);
      simd_.spread({.result = define(step), .args = {&bits}, .columns = lanes(step.span)});
    }
  }

  template <class Lane, class Function>
  void generate(const Step& step, Function function) {
    Lane* out = define<Lane>(step);
    const std::int64_t start = origin(step.affine);
    const Runs runs = runs_of(step);
    for (std::int64_t run = 0; run < runs.count; ++run) {
      const std::int64_t first = start + run * step.affine.row_step;
      for (std::int64_t i = 0; i < runs.length; ++i) *out++ = function(first + i * runs.step);
    }
  }

  void load(const Step& step) {
    const auto* offsets = arg<std::int64_t>(step, 0);
    const auto* guard = arg<Truth>(step, 1);
    if (guard != nullptr && std::find(guard, guard + rows_, 0) == guard + rows_) guard = nullptr;
    const std::int64_t start = origin(step.affine);
    const bool is_plain = offsets == nullptr && guard == nullptr;
    if (is_plain && is_in_place(step)) {
      values_[step.result] = element(step, start);
      return;
    }
    const Runs runs = is_plain ? runs_of(step) : Runs{rows_, columns_, step.affine.column_step};
    if (is_plain && is_float_rows(step, runs)) {
      simd_.copy_rows({define<float>(step), runs.length}, {floats(step, start), step.affine.row_step}, runs.count,
                      runs.length);
      return;
    }
    const std::int64_t run_bytes = runs.length * lane_bytes(step.type);
    auto* out = define<std::byte>(step);
    for (std::int64_t run = 0; run < runs.count; ++run, out += run_bytes) {
      if (guard != nullptr && guard[run] == 0) {
        std::memset(out, 0, static_cast<std::size_t>(run_bytes));
        continue;
      }
      const std::int64_t address = start + run * step.affine.row_step + (offsets == nullptr ? 0 : offsets[run]);
      step.storage->read(out, element(step, address), runs.step, runs.length);
    }
  }

  void sum_loads(const Step& step) {
    const Loop& loop = step.summed;
    auto* out = define<float>(step);
    for (std::int64_t row = 0; row < rows_; ++row) {
      const float* first = floats(step, origin(step.affine) + row * step.affine.row_step);
      simd_.sum_rows(out + row * columns_, {first, step.affine.step_along(loop.axis)},
                     std::min(loop.step, loop.extent - coords_[loop.axis]), columns_);
    }
  }

  void store(const Step& step) {
    const std::int64_t start = origin(step.affine);
    const auto* in = arg<std::byte>(step, 0);
    if (in == element(step, start) && is_in_place(step)) return;
    const Runs runs = runs_of(step);
    if (is_float_rows(step, runs)) {
      simd_.copy_rows({floats(step, start), step.affine.row_step}, {arg<float>(step, 0), runs.length}, runs.count,
                      runs.length);
      return;
    }
    for (std::int64_t run = 0; run < runs.count; ++run, in += runs.length * lane_bytes(step.type)) {
      step.storage->write(element(step, start + run * step.affine.row_step), runs.step, in, runs.length);
    }
  }

  void compute(const Step& step) {
    const std::array args{arg(step, 0), arg(step, 1), arg(step, 2)};
    step.operation({define(step), args, rows(step.span), columns(step.span), step.signature});
  }

  void spread(const Step& step) {
    const std::int64_t sources = lanes(step.source);
    step.operation({define(step), {arg(step, 0)}, sources, step.source == Span::One ? lanes(step.span) : columns_});
  }

  void check(const Step& step) {
    const auto* holds = arg<Truth>(step, 0);
    if (fault_ == kNoFault && std::count(holds, holds + lanes(step.span), 0) != 0) fault_ = step.operand;
  }

  void run_level(const std::vector<Step>& level) {
    for (const Step& step : level) {
      switch (step.kind) {
        case Kind::Fill: fill(step); break;
        case Kind::Index: generate<std::int64_t>(step, [](std::int64_t value) { return value; }); break;
        case Kind::NonNegative: generate<Truth>(step, [](std::int64_t value) { return value >= 0 ? -1 : 0; }); break;
        case Kind::Load: load(step); break;
        case Kind::Gather:
          step.storage->gather(define(step), element(step, 0), arg<std::int64_t>(step, 0), arg<Truth>(step, 1),
                               lanes(step.span));
          break;
        case Kind::SumLoads: sum_loads(step); break;
        case Kind::Compute: compute(step); break;
        case Kind::Spread: spread(step); break;
        case Kind::Check: check(step); break;
        case Kind::Reduce: reduce(program_.nests[step.operand]); break;
        case Kind::Store: store(step); break;
      }
    }
  }

  const TileProgram& program_;
  const Simd& simd_ = simd();
  std::span<std::byte* const> buffers_;
  std::byte* scratch_;
  const void** values_;  ///< By register: its place in the scratch memory, or in a tensor.
  const Step& store_;
  std::array<std::int64_t, 64> coords_{};
  std::int64_t rows_;
  std::int64_t columns_;
  int fault_ = kNoFault;
};

class MapKernel : public Kernel {
 public:
  MapKernel(const ir::Node& node, std::vector<std::string> messages, TileProgram program, int threads)
      : node_(node), messages_(std::move(messages)), program_(std::move(program)), threads_(threads) {
    for (const Loop& loop : program_.nests[0].loops) tile_count_ *= ceil_div(loop.extent, loop.step);
  }

  void run(const Memory& memory) const override {
    std::atomic<int> fault = kNoFault;
    parallel_ranges(threads_, tile_count_, [&](int thread, std::int64_t begin, std::int64_t end) {
      Interpreter interpreter(program_, memory, memory.scratch + thread * Interpreter::scratch_bytes(program_));
      if (const int message = interpreter.run_tiles(begin, end); message != kNoFault) fault = message;
    });
    if (fault != kNoFault) fail(ErrorKind::Input, "{}: {}", reference::describe(node_), messages_[fault]);
  }

  std::size_t scratch_bytes() const override { return threads_ * Interpreter::scratch_bytes(program_); }

  std::string tactic() const override {
    const std::int64_t columns = std::max(program_.nests.front().columns.count, program_.nests.back().columns.count);
    return fmt::format("{}x{} tiles", program_.rows.count, columns);
  }

 private:
  const ir::Node& node_;
  std::vector<std::string> messages_;
  TileProgram program_;
  int threads_;
  std::int64_t tile_count_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_map_kernel(const Site& site, const ir::Node& node, const ir::Map& map,
                                        std::span<const ir::ValueId> operands, const View& output) {
  std::vector<View> views;
  for (const ir::ValueId operand : operands) views.push_back(site.view(operand));
  LoopSpace space = make_loop_space(map.body, views, output, ir::evaluate(map.reduced, site.symbols), site.symbols);
  views.push_back(output);
  const Tiling tiling = choose_tiling(space, site.threads);
  return std::make_unique<MapKernel>(node, map.body.messages, lower_to_tiles(std::move(space), tiling, views, output),
                                     tiling.threads);
}

}  // namespace smelt::backends::cpu

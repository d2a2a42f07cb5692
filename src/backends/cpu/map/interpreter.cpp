#include "backends/cpu/map/interpreter.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cpu/simd/simd.hpp"

namespace smelt::backends::cpu {
namespace {

using Kind = Step::Kind;

class Interpreter {
 public:
  Interpreter(const TileProgram& program, const Memory& memory)
      : program_(program),
        buffers_(memory.buffers),
        scratch_(memory.scratch),
        values_(static_cast<const void**>(static_cast<void*>(scratch_ + program.register_bytes))),
        store_(program.nests[0].levels.back().back()),
        rows_(program.rows.count),
        columns_(program.nests[0].columns.count) {}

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

  static bool is_float(const Step& access) { return access.storage->is_register && access.type == DType::F32; }
  static bool is_transposed(const Step& access, const Runs& runs) {
    return runs.count > 1 && access.affine.row_step == 1;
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

  void index(const Step& step) {
    auto* out = define<std::int64_t>(step);
    const std::int64_t start = origin(step.affine);
    const Runs runs = runs_of(step);
    for (std::int64_t run = 0; run < runs.count; ++run) {
      for (std::int64_t i = 0; i < runs.length; ++i) *out++ = start + run * step.affine.row_step + i * runs.step;
    }
  }

  bool holds_throughout(const Step& step) const {
    return std::ranges::all_of(step.bounds, [&](const Affine& bound) {
      return origin(bound) + std::min<std::int64_t>(bound.row_step, 0) * (rows(step.span) - 1) +
                 std::min<std::int64_t>(bound.column_step, 0) * (columns(step.span) - 1) >=
             0;
    });
  }

  // The columns of one row at which the step's bounds hold.
  std::pair<std::int64_t, std::int64_t> interval(const Step& step, std::int64_t row) const {
    std::int64_t begin = 0;
    std::int64_t end = columns(step.span);
    for (const Affine& bound : step.bounds) {
      const std::int64_t first = origin(bound) + row * bound.row_step;
      const std::int64_t last = first + (end - 1) * bound.column_step;
      if (first < 0 && last < 0) return {};
      if (first < 0) begin = std::max(begin, ceil_div(-first, bound.column_step));
      if (last < 0) end = first / -bound.column_step + 1;
    }
    return {std::min(begin, end), end};
  }

  void in_bounds(const Step& step) {
    auto* out = define<Truth>(step);
    const std::int64_t width = columns(step.span);
    std::memset(out, -1, lanes(step.span) * sizeof(Truth));
    if (holds_throughout(step)) return;
    for (std::int64_t row = 0; row < rows(step.span); ++row, out += width) {
      const auto [begin, end] = interval(step, row);
      std::fill(out, out + begin, 0);
      std::fill(out + end, out + width, 0);
    }
  }

  void load_plain(const Step& step) {
    const std::int64_t start = origin(step.affine);
    if (is_in_place(step)) {
      values_[step.result] = element(step, start);
      return;
    }
    const Runs runs = runs_of(step);
    if (is_float(step) && (runs.step == 1 || is_transposed(step, runs))) {
      const Rows<float> lanes{define<float>(step), runs.length};
      if (runs.step == 1) {
        simd_.copy_rows(lanes, {floats(step, start), step.affine.row_step}, runs.count, runs.length);
      } else {
        simd_.transpose(lanes, {floats(step, start), runs.step}, runs.length, runs.count);
      }
      return;
    }
    auto* out = define<std::byte>(step);
    for (std::int64_t run = 0; run < runs.count; ++run, out += runs.length * lane_bytes(step.type)) {
      step.storage->read(out, element(step, start + run * step.affine.row_step), runs.step, runs.length);
    }
  }

  void load(const Step& step) {
    const auto* offsets = arg<std::int64_t>(step, 0);
    const auto* guard = arg<Truth>(step, 1);
    const bool is_inside = holds_throughout(step);
    if (offsets == nullptr && guard == nullptr && is_inside) return load_plain(step);
    const Affine& affine = step.affine;
    const std::int64_t size = lane_bytes(step.type);
    const std::int64_t start = origin(affine);
    auto* out = define<std::byte>(step);
    for (std::int64_t row = 0; row < rows_; ++row, out += columns_ * size) {
      auto [begin, end] = is_inside ? std::pair<std::int64_t, std::int64_t>(0, columns_) : interval(step, row);
      if (guard != nullptr && guard[row] == 0) end = begin;
      std::fill(out, out + begin * size, std::byte{});
      std::fill(out + end * size, out + columns_ * size, std::byte{});
      if (begin == end) continue;
      const std::int64_t first = start + row * affine.row_step + begin * affine.column_step;
      step.storage->read(out + begin * size, element(step, first + (offsets == nullptr ? 0 : offsets[row])),
                         affine.column_step, end - begin);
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
    if (is_float(step) && runs.step != 1 && is_transposed(step, runs)) {
      simd_.transpose({floats(step, start), runs.step}, {arg<float>(step, 0), runs.length}, runs.count, runs.length);
      return;
    }
    if (is_float(step) && runs.step == 1) {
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
        case Kind::Index: index(step); break;
        case Kind::InBounds: in_bounds(step); break;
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

}  // namespace

std::int64_t interpreter_bytes(const TileProgram& program) {
  return round_up(program.register_bytes + std::ssize(program.offsets) * std::int64_t{sizeof(void*)}, 64);
}

int run_tiles(const TileProgram& program, const Memory& memory, std::int64_t begin, std::int64_t end) {
  return Interpreter(program, memory).run_tiles(begin, end);
}

}  // namespace smelt::backends::cpu

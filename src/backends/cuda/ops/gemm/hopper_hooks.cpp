// How hopper_gemm.cuh reaches one anchor's tensors, and finishes its results.

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "backends/cuda/codegen/tensor_core_text.hpp"
#include "backends/cuda/codegen/tma.hpp"
#include "backends/cuda/ops/gemm/hopper_gemm.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

// A stack of matrices as the TMA's four axes, with the text of the two outer coordinates.
struct MatrixMap {
  std::string name;
  std::string outer_coords;
};

MatrixMap matrix_map(KernelWriter& writer, const Operand& tensor, const MatrixLayout& layout, ir::Shape batch_shape,
                     const Expr& rows, const Expr& columns, int box_rows, int box_columns) {
  ir::Shape batch_strides = layout.batch_strides;
  batch_shape.insert(batch_shape.begin(), 2 - batch_shape.size(), 1);
  batch_strides.insert(batch_strides.begin(), 2 - batch_strides.size(), 0);
  const std::string inner = writer.scalar(batch_shape[1]);
  const std::string name = writer.tensor_map({tensor.base,
                                              tensor.dtype,
                                              {columns, rows, batch_shape[1], batch_shape[0]},
                                              {layout.row_stride, batch_strides[1], batch_strides[0]},
                                              box_columns,
                                              box_rows});
  if (batch_shape[0] == 1) return {name, batch_shape[1] == 1 ? "0, 0" : "batch, 0"};
  return {name, fmt::format("u32(batch) % u32({0}), u32(batch) / u32({0})", inner)};
}

}  // namespace

std::string HopperGemm::left_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  std::string body;
  if (left_ && heads_) {
    const MatrixMap map =
        matrix_map(writer, writer.operand(lowering_.input(0)), heads_->by_sequence(*left_), {heads_->sequences()},
                   heads_->tokens(), depth_, tactic.rows(), static_cast<int>(step_elements()));
    body =
        fmt::format("tma_load(to, full, {}, step * {}, 0, row / {}, 0);\n", map.name, step_elements(), tactic.rows());
  } else if (left_) {
    const MatrixMap map = matrix_map(writer, writer.operand(lowering_.input(0)), *left_, view_.batch_shape(),
                                     view_.rows(), depth_, tactic.rows(), static_cast<int>(step_elements()));
    body = fmt::format("{}(to, full, {}, step * {}, row, {});\n", tma_load_for(lowering_, lowering_.input(0)), map.name,
                       step_elements(), map.outer_coords);
  } else if (halo_) {
    body = halo_->load_input(writer, lowering_.input(0), {filter_.pads[kDown], filter_.pads[kAcross]},
                             static_cast<int>(step_elements()));
  } else {
    body = window_hook(writer, tactic);
  }
  return member("void load_left(const Args& a, u32 to, u32 full, int batch, int row, int step)", body);
}

std::string HopperGemm::window_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  const Operand input = writer.operand(lowering_.input(0));
  const ir::Shape shape = in_three_dimensions(lowering_.graph().shape(lowering_.input(0)), 1);
  const ir::Shape strides = in_three_dimensions(input.strides, 0);
  const ir::Shape result = in_three_dimensions(lowering_.graph().shape(lowering_.result()), 1);
  Code code(writer);
  code.line("using I = int;");
  // With multicast, a block's last tile may lie past the end, where no window may start.
  if (tactic.multicast) code.line("row = min(row, rows(a) - 1);");
  const Window window = window_of(code.coordinate("row", view_.rows()));
  const Tap tap = tap_of(code.coordinate("step", steps()));

  TensorMapSpec spec{input.base,   dtype_, {shape[1] * filter_.merged_taps}, {}, static_cast<int>(step_elements()),
                     tactic.rows()};
  TensorMapSpec::Windows& windows = spec.windows.emplace();
  ir::Index coords{code.coordinate("batch", view_.batches()) * depth_ + tap.channel};
  ir::Index shifts;
  for (std::size_t axis = kAxes; axis-- > (input.strides.size() == 2 + kAxes ? kDeep : kDown);) {
    spec.sizes.push_back(shape[2 + axis] - (axis == kAcross ? filter_.merged_taps - 1 : 0));
    spec.strides.push_back(strides[2 + axis]);
    windows.first_corner.push_back(-filter_.pads[axis]);
    windows.counts.push_back(result[2 + axis]);
    windows.strides.push_back(filter_.strides[axis]);
    coords.push_back(window.corner[axis]);
    shifts.push_back(tap.shift[axis]);
  }
  spec.sizes.push_back(shape[0]);
  spec.strides.push_back(strides[0]);
  coords.push_back(window.image);
  coords.insert(coords.end(), shifts.begin(), shifts.end());
  std::string arguments = writer.tensor_map(std::move(spec));
  for (const Expr& coord : coords) arguments += ", " + code.index(coord);
  return code.text() + fmt::format("tma_load_im2col(to, full, {});\n", arguments);
}

std::string HopperGemm::right_hooks(KernelWriter& writer, const GemmTactic& tactic) const {
  if (packed_) return fmt::format("using Element = {};\n", element_name(dtype_)) + packed_->hooks(writer);
  const auto [right, layout, columns, depth] = right_factor(writer, staged_bytes() == 1);
  // A head's three parts lie apart.
  const int boxes = heads_ ? 3 : 1;
  const int box_rows = tactic.columns / (tactic.multicast ? 2 : 1) / boxes;
  const MatrixMap map = matrix_map(writer, right, layout, view_.batch_shape(), columns, depth, box_rows,
                                   static_cast<int>(step_elements()));
  std::string loads;
  std::string prefetches;
  for (int first = 0; first < boxes * box_rows; first += box_rows) {
    const std::string column = heads_ ? fmt::format("source_column(column, column % kColumns + {})", first) : "column";
    const std::string box = fmt::format("{}, step * {}, {}, {}", map.name, step_elements(), column, map.outer_coords);
    loads +=
        fmt::format("tma_load{}(to + {}, full, {});", tactic.multicast ? "_multicast" : "", first * row_bytes_, box);
    prefetches += "tma_prefetch(" + box + ");";
  }
  return flags({{"kIsPacked", false}}) +
         member("void load_right(const Args& a, u32 to, u32 full, int batch, int column, int step)", loads) +
         member("void prefetch_right(const Args& a, int batch, int column, int step)", prefetches);
}

std::string HopperGemm::column_hooks(KernelWriter& writer) const {
  std::string hooks = flags({{"kHasGains", gains_ >= 0}});
  if (gains_ >= 0) {
    const ir::ValueId vector = lowering_.input((*lowering_.node.body())[gains_].operand);
    hooks += getter("const float*", "gains", writer.pointer(padded_vectors(writer, vector, false)));
  }
  return hooks + (heads_ ? heads_->source_column_hook()
                         : member("int source_column(int first, int offset)", "return first + offset;"));
}

std::string HopperGemm::staging_hooks(KernelWriter& writer, int chunk_columns) const {
  const ir::Type& type = lowering_.graph().type(lowering_.result());
  const auto call = [&](const char* function, const schedule::Layout& layout) {
    Operand tensor = writer.operand(layout);
    if (tensor.dtype == DType::F32) tensor.dtype = DType::U32;  // Only factors are to be rounded.
    if (halo_) return halo_->move_chunk(writer, function, tensor, chunk_columns);
    const auto matrices = view_.as_matrices(layout, view_.columns(), type.dtype);
    ensure(matrices.has_value(), "a staged tensor is a stack of matrices");
    const MatrixMap map = matrix_map(writer, tensor, matrices.value(), view_.batch_shape(), view_.rows(),
                                     view_.columns(), 16, chunk_columns / view_.sums_of_result());
    return fmt::format("{}, {}, column / {}, row, {});", function, map.name, view_.sums_of_result(), map.outer_coords);
  };
  const bool stores = staged_ && stores_result_;
  if (stores) note_tma_store(writer, column_axis(), view_.columns());
  const std::string store = stores ? call("tma_store(from", lowering_.schedule.layout(lowering_.result())) : "";
  const std::string load =
      residual_ ? call((tma_load_for(lowering_, residual_->source) + "(to, ready").c_str(), residual_->layout) : "";
  return member("void store_chunk(const Args& a, u32 from, int batch, int row, int column)", store) +
         member("void load_residual(const Args& a, u32 to, u32 ready, int batch, int row, int column)", load);
}

// What lanes past the edge make of their zeros is dropped, and must not count as an overflow.
std::string HopperGemm::show_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  Code code(writer);
  const std::string end = code.writer().scalar(columns());
  std::string inside = ir::is_multiple(weight_columns(), tactic.columns) ? "true" : "2 * run < " + end;
  if (!ir::is_multiple(rows(), tactic.rows() * (tactic.multicast ? 2 : 1))) inside += " && row < rows(a)";
  if (heads_) inside += fmt::format(" && row % {} < {}", tactic.rows(), code.writer().scalar(heads_->tokens()));
  if (halo_) {
    code.line("const int own_row = min(row, rows(a) - 1);");
    for (const Expr& margin : halo_->margins(code.coordinate("own_row", rows())))
      inside += " && " + code.non_negative(margin);
  }
  code.line(fmt::format("if ({0}) watch.see(x.at[0]);\nif ({0} && {1}) watch.see(x.at[1]);", inside,
                        ir::is_multiple(columns(), 2) ? "true" : "2 * run + 1 < " + end));
  return "template <class Watch, class Run>\n" +
         code.function("void show(const Args& a, Watch& watch, int row, int run, const Run& x)");
}

std::string HopperGemm::finish_hook(KernelWriter& writer, const GemmTactic& tactic) const {
  Code code(writer);
  const ir::Index batch = ir::unflatten(code.coordinate("batch", view_.batches()), view_.batch_shape());
  if (gives_moments())
    code.line(fmt::format("const bool is_inside = {} || 2 * run < columns(a);",
                          ir::is_multiple(view_.columns(), tactic.columns)));
  if (staged_) code.line("row = min(row, rows(a) - 1);");
  const Expr row = code.coordinate("row", rows());
  const std::vector<Expr> run =
      run_columns(code, columns(), run_width() / view_.sums_of_result(), tactic.columns / view_.sums_of_result());
  std::vector<Point> points;
  for (const Expr& column : run) {
    points.push_back({output(batch, row, column)});
    if (gains_ >= 0) points.back().values[gains_] = fmt::format("gains.at[{}]", points.size() - 1);
  }
  const std::vector<std::string> values = finish_run(code, points, residual_.has_value());
  if (staged_) {
    code.line(fmt::format("return array_of({});", fmt::join(values, ", ")));
  } else {
    std::vector<ir::Index> indices;
    std::ranges::transform(points, std::back_inserter(indices), &Point::coords);
    store_run(code, view_.columns(), run[0], indices, values);
  }
  const std::string show = show_hook(writer, tactic);
  return fmt::format("using Result = {};\n", element_name(lowering_.result_dtype())) + writer.watch_hook() + show +
         "template <class Watch>\n" +
         member(
             "auto finish(const Args& a, Watch& watch, int batch, int row, int run, const Array<Sum, kRun>& x, "
             "Word<kRun * kResultBytes> residual, const Array<float, 2>& gains, RowMoments& moments)",
             code.text());
}

}  // namespace smelt::backends::cuda

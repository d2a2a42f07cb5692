#include "backends/cpu/irregular/scan.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <type_traits>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {
namespace {

// The totals of so many neighbouring lines stay in the first-level cache.
constexpr std::int64_t kMostLines = 1024;
constexpr double kCostOfTerm = 10;

/// Running sums. Lines that lie side by side in memory are summed together.
template <class Element, class Total>
class ScanKernel : public Kernel {
 public:
  ScanKernel(const Site& site, const ir::Node& node)
      : input_(site.view(node.inputs[0])),
        output_(site.view(node.outputs[0])),
        length_(input_.dims.back()),
        threads_(threads_for(site.threads, kCostOfTerm * static_cast<double>(element_count(input_.dims)))) {
    if (input_.dims.size() < 2) return;
    const auto distance = [&](std::size_t axis) { return input_.dims[axis] > 1 ? input_.strides[axis] : INT64_MAX; };
    const std::size_t nearest =
        std::ranges::min(std::views::iota(std::size_t{0}, input_.dims.size() - 1), {}, distance);
    width_ = input_.dims[nearest];
    input_step_ = input_.strides[nearest];
    output_step_ = output_.strides[nearest];
    input_.dims[nearest] = output_.dims[nearest] = 1;
  }

  void run(const Memory& memory) const override {
    const std::int64_t strips = ceil_div(width_, kMostLines);
    const std::size_t outer = input_.dims.size() - 1;
    parallel_ranges(
        threads_, element_count(input_.dims) / length_ * strips, [&](int, std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t first = i % strips * kMostLines;
            add_up({output_.data<Element>(memory) + offset_of(output_, outer, i / strips) + first * output_step_,
                    output_.strides.back()},
                   {input_.data<Element>(memory) + offset_of(input_, outer, i / strips) + first * input_step_,
                    input_.strides.back()},
                   std::min(kMostLines, width_ - first));
          }
        });
  }

  std::string tactic() const override { return lie_side_by_side() ? "lines side by side" : "line by line"; }

 private:
  bool lie_side_by_side() const { return width_ > 1 && input_step_ == 1 && output_step_ == 1; }

  void add_up(Rows<Element> sums, Rows<const Element> terms, std::int64_t lines) const {
    if (!lie_side_by_side()) {
      for (std::int64_t line = 0; line < lines; ++line) {
        Total total = 0;
        for (std::int64_t i = 0; i < length_; ++i)
          *sums.at(i, line * output_step_) = static_cast<Element>(total += *terms.at(i, line * input_step_));
      }
      return;
    }
    alignas(64) std::array<Element, 2 * kMostLines> totals;  // NOLINT(*-member-init): written before it is read
    const std::int64_t pitch = round_up(lines, kVectorLanes);
    std::fill_n(totals.begin(), 2 * pitch, 0);
    for (std::int64_t i = 0; i < length_; ++i) {
      if constexpr (std::is_same_v<Element, float>) {
        simd_.add_to_totals(sums.at(i, 0), {totals.data(), pitch}, terms.at(i, 0), lines);
      } else {
        for (std::int64_t j = 0; j < lines; ++j) *sums.at(i, j) = totals[j] += *terms.at(i, j);
      }
    }
  }

  const Simd& simd_ = simd();
  View input_;  ///< Without the axis along which the lines lie nearest, as is the output.
  View output_;
  std::int64_t length_;
  std::int64_t width_ = 1;  ///< That axis's extent, and then its steps.
  std::int64_t input_step_ = 0;
  std::int64_t output_step_ = 0;
  int threads_;
};

}  // namespace

bool has_scan_kernel(const ir::Graph& graph, const ir::Node& node) {
  const auto* scan = node.as<ir::PrefixScan>();
  const ir::Type& type = graph.type(node.outputs[0]);
  return scan != nullptr && scan->combiner == ir::Op::Add && type.rank() > 0 && bits_of(type.dtype) >= 32 &&
         graph.dtype(node.inputs[0]) == type.dtype;
}

std::unique_ptr<Kernel> make_scan_kernel(const Site& site, const ir::Node& node) {
  const DType dtype = site.schedule.graph.dtype(node.outputs[0]);
  if (dtype == DType::F32) return std::make_unique<ScanKernel<float, double>>(site, node);
  if (dtype == DType::F64) return std::make_unique<ScanKernel<double, double>>(site, node);
  if (bits_of(dtype) == 32) return std::make_unique<ScanKernel<std::uint32_t, std::uint32_t>>(site, node);
  return std::make_unique<ScanKernel<std::uint64_t, std::uint64_t>>(site, node);
}

}  // namespace smelt::backends::cpu

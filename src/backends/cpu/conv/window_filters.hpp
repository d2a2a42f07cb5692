#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/packed_weights.hpp"
#include "backends/cpu/threads.hpp"

namespace smelt::backends::cpu {

/// The weights as [taps, a group's inputs, lanes], where each vector of lanes holds whole groups.
class WindowFilters {
 public:
  explicit WindowFilters(const AnchorProblem& problem)
      : view_(problem.weights),
        is_transposed_(problem.conv->transposed),
        groups(problem.conv->groups),
        inputs(problem.input.dims[1] / groups),
        outputs(problem.output.dims[1] / groups),
        taps(element_count({view_.dims.begin() + 2, view_.dims.end()})),
        groups_in_vector(lanes / std::max(inputs, outputs)),
        width(ceil_div(groups, groups_in_vector) * lanes) {}

  std::int64_t floats() const { return taps * inputs * width; }

  int threads(const Site& site, const View& output) const {
    return threads_for(site.threads, static_cast<double>(element_count(output.dims)) *
                                         static_cast<double>(taps * inputs + 2) * kMultiplicationCost);
  }

  void pack(const Memory& memory, float* to) const {
    std::fill_n(to, floats(), 0.F);
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const float* from = view_.data<float>(memory) + offset_of(view_, view_.dims.size(), tap);
      for (std::int64_t k = 0; k < inputs; ++k, to += width) {
        for (std::int64_t group = 0; group < groups; ++group) {
          float* place = to + group / groups_in_vector * lanes + group % groups_in_vector * outputs;
          for (std::int64_t i = 0; i < outputs; ++i) {
            place[i] = is_transposed_ ? from[(group * inputs + k) * view_.strides[0] + i * view_.strides[1]]
                                      : from[(group * outputs + i) * view_.strides[0] + k * view_.strides[1]];
          }
        }
      }
    }
  }

  /// One copy of constant weights serves all shapes.
  Tensor packed(const Site& site) const {
    return site.packed_weights.get(view_, fmt::format("windows {} {}", groups, is_transposed_), [&] {
      const Tensor all(DType::F32, {floats()});
      pack({site.constants}, all.elements<float>().data());
      return all;
    });
  }

  bool are_finite(const float* packed) const {
    return std::all_of(packed, packed + floats(), [](float weight) { return std::isfinite(weight); });
  }

 private:
  // Each of its factors is loaded, so a multiplication here takes as long as several in a matrix product.
  static constexpr double kMultiplicationCost = 4;

  View view_;
  bool is_transposed_;

 public:
  const std::int64_t lanes = matrix_kernels().lanes;
  const std::int64_t groups;
  const std::int64_t inputs;  ///< Of a group, as are the outputs.
  const std::int64_t outputs;
  const std::int64_t taps;
  const std::int64_t groups_in_vector;
  const std::int64_t width;
};

}  // namespace smelt::backends::cpu

#include "backends/cpu/dense_rows.hpp"

#include <numeric>
#include <utility>

namespace smelt::backends::cpu {

std::optional<DenseRows> DenseRows::of(const std::vector<View>& tensors) {
  constexpr std::int64_t kShortestRow = 8;
  const View& first = tensors[0];
  std::vector<std::size_t> axes(first.dims.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](std::size_t axis) { return first.dims[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater(), [&](std::size_t axis) { return first.strides[axis]; });
  if (axes.empty() || element_count(first.dims) == 0) return std::nullopt;
  DenseRows rows;
  for (const View& tensor : tensors) rows.views_.push_back({tensor.buffer, tensor.dtype, tensor.offset, {1}, {0}});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t extent = first.dims[axes[i]];
    const bool follows_on = i > 0 && std::ranges::all_of(tensors, [&](const View& tensor) {
                              return tensor.strides[axes[i - 1]] == tensor.strides[axes[i]] * extent;
                            });
    for (std::size_t t = 0; t < tensors.size(); ++t) {
      View& view = rows.views_[t];
      if (!follows_on) {
        view.dims.push_back(1);
        view.strides.push_back(0);
      }
      view.dims.back() *= extent;
      view.strides.back() = tensors[t].strides[axes[i]];
    }
  }
  const auto is_fit = [](const View& view) { return view.strides.back() == 1 && view.dims.back() >= kShortestRow; };
  return std::ranges::all_of(rows.views_, is_fit) ? std::optional(std::move(rows)) : std::nullopt;
}

}  // namespace smelt::backends::cpu

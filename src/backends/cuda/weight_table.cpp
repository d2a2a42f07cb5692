#include "backends/cuda/weight_table.hpp"

#include "base/fail.hpp"

namespace smelt::backends::cuda {

bool is_factor_type(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16 || dtype == DType::F8E4M3FN ||
         dtype == DType::I8 || dtype == DType::U8;
}

bool Weight::is_verbatim() const {
  if (interleaved_axis || blend) return false;
  std::int64_t dense = 1;
  for (std::size_t axis = strides.size(); axis-- > 0; dense *= source.shape()[axis]) {
    if (source.shape()[axis] > 1 && strides[axis] != dense) return source.element_count() == 0;
  }
  return dtype == source.dtype();
}

bool WeightTable::can_repack(const Tensor& source) {
  return is_factor_type(source.dtype()) && std::ssize(source.shape()) <= kMostAxes;
}

const Weight* WeightTable::with_contiguous_depth(const Tensor& matrix, const ir::Blend* blend, DType dtype) const {
  for (auto [it, end] = by_source_.equal_range(matrix.data()); it != end; ++it) {
    const Weight& form = entries_[static_cast<std::size_t>(it->second)];
    if (form.blend.get() == blend && form.source.shape() == matrix.shape() && form.source.dtype() == matrix.dtype() &&
        form.dtype == dtype && form.strides[0] == 1 && form.strides[1] >= matrix.shape()[0] &&
        form.strides[1] * size_of(dtype) % 16 == 0) {
      return &form;
    }
  }
  return nullptr;
}

int WeightTable::add(Weight weight) {
  ensure(weight.is_verbatim() || can_repack(weight.source), "a weight that changes its form can be a factor");
  for (auto [it, end] = by_source_.equal_range(weight.source.data()); it != end; ++it) {
    const Weight& other = entries_[static_cast<std::size_t>(it->second)];
    if (other.source.shape() == weight.source.shape() && other.source.dtype() == weight.source.dtype() &&
        other.dtype == weight.dtype && other.strides == weight.strides && other.element_count == weight.element_count &&
        other.interleaved_axis == weight.interleaved_axis && other.blend == weight.blend) {
      return it->second;
    }
  }
  const int id = static_cast<int>(entries_.size());
  by_source_.emplace(weight.source.data(), id);
  entries_.push_back(std::move(weight));
  return id;
}

}  // namespace smelt::backends::cuda

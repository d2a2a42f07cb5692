#include "backends/cuda/weight_table.hpp"

#include "base/fail.hpp"

namespace smelt::backends::cuda {

bool Weight::is_verbatim() const {
  std::int64_t dense = 1;
  for (std::size_t axis = strides.size(); axis-- > 0; dense *= source.shape()[axis]) {
    if (source.shape()[axis] > 1 && strides[axis] != dense) return source.element_count() == 0;
  }
  return dtype == source.dtype();
}

bool WeightTable::can_repack(const Tensor& source) {
  const DType dtype = source.dtype();
  return (dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16) &&
         std::ssize(source.shape()) <= kMostAxes;
}

int WeightTable::add(Weight weight) {
  ensure(weight.is_verbatim() || can_repack(weight.source), "a weight that changes its form is a float tensor");
  for (auto [it, end] = by_source_.equal_range(weight.source.data()); it != end; ++it) {
    const Weight& other = entries_[static_cast<std::size_t>(it->second)];
    if (other.source.shape() == weight.source.shape() && other.source.dtype() == weight.source.dtype() &&
        other.dtype == weight.dtype && other.strides == weight.strides && other.element_count == weight.element_count) {
      return it->second;
    }
  }
  const int id = static_cast<int>(entries_.size());
  by_source_.emplace(weight.source.data(), id);
  entries_.push_back(std::move(weight));
  return id;
}

}  // namespace smelt::backends::cuda

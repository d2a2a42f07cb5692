#include <cmath>
#include <numeric>

#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/map/storage.hpp"
#include "ir/weight_kinds.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cpu {
namespace {

std::int64_t address(const View& view, const Dims& index) {
  return std::inner_product(index.begin(), index.end(), view.strides.begin(), std::int64_t{0});
}

float& element(const View& view, const Memory& memory, const Dims& index) {
  return view.data<float>(memory)[address(view, index)];
}

class MendingKernel : public Kernel {
 public:
  MendingKernel(AnchorProblem problem, std::unique_ptr<Kernel> product)
      : problem_(std::move(problem)), product_(std::move(product)) {}

  void run(const Memory& memory) const override {
    product_->run(memory);
    const Dims& shape = problem_.output.dims;
    Dims at(shape.size());
    for (std::int64_t left = element_count(shape); left > 0; --left, reference::next_index(at, shape)) {
      float& sum = element(problem_.output, memory, at);
      if (!std::isfinite(sum)) sum = exact_sum(memory, at);
    }
  }
  std::size_t scratch_bytes() const override { return product_->scratch_bytes(); }
  std::string tactic() const override { return product_->tactic(); }

 private:
  float weight(const Memory& memory, const Dims& tap) const {
    const std::int64_t at = address(problem_.weights, tap);
    float value = 0;
    weight_storage_.gather(&value, problem_.weights.data<std::byte>(memory), &at, nullptr, 1);
    return value;
  }

  float exact_sum(const Memory& memory, const Dims& at) const {
    const ir::Conv& conv = *problem_.conv;
    const Dims& filter = problem_.weights.dims;
    const std::int64_t depth = element_count(filter) / filter[0];
    float sum = problem_.bias ? element(*problem_.bias, memory, {at[1]}) : 0;
    Dims tap(filter.size());
    Dims from = at;
    tap[0] = at[1];
    for (std::int64_t k = 0; k < depth && !std::isnan(sum); ++k, reference::next_index(tap, filter)) {
      from[1] = at[1] / (filter[0] / conv.groups) * filter[1] + tap[1];
      bool is_inside = true;
      for (std::size_t axis = 2; axis < at.size(); ++axis) {
        from[axis] = at[axis] * conv.strides[axis - 2] + tap[axis] * conv.dilations[axis - 2] - problem_.pads[axis - 2];
        is_inside &= from[axis] >= 0 && from[axis] < problem_.input.dims[axis];
      }
      sum += ir::term_of(is_inside ? element(problem_.input, memory, from) : 0, weight(memory, tap),
                         ir::weight_kind(conv, at[1] * depth + k));
    }
    return sum;
  }

  AnchorProblem problem_;
  const Storage& weight_storage_ = storage_of(problem_.weights.dtype, DType::F32);
  std::unique_ptr<Kernel> product_;
};

}  // namespace

std::unique_ptr<Kernel> with_mended_sums(const AnchorProblem& problem, std::unique_ptr<Kernel> product) {
  return std::make_unique<MendingKernel>(problem, std::move(product));
}

}  // namespace smelt::backends::cpu

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "ir/blend.hpp"
#include "smelt/tensor.hpp"

namespace smelt::backends::cuda {

/// Whether the tensor cores multiply this type. The packer and the tuner know the same ones.
bool is_factor_type(DType dtype);
inline bool is_half_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// A constant as a kernel wants to find it. What `strides` leave out of `element_count` is zero.
struct Weight {
  Tensor source;
  DType dtype = DType::F32;
  Dims strides;
  std::int64_t element_count = 0;
  /// Along it, each run of 16 is stored so that a thread of a tensor core gets four neighbouring columns: place
  /// 4 q + 2 g + e goes to 8 g + 2 q + e.
  std::optional<int> interleaved_axis{};
  std::shared_ptr<const ir::Blend> blend{};  ///< If set, it stands for `source`.

  std::size_t byte_count() const { return static_cast<std::size_t>(element_count) * size_of(dtype); }
  /// Whether the source's bytes will do as they are.
  bool is_verbatim() const;
};

/// The weights of all of an engine's kernels, each form of each once.
class WeightTable {
 public:
  /// Only tensors of a factor's type and of up to this rank can change their layout or type.
  static constexpr int kMostAxes = 8;
  static bool can_repack(const Tensor& source);

  int add(Weight weight);
  /// A form of this matrix, in `dtype`, in which each column's elements lie together. Null if it has none yet.
  const Weight* with_contiguous_depth(const Tensor& matrix, const ir::Blend* blend, DType dtype) const;
  const std::vector<Weight>& entries() const { return entries_; }

 private:
  std::vector<Weight> entries_;
  std::multimap<const void*, int> by_source_;
};

}  // namespace smelt::backends::cuda

#pragma once

#include <string>

#include "ir/graph.hpp"

namespace smelt::runtime {

/// How a value stands for an ONNX tensor: as it is, in a narrower float, or quantised.
class StoredForm {
 public:
  explicit StoredForm(const ir::ValueInfo& value);

  /// The ONNX tensor's; empty if that is unknown.
  const std::string& name() const { return name_; }
  /// The same tensor, unless it is quantised.
  Tensor decode(const Tensor& stored) const;
  /// Rounds to the stored type, and saturates.
  Tensor encode(const Tensor& real) const;

 private:
  struct Scale {
    double step = 1;
    double zero = 0;
  };

  template <class Visit>
  void for_each_scale(const Dims& shape, Visit visit) const;

  DType dtype_;
  std::shared_ptr<const ir::Quantization> quantized_;
  std::string name_;
};

}  // namespace smelt::runtime

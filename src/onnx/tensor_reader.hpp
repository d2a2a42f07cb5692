#pragma once

#include <memory>
#include <set>
#include <string>
#include <utility>

#include "onnx/external_data.hpp"
#include "onnx/wire.hpp"
#include "smelt/tensor.hpp"

namespace smelt::onnx {

/// Decodes tensors, without a copy where their bytes are aligned and kept alive.
class TensorReader {
 public:
  using Named = std::pair<std::string, Tensor>;

  /// `owner` keeps the model's bytes alive. If it is null, every tensor is a copy.
  TensorReader(std::shared_ptr<void> owner, ExternalData external)
      : owner_(std::move(owner)), external_(std::move(external)) {}
  /// Only notes the locations of external data, and gives empty tensors.
  explicit TensorReader(std::set<std::string>& locations)
      : external_(std::filesystem::path()), locations_(&locations) {}

  Named read(wire::Message fields);
  /// A SparseTensorProto, made dense.
  Named read_sparse(wire::Message fields);

 private:
  std::shared_ptr<void> owner_;
  ExternalData external_;
  std::set<std::string>* locations_ = nullptr;
};

}  // namespace smelt::onnx

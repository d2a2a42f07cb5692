#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/engine.hpp"

namespace smelt::runtime {

/// Such as "'x', 'mask'".
std::string list_names(const std::vector<Port>& ports);

/// Such as "[batch, 3, ?, ?]".
std::string describe_shape(const std::vector<PortDim>& shape);

/// Throws an error that lists the inputs if none has this name.
const Port& input_named(const std::vector<Port>& inputs, std::string_view name);

/// Throws unless the input's declared shape allows `shape`.
void check_shape(const Port& port, const Dims& shape);

/// Throws unless `tensor` has the port's type and lies on the host or on `device`. `role` is "input" or "output".
void check_type_and_place(std::string_view role, const Port& port, const Tensor& tensor, Device device);

/// The model's inputs, as a caller must supply them.
class Signature {
 public:
  explicit Signature(const ir::Model& model);

  /// The position of an input. Throws an error that lists the inputs.
  std::size_t position_of(const std::string& name) const;

  /// Binds the symbols that `shapes` decide, and throws unless the model allows those shapes. Null entries are skipped.
  void bind_shapes(std::span<const Dims* const> shapes, ir::Bindings& symbols) const;
  /// Checks `feeds`, binds their sizes, and appends them to `values` in the model's order, defaults included.
  void bind_feeds(const Feeds& feeds, Device device, std::vector<Value>& values, ir::Bindings& symbols) const;

 private:
  void check_declared_shape(std::size_t position, const Dims& shape) const;
  [[noreturn]] void fail_on_size(std::span<const Dims* const> shapes, std::size_t position, std::size_t axis) const;

  const ir::Shape* shape_of(std::size_t position) const;

  const ir::Model* model_;
  std::vector<std::optional<Value>> defaults_;
};

}  // namespace smelt::runtime

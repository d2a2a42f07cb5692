#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "smelt/dtype.hpp"

namespace smelt {

/// One dimension as the model declares it.
struct PortDim {
  std::int64_t size = -1;  ///< -1 if it is free.
  std::string name;        ///< The name of a free dimension, if it has one.
};

/// An input or output of a model.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<PortDim>> shape;  ///< Unset if even the rank is unknown.
  bool is_sequence = false;
  bool is_optional = false;
  bool has_default = false;  ///< An initializer stands in when the input is not fed.
  /// For an input that indexes a table, such as token ids: the table's length.
  std::optional<std::int64_t> index_limit;
};

struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::int64_t model_version = 0;
  std::map<std::string, std::int64_t> opsets;
  std::map<std::string, std::string> properties;
};

/// One unit of work in an engine.
struct KernelInfo {
  std::string name;                ///< Such as "conv" or "map".
  std::string place;               ///< "cuda", "cpu" or "host".
  std::string detail;              ///< Shapes and tactic; for host work, why it is there.
  std::vector<std::string> nodes;  ///< The ONNX nodes that it covers.
  std::string precision{};         ///< Of a product's factors, else of the result: "fp32", "tf32", "int8" and so on.
};

struct KernelTime {
  KernelInfo kernel;
  double milliseconds = 0;
};

/// A GPU that an engine holds kernels for.
struct StoredTarget {
  std::string name;           ///< Such as "sm_87".
  std::string oldest_driver;  ///< The CUDA version that a driver must support to load them, such as "12.0".
};

struct Description {
  std::string target;  ///< Such as "sm_90" or "x86-64".
  std::string family;  ///< The family of kernels, such as "hopper" or "plain".
  std::size_t weight_bytes = 0;
  std::size_t arena_bytes = 0;       ///< Activation memory at the tuned shapes.
  std::size_t kernels_compiled = 0;  ///< GPU kernels that the build or load had to compile.
  std::vector<KernelInfo> kernels;
  std::size_t live_bytes = 0;       ///< The most bytes of tensors that are alive at once: the floor for `arena_bytes`.
  std::size_t workspace_bytes = 0;  ///< The most of those that are kernels' scratch space.
  bool from_cache = false;          ///< Whether the engine came from the engine cache.
  std::vector<std::string> notes;   ///< What the build decided about precision, a line each.
  std::vector<StoredTarget> stored_targets;
};

/// One line of `smelt doctor`.
struct Finding {
  std::string subject;
  bool usable = false;
  std::string detail;  ///< What was found, or why it cannot be used and what to do.
};

}  // namespace smelt

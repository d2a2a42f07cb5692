#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

// The parts of ONNX's messages that inference needs.
namespace smelt::onnx {

struct GraphProto;

/// Keyed by domain. The default domain is "".
using Opsets = std::map<std::string, std::int64_t>;

struct AttributeProto {
  std::string name;
  std::string reference;  ///< Inside a function: the attribute of the call that stands in for this one.
  // A single number or string is a list of one.
  Dims ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
  std::optional<Tensor> tensor;
  std::shared_ptr<const GraphProto> graph;
  std::optional<Port> type;
};

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name leaves an optional one out.
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  Port port;
  bool has_type = false;
  std::string unsupported_type;  ///< Such as "a map", if `port` cannot describe it.
};

struct GraphProto {
  std::string name;
  std::vector<NodeProto> nodes;
  std::vector<std::pair<std::string, Tensor>> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

struct FunctionProto {
  std::string name;
  std::string domain;
  std::string overload;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  Metadata metadata;
};

}  // namespace smelt::onnx

#include "onnxruntime/model_writer.hpp"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "base/fail.hpp"

// The field numbers are those of onnx.proto.
namespace smelt::provider {
namespace {

using Writer = protozero::pbf_writer;

constexpr std::int64_t kIrVersion = 10;
// protozero keeps lengths in 32 bits. This leaves room for the graph around the weights.
constexpr std::size_t kMostWeightBytes = (std::size_t{1} << 32U) - (std::size_t{1} << 28U);

template <class T>
T value_of(Ort::ConstOpAttr attribute) {
  T value{};
  check(attribute.GetValue(value));
  return value;
}

template <class T>
std::vector<T> values_of(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  check(attribute.GetValueArray(values));
  return values;
}

void write_tensor_type(Writer type, Ort::ConstTensorTypeAndShapeInfo info) {
  type.add_int32(1, info.GetElementType());
  if (!Ort::GetApi().TensorTypeAndShape_HasShape(info)) return;
  const std::vector<std::int64_t> sizes = info.GetShape();
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  // An empty message means a scalar or a free size, and a nested writer would drop it.
  std::string shape;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    std::string dim;
    if (sizes[axis] >= 0) {
      Writer(dim).add_int64(1, sizes[axis]);
    } else if (axis < names.size() && names[axis] != nullptr) {
      Writer(dim).add_string(2, names[axis]);
    }
    Writer(shape).add_message(1, dim);
  }
  type.add_message(2, shape);
}

void write_type(Writer type, Ort::ConstTypeInfo info) {
  switch (info.GetONNXType()) {
    case ONNX_TYPE_TENSOR: write_tensor_type({type, 1}, info.GetTensorTypeAndShapeInfo()); break;
    case ONNX_TYPE_SEQUENCE: {
      Writer sequence(type, 4);
      write_type({sequence, 1}, info.GetSequenceTypeInfo().GetSequenceElementType().GetConst());
      break;
    }
    case ONNX_TYPE_OPTIONAL: {
      Writer optional(type, 9);
      write_type({optional, 1}, info.GetOptionalTypeInfo().GetOptionalElementType().GetConst());
      break;
    }
    default: break;
  }
}

void write_value_info(Writer info, Ort::ConstValueInfo value) {
  info.add_string(1, value.GetName());
  const OrtTypeInfo* type = nullptr;
  if (Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &type)).IsOK() && type != nullptr) {
    write_type({info, 2}, Ort::ConstTypeInfo(type));
  }
}

class GraphWriter {
 public:
  void write(Writer graph, const Part& part) {
    graph.add_string(2, "part");
    for (const Ort::ConstNode& node : part.nodes) write_node({graph, 1}, node);
    for (const Ort::ConstValueInfo& constant : part.constants) {
      Ort::ConstValue value{nullptr};
      check(constant.GetInitializer(value));
      write_tensor({graph, 5}, constant.GetName(), value);
    }
    for (const Ort::ConstValueInfo& input : part.inputs) write_value_info({graph, 11}, input);
    for (const Ort::ConstValueInfo& output : part.outputs) write_value_info({graph, 12}, output);
  }

 private:
  void write_tensor(Writer tensor, const std::string& name, Ort::ConstValue value) {
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    for (const std::int64_t size : info.GetShape()) tensor.add_int64(1, size);
    tensor.add_int32(2, info.GetElementType());
    tensor.add_string(8, name);
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
      for (std::size_t i = 0; i < info.GetElementCount(); ++i) tensor.add_string(6, value.GetStringTensorElement(i));
      return;
    }
    const std::size_t bytes = value.GetTensorSizeInBytes();
    weight_bytes_ += bytes;
    if (weight_bytes_ > kMostWeightBytes) {
      fail(ErrorKind::Unsupported, "the weights pass 3.75 GiB: run 'smelt build' and give the option 'engine'");
    }
    tensor.add_bytes(9, bytes > 0 ? static_cast<const char*>(value.GetTensorRawData()) : "", bytes);
  }

  void write_attribute(Writer out, const std::string& name, Ort::ConstOpAttr attribute) {
    out.add_string(1, name);
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_FLOAT: out.add_float(2, value_of<float>(attribute)); break;
      case ORT_OP_ATTR_INT: out.add_int64(3, value_of<std::int64_t>(attribute)); break;
      case ORT_OP_ATTR_STRING: out.add_string(4, value_of<std::string>(attribute)); break;
      case ORT_OP_ATTR_FLOATS:
        for (const float value : values_of<float>(attribute)) out.add_float(7, value);
        break;
      case ORT_OP_ATTR_INTS:
        for (const std::int64_t value : values_of<std::int64_t>(attribute)) out.add_int64(8, value);
        break;
      case ORT_OP_ATTR_STRINGS:
        for (const std::string& value : values_of<std::string>(attribute)) out.add_string(9, value);
        break;
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value tensor;
        check(attribute.GetTensorAttributeAsOrtValue(tensor));
        write_tensor({out, 5}, name, tensor.GetConst());
        break;
      }
      default: fail(ErrorKind::Unsupported, "ONNX Runtime does not show the attribute '{}'", name);
    }
  }

  void write_node(Writer out, Ort::ConstNode node) {
    const auto name_of = [](Ort::ConstValueInfo value) { return value != nullptr ? value.GetName() : ""; };
    for (const Ort::ConstValueInfo& value : node.GetInputs()) out.add_string(1, name_of(value));
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) out.add_string(2, name_of(value));
    out.add_string(3, unique_name(node));
    out.add_string(4, node.GetOperatorType());
    out.add_string(7, node.GetDomain());
    // Sorted, as the host keeps them in hash tables and the cache goes by the model's bytes.
    std::map<std::string, Ort::ConstGraph> subgraphs;
    for (const auto& [name, subgraph] : node.GetSubgraphs()) subgraphs.emplace(name, subgraph);
    std::map<std::string, Ort::ConstOpAttr> attributes;
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) attributes.emplace(attribute.GetName(), attribute);
    for (const auto& [name, attribute] : attributes) {
      if (!subgraphs.contains(name)) write_attribute({out, 5}, name, attribute);
    }
    for (const auto& [name, subgraph] : subgraphs) {
      Writer attribute(out, 5);
      attribute.add_string(1, name);
      Part whole{subgraph.GetNodes(), subgraph.GetInputs(), subgraph.GetInitializers(), subgraph.GetOutputs()};
      std::ranges::sort(whole.constants, {}, name_of);
      write({attribute, 6}, whole);
    }
  }

  std::size_t weight_bytes_ = 0;
};

}  // namespace

std::string write_model(Ort::ConstGraph graph, const Part& part) {
  std::string bytes;
  Writer model(bytes);
  model.add_int64(1, kIrVersion);
  std::map<std::string, std::int64_t> opsets;
  for (const auto& [domain, version] : graph.GetOperatorSets()) opsets.emplace(domain, version);
  for (const auto& [domain, version] : opsets) {
    Writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  GraphWriter().write({model, 7}, part);
  return bytes;
}

}  // namespace smelt::provider

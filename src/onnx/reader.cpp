#include "onnx/reader.hpp"

#include <cstring>
#include <string_view>

#include "base/fail.hpp"
#include "base/stop.hpp"
#include "base/storage/foreign_file.hpp"
#include "base/text.hpp"
#include "onnx/tensor_reader.hpp"
#include "onnx/wire.hpp"

// The field numbers are those of onnx.proto.
namespace smelt::onnx {
namespace {

using wire::Message;

constexpr int kDeepestNesting = 64;
// Some way past ONNX's own: a version adds types and operators, which are checked one by one, and exporters write the
// newest that they know whatever the model uses.
constexpr std::int64_t kNewestFormat = 20;
// protozero keeps lengths in 32 bits.
constexpr std::size_t kLargestFile = (std::size_t{1} << 32U) - 1;

std::string read_domain(Message& field) {
  const std::string domain = wire::text(field);
  return domain == "ai.onnx" ? "" : domain;
}

void read_opset(Message fields, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  while (fields.next()) {
    switch (fields.tag()) {
      case 1: domain = read_domain(fields); break;
      case 2: version = wire::integer(fields); break;
      default: fields.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

std::int64_t read_format_version(Message& field) {
  const std::int64_t version = wire::integer(field);
  if (version > kNewestFormat) {
    fail(ErrorKind::Unsupported, "it has the newer format {} of ONNX, and Smelt reads up to {}: upgrade Smelt", version,
         kNewestFormat);
  }
  return version;
}

PortDim read_dim(Message fields) {
  PortDim dim;
  while (fields.next()) {
    switch (fields.tag()) {
      case 1: dim.size = std::max<std::int64_t>(wire::integer(fields), -1); break;
      case 2: dim.name = wire::text(fields); break;
      default: fields.skip();
    }
  }
  return dim;
}

void read_tensor_type(Message fields, ValueInfoProto& info) {
  while (fields.next()) {
    if (fields.tag() == 1) {
      const std::int64_t number = wire::integer(fields);
      info.has_type = number != 0;
      info.port.dtype = dtype_numbered(number).value_or(DType::F32);
      if (number != 0 && !dtype_numbered(number)) info.unsupported_type = fmt::format("of element type {}", number);
    } else if (fields.tag() == 2) {
      auto& shape = info.port.shape.emplace();
      for (Message dims = wire::message(fields); dims.next(1);) shape.push_back(read_dim(wire::message(dims)));
    } else {
      fields.skip();
    }
  }
}

void read_type(Message fields, ValueInfoProto& info) {
  while (fields.next()) {
    const auto tag = fields.tag();
    if (tag == 1) {
      read_tensor_type(wire::message(fields), info);
    } else if ((tag == 4 && !info.port.is_sequence) || (tag == 9 && !info.port.is_sequence && !info.port.is_optional)) {
      (tag == 4 ? info.port.is_sequence : info.port.is_optional) = true;
      if (Message wrapper = wire::message(fields); wrapper.next(1)) read_type(wire::message(wrapper), info);
    } else {
      if (tag == 4 || tag == 9) info.unsupported_type = "a nested container";
      if (tag == 5) info.unsupported_type = "a map";
      if (tag == 8) info.unsupported_type = "a sparse tensor";
      fields.skip();
    }
  }
}

ValueInfoProto read_value_info(Message fields) {
  ValueInfoProto info;
  while (fields.next()) {
    switch (fields.tag()) {
      case 1: info.port.name = wire::text(fields); break;
      case 2: read_type(wire::message(fields), info); break;
      default: fields.skip();
    }
  }
  return info;
}

void append_floats(Message& field, std::vector<double>& to) {
  std::string bytes;
  wire::append_fixed(field, wire::Type::fixed32, bytes);
  for (std::size_t offset = 0; offset + sizeof(float) <= bytes.size(); offset += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + offset, sizeof(float));
    to.push_back(value);
  }
}

// Some writers leave out a single value that is zero or empty.
void restore_default(AttributeProto& attribute, std::int64_t type) {
  if (type == 1 && attribute.floats.empty()) attribute.floats = {0};
  if (type == 2 && attribute.ints.empty()) attribute.ints = {0};
  if (type == 3 && attribute.strings.empty()) attribute.strings = {""};
}

class Reader {
 public:
  explicit Reader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  std::optional<ModelProto> read_model(Message fields) {
    ModelProto model;
    Metadata& metadata = model.metadata;
    bool has_graph = false;
    while (fields.next()) {
      has_graph |= fields.tag() == 7;
      switch (fields.tag()) {
        case 1: model.ir_version = read_format_version(fields); break;
        case 2: metadata.producer_name = wire::text(fields); break;
        case 3: metadata.producer_version = wire::text(fields); break;
        case 4: metadata.domain = wire::text(fields); break;
        case 5: metadata.model_version = wire::integer(fields); break;
        case 6: metadata.description = wire::text(fields); break;
        case 7: model.graph = read_graph(wire::message(fields)); break;
        case 8: read_opset(wire::message(fields), metadata.opsets); break;
        case 14: metadata.properties.insert(wire::entry(wire::message(fields))); break;
        case 25: model.functions.push_back(read_function(wire::message(fields))); break;
        default: fields.skip();
      }
    }
    metadata.graph_name = model.graph.name;
    if (!has_graph) return std::nullopt;
    return model;
  }

 private:
  GraphProto read_graph(Message fields) {
    if (++depth_ > kDeepestNesting) fail(ErrorKind::Unsupported, "graphs nest more than {} deep", kDeepestNesting);
    GraphProto graph;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: graph.nodes.push_back(read_node(wire::message(fields))); break;
        case 2: graph.name = wire::text(fields); break;
        case 5: graph.initializers.push_back(tensors_.read(wire::message(fields))); break;
        case 11: graph.inputs.push_back(read_value_info(wire::message(fields))); break;
        case 12: graph.outputs.push_back(read_value_info(wire::message(fields))); break;
        case 15: graph.initializers.push_back(tensors_.read_sparse(wire::message(fields))); break;
        default: fields.skip();
      }
    }
    --depth_;
    return graph;
  }

  NodeProto read_node(Message fields) {
    check_stop();
    NodeProto node;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: node.inputs.push_back(wire::text(fields)); break;
        case 2: node.outputs.push_back(wire::text(fields)); break;
        case 3: node.name = wire::text(fields); break;
        case 4: node.op_type = wire::text(fields); break;
        case 5: node.attributes.push_back(read_attribute(wire::message(fields))); break;
        case 7: node.domain = read_domain(fields); break;
        case 8: node.overload = wire::text(fields); break;
        default: fields.skip();
      }
    }
    return node;
  }

  AttributeProto read_attribute(Message fields) {
    AttributeProto attribute;
    std::int64_t type = 0;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: attribute.name = wire::text(fields); break;
        case 2:
        case 7: append_floats(fields, attribute.floats); break;
        case 3:
        case 8: wire::append_integers(fields, attribute.ints); break;
        case 4:
        case 9: attribute.strings.push_back(wire::text(fields)); break;
        case 5: attribute.tensor = tensors_.read(wire::message(fields)).second; break;
        case 6: attribute.graph = std::make_shared<GraphProto>(read_graph(wire::message(fields))); break;
        case 14: {
          ValueInfoProto info;
          read_type(wire::message(fields), info);
          attribute.type = info.port;
          break;
        }
        case 20: type = wire::integer(fields); break;
        case 21: attribute.reference = wire::text(fields); break;
        case 22: attribute.tensor = tensors_.read_sparse(wire::message(fields)).second; break;
        default: fields.skip();
      }
    }
    restore_default(attribute, type);
    return attribute;
  }

  FunctionProto read_function(Message fields) {
    FunctionProto function;
    while (fields.next()) {
      switch (fields.tag()) {
        case 1: function.name = wire::text(fields); break;
        case 4: function.body.inputs.emplace_back().port.name = wire::text(fields); break;
        case 5: function.body.outputs.emplace_back().port.name = wire::text(fields); break;
        case 7: function.body.nodes.push_back(read_node(wire::message(fields))); break;
        case 9: read_opset(wire::message(fields), function.opsets); break;
        case 10: function.domain = read_domain(fields); break;
        case 11: function.defaults.push_back(read_attribute(wire::message(fields))); break;
        case 13: function.overload = wire::text(fields); break;
        default: fields.skip();
      }
    }
    return function;
  }

  TensorReader tensors_;
  int depth_ = 0;
};

void reject_other_formats(std::string_view bytes) {
  if (const std::optional<ForeignFile> other = recognise_foreign(bytes)) {
    fail(ErrorKind::File, "it is {}, not an ONNX model: {}", other->what, other->remedy);
  }
}

ModelProto parse(std::string_view bytes, TensorReader tensors) {
  const bool looks_right = starts_as_onnx(bytes);
  if (!looks_right) reject_other_formats(bytes);
  if (bytes.size() > kLargestFile) {
    fail(ErrorKind::File, "it has 4 GiB or more, which ONNX cannot hold in one file: save it with external data");
  }
  try {
    auto model = Reader(std::move(tensors)).read_model(Message(bytes.data(), bytes.size()));
    if (model && !model->metadata.opsets.empty()) return std::move(*model);
    if (model)
      fail(ErrorKind::File, "it names no opset, so it is cut short or incomplete: export or download it again");
  } catch (const protozero::end_of_buffer_exception&) {
    if (looks_right) fail(ErrorKind::File, "it is cut short at {} bytes: export or download it again", bytes.size());
  } catch (const protozero::exception&) {
    if (looks_right) fail(ErrorKind::File, "it is damaged or not an ONNX model: export or download it again");
  }
  fail(ErrorKind::File, "it is not an ONNX model: it holds no graph");
}

}  // namespace

ModelProto read_model(const SharedBytes& source, const std::filesystem::path& path) {
  return parse(as_text(source.bytes), {source.owner, ExternalData(path)});
}

std::vector<std::filesystem::path> external_files(const SharedBytes& source, const std::filesystem::path& path) {
  std::set<std::string> locations;
  parse(as_text(source.bytes), TensorReader(locations));
  std::vector<std::filesystem::path> files;
  files.reserve(locations.size());
  for (const std::string& location : locations) files.push_back(ExternalData(path).resolve(location));
  return files;
}

}  // namespace smelt::onnx

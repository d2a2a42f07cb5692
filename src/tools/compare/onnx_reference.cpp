#include <algorithm>

#include "base/fail.hpp"
#include "base/notice.hpp"
#include "onnx/import.hpp"
#include "onnx/reader.hpp"
#include "reference/evaluate.hpp"
#include "runtime/feeds.hpp"
#include "tools/compare/onnx_runtime.hpp"
#include "tools/compare/reference.hpp"
#include "tools/compare/tolerance.hpp"

namespace smelt::tools {
namespace {

/// What a file declares.
struct Outline {
  std::vector<Port> inputs;
  std::vector<std::string> outputs;
  std::set<std::string> tensors;  ///< Those that the main graph's nodes make.
  Precision precision = Precision::Fp32;
  bool packs_a_port = false;
};

Outline outline_of(const std::filesystem::path& file) {
  const onnx::GraphProto graph = onnx::read_model(map_file(file), file).graph;
  Outline outline;
  std::set<std::string> weights;
  for (const auto& [name, tensor] : graph.initializers) {
    weights.insert(name);
    outline.precision = coarser(outline.precision, precision_of(tensor.dtype()));
  }
  for (const onnx::ValueInfoProto& input : graph.inputs) {
    outline.inputs.emplace_back(input.port).has_default = weights.contains(input.port.name);
  }
  // Old exporters list every weight as an input.
  std::ranges::stable_partition(outline.inputs, [](const Port& port) { return !port.has_default; });
  for (const onnx::ValueInfoProto& output : graph.outputs) outline.outputs.push_back(output.port.name);
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const onnx::ValueInfoProto& info : *ports) {
      outline.packs_a_port |=
          info.port.dtype != DType::Bool && info.port.dtype != DType::String && bits_of(info.port.dtype) < 8;
    }
  }
  for (const onnx::NodeProto& node : graph.nodes) {
    outline.tensors.insert(node.outputs.begin(), node.outputs.end());
    outline.precision = coarser(outline.precision, precision_of_operator(node.op_type));
  }
  return outline;
}

TensorsByName by_name(const std::vector<std::string>& names, const std::vector<Value>& values) {
  TensorsByName tensors;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const auto* tensor = std::get_if<Tensor>(&values[i])) tensors.emplace(names[i], *tensor);
  }
  return tensors;
}

class OnnxRuntimeReference : public Reference {
 public:
  OnnxRuntimeReference(const std::filesystem::path& file, Outline outline, int threads)
      : file_(file), outline_(std::move(outline)), threads_(threads), session_(file, threads) {
    if (outline_.packs_a_port) fail(ErrorKind::Unsupported, "an input or output has under 8 bits");
  }

  Identity identity() const override {
    return {"onnxruntime",
            fmt::format("ONNX Runtime {} on the CPU, running '{}'", onnx_runtime_version(), file_.string()), file_,
            outline_.precision};
  }
  std::vector<Port> inputs() const override { return outline_.inputs; }
  std::vector<std::string> outputs() const override { return outline_.outputs; }
  std::vector<Value> run(const Feeds& feeds, std::size_t /*sample*/) override {
    return session_.run(feeds, outline_.outputs);
  }

  TensorsByName tensors(const Feeds& feeds, const std::set<std::string>& names) override {
    std::vector<std::string> known;
    std::ranges::set_intersection(names, outline_.tensors, std::back_inserter(known));
    if (known.empty()) return {};
    std::vector<std::string> inner = known;
    for (const std::string& output : outline_.outputs) std::erase(inner, output);
    return by_name(known, OnnxRuntimeSession(file_, threads_, inner).run(feeds, known));
  }

 private:
  std::filesystem::path file_;
  Outline outline_;
  int threads_;
  OnnxRuntimeSession session_;
};

class EvaluatorReference : public Reference {
 public:
  EvaluatorReference(const std::filesystem::path& file, Outline outline, const BuildOptions& options)
      : file_(file),
        outline_(std::move(outline)),
        model_(onnx::import_file(file, {.shapes = options.shapes})),
        signature_(model_) {}

  Identity identity() const override {
    return {"evaluator",
            fmt::format("Smelt's reference evaluator, running the unoptimised graph of '{}'", file_.string()), file_,
            outline_.precision};
  }
  std::vector<Port> inputs() const override { return model_.inputs; }
  std::vector<std::string> outputs() const override { return outline_.outputs; }
  std::vector<Value> run(const Feeds& feeds, std::size_t /*sample*/) override { return evaluate(model_.graph, feeds); }

  TensorsByName tensors(const Feeds& feeds, const std::set<std::string>& names) override {
    ir::Graph graph = model_.graph;
    graph.outputs.clear();
    std::vector<std::string> known;
    for (const ir::Node& node : graph.nodes) {
      for (const ir::ValueId value : node.outputs) {
        const std::string& name = graph.values[static_cast<std::size_t>(value)].name;
        if (!names.contains(name)) continue;
        known.push_back(name);
        graph.outputs.push_back(value);
      }
    }
    return by_name(known, evaluate(graph, feeds));
  }

 private:
  std::vector<Value> evaluate(const ir::Graph& graph, const Feeds& feeds) const {
    std::vector<Value> inputs;
    ir::Bindings symbols(model_.symbol_names.size());
    signature_.bind_feeds(feeds, {}, inputs, symbols);
    return reference::evaluate(graph, inputs, symbols);
  }

  std::filesystem::path file_;
  Outline outline_;
  ir::Model model_;
  runtime::Signature signature_;
};

}  // namespace

std::unique_ptr<Reference> onnx_reference(const std::filesystem::path& file, OnnxRunner runner,
                                          const BuildOptions& options) {
  Outline outline;
  try {
    outline = outline_of(file);
  } catch (const Error& error) {
    fail(error.kind(), "cannot use '{}' as the reference: {}", file.string(), error.what());
  }
  if (runner != OnnxRunner::Evaluator) {
    try {
      return std::make_unique<OnnxRuntimeReference>(file, outline, options.threads);
    } catch (const Error& error) {
      if (runner == OnnxRunner::OnnxRuntime) {
        fail(error.kind(), "cannot run '{}' in ONNX Runtime: {}", file.string(), error.what());
      }
      smelt::notify(options, fmt::format("using the reference evaluator, which is slow: {}", error.what()));
    }
  }
  try {
    return std::make_unique<EvaluatorReference>(file, outline, options);
  } catch (const Error& error) {
    if (options.plugins.empty()) throw;
    fail(error.kind(),
         "the reference evaluator runs no plugin, so give --against a model of standard operators, or the expected "
         "outputs as .npz: {}",
         error.what());
  }
}

}  // namespace smelt::tools

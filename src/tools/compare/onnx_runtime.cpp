#include "tools/compare/onnx_runtime.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <protozero/pbf_writer.hpp>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "tools/compare/onnx_runtime_search.hpp"
#include "tools/text.hpp"

namespace smelt::tools {
namespace {

/// Positions in the table `OrtApi`, which only ever grows at its end.
enum class Slot : std::uint8_t {
  GetErrorMessage = 2,
  CreateEnv = 3,
  DisableTelemetryEvents = 6,
  CreateSession = 7,
  CreateSessionFromArray = 8,
  Run = 9,
  CreateSessionOptions = 10,
  SetSessionGraphOptimizationLevel = 23,
  SetIntraOpNumThreads = 24,
  CreateTensorAsOrtValue = 48,
  CreateTensorWithDataAsOrtValue = 49,
  GetTensorMutableData = 51,
  FillStringTensor = 52,
  GetTensorElementType = 60,
  GetDimensionsCount = 61,
  GetDimensions = 62,
  GetTensorTypeAndShape = 65,
  GetValueType = 67,
  CreateCpuMemoryInfo = 69,
  GetAllocatorWithDefaultOptions = 78,
  GetValue = 80,
  GetValueCount = 81,
  CreateValue = 82,
  ReleaseStatus = 93,
  ReleaseSession = 95,
  ReleaseValue = 96,
  ReleaseTensorTypeAndShapeInfo = 99,
  ReleaseSessionOptions = 100,
  GetStringTensorElementLength = 127,
  GetStringTensorElement = 128,
  AddSessionConfigEntry = 130,
  HasValue = 192,
};

constexpr std::uint32_t kApiVersion = 16;
constexpr int kLogOnlyFatal = 4;
constexpr int kTensor = 1;
constexpr int kSequence = 2;

using Handle = std::shared_ptr<void>;

class Runtime {
 public:
  Runtime() {
    // A comparison has nothing to report to anyone.
    setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);  // NOLINT(concurrency-mt-unsafe)
    const std::vector<std::filesystem::path> candidates = onnx_runtime_candidates();
    for (const std::filesystem::path& candidate : candidates) {
      if (bind(candidate)) return;
    }
    obstacle =
        candidates.size() == 1
            ? fmt::format("SMELT_ONNXRUNTIME names '{}', which is not ONNX Runtime 1.{} or later",
                          candidates.front().string(), kApiVersion)
            : "ONNX Runtime was not found; run `pip install onnxruntime`, or set SMELT_ONNXRUNTIME to its library";
  }

  /// The arguments must have the sizes of the function's parameters.
  template <class... Arguments>
  void call(Slot slot, Arguments... arguments) const {
    void* const status = function<void*, Arguments...>(slot)(arguments...);
    if (status == nullptr) return;
    const std::string message = function<const char*, void*>(Slot::GetErrorMessage)(status);
    function<void, void*>(Slot::ReleaseStatus)(status);
    fail(ErrorKind::Unsupported, "ONNX Runtime says: {}", trimmed(message));
  }

  /// For a function whose last parameter receives its result.
  template <class Result, class... Arguments>
  Result get(Slot slot, Arguments... arguments) const {
    Result result{};
    call(slot, arguments..., &result);
    return result;
  }

  Handle own(void* object, Slot release) const { return {object, function<void, void*>(release)}; }

  std::optional<std::string> obstacle;
  std::string version;
  void* environment = nullptr;
  void* allocator = nullptr;
  void* host_memory = nullptr;

 private:
  template <class Result, class... Arguments>
  auto function(Slot slot) const -> Result (*)(Arguments...) {
    return reinterpret_cast<Result (*)(Arguments...)>(table_[static_cast<std::size_t>(slot)]);
  }

  bool bind(const std::filesystem::path& path) {
    struct ApiBase {
      void* const* (*table)(std::uint32_t version);
      const char* (*version)();
    };
    void* const opened = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto base =
        reinterpret_cast<const ApiBase* (*)()>(opened != nullptr ? dlsym(opened, "OrtGetApiBase") : nullptr);
    table_ = base != nullptr ? base()->table(kApiVersion) : nullptr;
    if (table_ == nullptr) return false;
    version = base()->version();
    environment = get<void*>(Slot::CreateEnv, kLogOnlyFatal, "smelt");
    call(Slot::DisableTelemetryEvents, environment);
    allocator = get<void*>(Slot::GetAllocatorWithDefaultOptions);
    host_memory = get<void*>(Slot::CreateCpuMemoryInfo, /*device allocator*/ 0, /*default memory*/ 0);
    return true;
  }

  void* const* table_ = nullptr;
};

const Runtime& loaded() {
  static const Runtime kLoaded;
  return kLoaded;
}

const Runtime& ort() {
  if (loaded().obstacle) throw Error(ErrorKind::Unsupported, *loaded().obstacle);
  return loaded();
}

std::vector<const char*> c_strings(std::span<const std::string> texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

std::vector<void*> pointers_of(const std::vector<Handle>& handles) {
  std::vector<void*> pointers;
  pointers.reserve(handles.size());
  for (const Handle& handle : handles) pointers.push_back(handle.get());
  return pointers;
}

/// Numbers stay where they are.
Handle lend(const Tensor& tensor) {
  const Dims& shape = tensor.shape();
  const auto dtype = static_cast<int>(tensor.dtype());
  if (tensor.dtype() != DType::String) {
    return ort().own(ort().get<void*>(Slot::CreateTensorWithDataAsOrtValue, ort().host_memory, tensor.data(),
                                      tensor.byte_count(), shape.data(), shape.size(), dtype),
                     Slot::ReleaseValue);
  }
  Handle value =
      ort().own(ort().get<void*>(Slot::CreateTensorAsOrtValue, ort().allocator, shape.data(), shape.size(), dtype),
                Slot::ReleaseValue);
  const std::vector<const char*> texts = c_strings(tensor.elements<const std::string>());
  ort().call(Slot::FillStringTensor, value.get(), texts.data(), texts.size());
  return value;
}

Handle lend(const Sequence& sequence) {
  std::vector<Handle> elements;
  elements.reserve(sequence.size());
  for (const Tensor& tensor : sequence) elements.push_back(lend(tensor));
  return ort().own(ort().get<void*>(Slot::CreateValue, pointers_of(elements).data(), elements.size(), kSequence),
                   Slot::ReleaseValue);
}

/// Nothing for the types that ONNX Runtime packs into bytes, and for those that Smelt lacks.
Value adopt_tensor(const Handle& value) {
  const Handle type =
      ort().own(ort().get<void*>(Slot::GetTensorTypeAndShape, value.get()), Slot::ReleaseTensorTypeAndShapeInfo);
  const std::optional<DType> dtype = dtype_numbered(ort().get<int>(Slot::GetTensorElementType, type.get()));
  if (!dtype || (is_integer(*dtype) && bits_of(*dtype) < 8) || dtype == DType::F4E2M1) return {};
  Dims shape(ort().get<std::size_t>(Slot::GetDimensionsCount, type.get()));
  ort().call(Slot::GetDimensions, type.get(), shape.data(), shape.size());
  if (dtype != DType::String && element_count(shape) > 0) {
    return Tensor(*dtype, shape, Handle(value, ort().get<void*>(Slot::GetTensorMutableData, value.get())));
  }
  Tensor tensor(*dtype, shape);
  for (std::size_t i = 0; std::string & text : tensor.elements<std::string>()) {
    text.resize(ort().get<std::size_t>(Slot::GetStringTensorElementLength, value.get(), i));
    ort().call(Slot::GetStringTensorElement, value.get(), text.size(), i++, text.data());
  }
  return tensor;
}

Value adopt(const Handle& value) {
  if (value == nullptr || ort().get<int>(Slot::HasValue, value.get()) == 0) return {};
  const int kind = ort().get<int>(Slot::GetValueType, value.get());
  if (kind == kTensor) return adopt_tensor(value);
  if (kind != kSequence) return {};
  Sequence sequence(ort().get<std::size_t>(Slot::GetValueCount, value.get()));
  for (int i = 0; Tensor & tensor : sequence) {
    const Value element =
        adopt(ort().own(ort().get<void*>(Slot::GetValue, value.get(), i++, ort().allocator), Slot::ReleaseValue));
    if (!std::holds_alternative<Tensor>(element)) return {};
    tensor = std::get<Tensor>(element);
  }
  return sequence;
}

/// Protobuf merges a message that follows another, so the file needs no parsing.
std::string with_outputs(const std::filesystem::path& model, const std::vector<std::string>& names) {
  constexpr int kGraph = 7;
  constexpr int kOutput = 12;
  constexpr int kName = 1;
  std::string bytes(as_text(map_file(model).bytes));
  {
    protozero::pbf_writer addition(bytes);
    protozero::pbf_writer graph(addition, kGraph);
    for (const std::string& name : names) protozero::pbf_writer(graph, kOutput).add_string(kName, name);
  }
  return bytes;
}

}  // namespace

std::optional<std::string> onnx_runtime_obstacle() { return loaded().obstacle; }
std::string onnx_runtime_version() { return ort().version; }

OnnxRuntimeSession::OnnxRuntimeSession(const std::filesystem::path& model, int threads,
                                       const std::vector<std::string>& inner_tensors) {
  const Handle options = ort().own(ort().get<void*>(Slot::CreateSessionOptions), Slot::ReleaseSessionOptions);
  const auto set = [&](const char* key, const char* value) {
    ort().call(Slot::AddSessionConfigEntry, options.get(), key, value);
  };
  ort().call(Slot::SetIntraOpNumThreads, options.get(), threads);
  set("session.x64quantprecision", "1");    // else integer sums saturate on processors without VNNI
  set("session.force_spinning_stop", "1");  // else its idle threads slow the engine
  if (inner_tensors.empty()) {
    session_ = ort().own(ort().get<void*>(Slot::CreateSession, ort().environment, model.c_str(), options.get()),
                         Slot::ReleaseSession);
    return;
  }
  ort().call(Slot::SetSessionGraphOptimizationLevel, options.get(), 0);
  set("session.model_external_initializers_file_folder_path", std::filesystem::absolute(model).parent_path().c_str());
  const std::string bytes = with_outputs(model, inner_tensors);
  session_ = ort().own(
      ort().get<void*>(Slot::CreateSessionFromArray, ort().environment, bytes.data(), bytes.size(), options.get()),
      Slot::ReleaseSession);
}

std::vector<Value> OnnxRuntimeSession::run(const Feeds& feeds, const std::vector<std::string>& outputs) const {
  std::vector<const char*> names;
  std::vector<Handle> inputs;
  for (const auto& [name, value] : feeds) {
    if (std::holds_alternative<std::monostate>(value)) continue;
    names.push_back(name.c_str());
    const auto* tensor = std::get_if<Tensor>(&value);
    inputs.push_back(tensor != nullptr ? lend(*tensor) : lend(std::get<Sequence>(value)));
  }
  std::vector<void*> made(outputs.size());
  ort().call(Slot::Run, session_.get(), static_cast<void*>(nullptr), names.data(), pointers_of(inputs).data(),
             inputs.size(), c_strings(outputs).data(), outputs.size(), made.data());
  std::vector<Handle> owned;
  owned.reserve(made.size());
  for (void* value : made) owned.push_back(ort().own(value, Slot::ReleaseValue));
  std::vector<Value> values;
  values.reserve(owned.size());
  for (const Handle& value : owned) values.push_back(adopt(value));
  return values;
}

}  // namespace smelt::tools

#include "tools/compare/onnx_runtime.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/fail.hpp"
#include "base/file.hpp"
#include "onnx/writer.hpp"
#include "tools/compare/onnx_runtime_search.hpp"
#include "tools/text.hpp"

#if __has_include(<onnxruntime_c_api.h>)
#include <onnxruntime_c_api.h>

namespace smelt::tools {
namespace {

constexpr std::uint32_t kApiVersion = 16;

using Handle = std::shared_ptr<OrtValue>;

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

  template <class Function, class... Arguments>
  void call(Function OrtApi::* function, Arguments... arguments) const {
    const auto status = own((api_->*function)(arguments...), &OrtApi::ReleaseStatus);
    if (status) fail(ErrorKind::Unsupported, "ONNX Runtime says: {}", trimmed(api_->GetErrorMessage(status.get())));
  }

  /// For a function whose last parameter receives its result.
  template <class Result, class Function, class... Arguments>
  Result get(Function OrtApi::* function, Arguments... arguments) const {
    Result result{};
    call(function, arguments..., &result);
    return result;
  }

  template <class Object, class Function>
  std::shared_ptr<Object> own(Object* object, Function OrtApi::* release) const {
    return object != nullptr ? std::shared_ptr<Object>(object, api_->*release) : nullptr;
  }

  std::optional<std::string> obstacle;
  std::string version;
  OrtEnv* environment = nullptr;
  OrtAllocator* allocator = nullptr;
  OrtMemoryInfo* host_memory = nullptr;

 private:
  bool bind(const std::filesystem::path& path) {
    void* const opened = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto base =
        reinterpret_cast<decltype(&OrtGetApiBase)>(opened != nullptr ? dlsym(opened, "OrtGetApiBase") : nullptr);
    api_ = base != nullptr ? base()->GetApi(kApiVersion) : nullptr;
    if (api_ == nullptr) return false;
    version = base()->GetVersionString();
    environment = get<OrtEnv*>(&OrtApi::CreateEnv, ORT_LOGGING_LEVEL_FATAL, "smelt");
    call(&OrtApi::DisableTelemetryEvents, environment);
    allocator = get<OrtAllocator*>(&OrtApi::GetAllocatorWithDefaultOptions);
    host_memory = get<OrtMemoryInfo*>(&OrtApi::CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault);
    return true;
  }

  const OrtApi* api_ = nullptr;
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

std::vector<OrtValue*> pointers_of(const std::vector<Handle>& handles) {
  std::vector<OrtValue*> pointers;
  pointers.reserve(handles.size());
  for (const Handle& handle : handles) pointers.push_back(handle.get());
  return pointers;
}

/// Numbers stay where they are.
Handle lend(const Tensor& tensor) {
  const Dims& shape = tensor.shape();
  const auto dtype = static_cast<ONNXTensorElementDataType>(tensor.dtype());
  if (tensor.dtype() != DType::String) {
    return ort().own(ort().get<OrtValue*>(&OrtApi::CreateTensorWithDataAsOrtValue, ort().host_memory, tensor.data(),
                                          tensor.byte_count(), shape.data(), shape.size(), dtype),
                     &OrtApi::ReleaseValue);
  }
  Handle value = ort().own(
      ort().get<OrtValue*>(&OrtApi::CreateTensorAsOrtValue, ort().allocator, shape.data(), shape.size(), dtype),
      &OrtApi::ReleaseValue);
  const std::vector<const char*> texts = c_strings(tensor.elements<const std::string>());
  ort().call(&OrtApi::FillStringTensor, value.get(), texts.data(), texts.size());
  return value;
}

Handle lend(const Sequence& sequence) {
  std::vector<Handle> elements;
  elements.reserve(sequence.size());
  for (const Tensor& tensor : sequence) elements.push_back(lend(tensor));
  return ort().own(
      ort().get<OrtValue*>(&OrtApi::CreateValue, pointers_of(elements).data(), elements.size(), ONNX_TYPE_SEQUENCE),
      &OrtApi::ReleaseValue);
}

/// Nothing for the types that ONNX Runtime packs into bytes, and for those that Smelt lacks.
Value adopt_tensor(const Handle& value) {
  const auto type = ort().own(ort().get<OrtTensorTypeAndShapeInfo*>(&OrtApi::GetTensorTypeAndShape, value.get()),
                              &OrtApi::ReleaseTensorTypeAndShapeInfo);
  const std::optional<DType> dtype =
      dtype_numbered(ort().get<ONNXTensorElementDataType>(&OrtApi::GetTensorElementType, type.get()));
  if (!dtype || (is_integer(*dtype) && bits_of(*dtype) < 8) || dtype == DType::F4E2M1) return {};
  Dims shape(ort().get<std::size_t>(&OrtApi::GetDimensionsCount, type.get()));
  ort().call(&OrtApi::GetDimensions, type.get(), shape.data(), shape.size());
  if (dtype != DType::String && element_count(shape) > 0) {
    return Tensor(*dtype, shape,
                  std::shared_ptr<void>(value, ort().get<void*>(&OrtApi::GetTensorMutableData, value.get())));
  }
  Tensor tensor(*dtype, shape);
  for (std::size_t i = 0; std::string & text : tensor.elements<std::string>()) {
    text.resize(ort().get<std::size_t>(&OrtApi::GetStringTensorElementLength, value.get(), i));
    ort().call(&OrtApi::GetStringTensorElement, value.get(), text.size(), i++, text.data());
  }
  return tensor;
}

Value adopt(const Handle& value) {
  if (value == nullptr || ort().get<int>(&OrtApi::HasValue, value.get()) == 0) return {};
  const auto kind = ort().get<ONNXType>(&OrtApi::GetValueType, value.get());
  if (kind == ONNX_TYPE_TENSOR) return adopt_tensor(value);
  if (kind != ONNX_TYPE_SEQUENCE) return {};
  Sequence sequence(ort().get<std::size_t>(&OrtApi::GetValueCount, value.get()));
  for (int i = 0; Tensor & tensor : sequence) {
    const Value element = adopt(
        ort().own(ort().get<OrtValue*>(&OrtApi::GetValue, value.get(), i++, ort().allocator), &OrtApi::ReleaseValue));
    if (!std::holds_alternative<Tensor>(element)) return {};
    tensor = std::get<Tensor>(element);
  }
  return sequence;
}

std::string with_outputs(const std::filesystem::path& model, const std::vector<std::string>& names) {
  namespace w = onnx::writer;
  std::string bytes(as_text(peek_at_file(model).bytes));
  w::extend(bytes, [&](w::Message<w::Graph> graph) {
    for (const std::string& name : names)
      w::Message<w::ValueInfo>(graph, w::Graph::Output).add_string(w::ValueInfo::Name, name);
  });
  return bytes;
}

}  // namespace

std::optional<std::string> onnx_runtime_obstacle() { return loaded().obstacle; }
std::string onnx_runtime_version() { return ort().version; }

OnnxRuntimeSession::OnnxRuntimeSession(const std::filesystem::path& model, int threads,
                                       const std::vector<std::string>& inner_tensors) {
  const auto options =
      ort().own(ort().get<OrtSessionOptions*>(&OrtApi::CreateSessionOptions), &OrtApi::ReleaseSessionOptions);
  const auto set = [&](const char* key, const char* value) {
    ort().call(&OrtApi::AddSessionConfigEntry, options.get(), key, value);
  };
  ort().call(&OrtApi::SetIntraOpNumThreads, options.get(), threads);
  set("session.x64quantprecision", "1");    // else integer sums saturate on processors without VNNI
  set("session.force_spinning_stop", "1");  // else its idle threads slow the engine
  if (inner_tensors.empty()) {
    session_ =
        ort().own(ort().get<OrtSession*>(&OrtApi::CreateSession, ort().environment, model.c_str(), options.get()),
                  &OrtApi::ReleaseSession);
    return;
  }
  ort().call(&OrtApi::SetSessionGraphOptimizationLevel, options.get(), ORT_DISABLE_ALL);
  set("session.model_external_initializers_file_folder_path", std::filesystem::absolute(model).parent_path().c_str());
  const std::string bytes = with_outputs(model, inner_tensors);
  session_ = ort().own(ort().get<OrtSession*>(&OrtApi::CreateSessionFromArray, ort().environment, bytes.data(),
                                              bytes.size(), options.get()),
                       &OrtApi::ReleaseSession);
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
  std::vector<OrtValue*> made(outputs.size());
  ort().call(&OrtApi::Run, session_.get(), nullptr, names.data(), pointers_of(inputs).data(), inputs.size(),
             c_strings(outputs).data(), outputs.size(), made.data());
  std::vector<Handle> owned;
  owned.reserve(made.size());
  for (OrtValue* value : made) owned.push_back(ort().own(value, &OrtApi::ReleaseValue));
  std::vector<Value> values;
  values.reserve(owned.size());
  for (const Handle& value : owned) values.push_back(adopt(value));
  return values;
}

}  // namespace smelt::tools
#else
namespace smelt::tools {

std::optional<std::string> onnx_runtime_obstacle() { return "this Smelt was built without ONNX Runtime's headers"; }
std::string onnx_runtime_version() { throw Error(ErrorKind::Unsupported, *onnx_runtime_obstacle()); }
OnnxRuntimeSession::OnnxRuntimeSession(const std::filesystem::path&, int, const std::vector<std::string>&) {
  onnx_runtime_version();
}
std::vector<Value> OnnxRuntimeSession::run(const Feeds&, const std::vector<std::string>&) const { return {}; }

}  // namespace smelt::tools
#endif

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "smelt/engine.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

using TensorsByName = std::map<std::string, Tensor>;

/// What an engine is held against.
class Reference {
 public:
  struct Identity {
    std::string kind;         ///< "onnxruntime", "evaluator", "engine" or "outputs".
    std::string description;  ///< Such as "ONNX Runtime 1.22.0 on the CPU, running 'model.onnx'".
    std::filesystem::path file;
    Precision precision = Precision::Fp32;  ///< The coarsest arithmetic that it is known to use.
  };

  virtual ~Reference() = default;
  /// In the order of `outputs`. `sample` is the position of the feeds in their data set.
  virtual std::vector<Value> run(const Feeds& feeds, std::size_t sample) = 0;
  /// Those of the ONNX tensors that it has.
  virtual TensorsByName tensors(const Feeds& feeds, const std::set<std::string>& names) = 0;
  /// Throws if `tensors` would refuse these feeds.
  virtual void check_tensors(const Feeds& /*feeds*/) const {}

  /// Whether it runs at all, and so has a latency and inner tensors.
  bool computes() const { return identity.kind != "outputs"; }

  Identity identity;
  std::vector<Port> inputs;  ///< Empty if it takes no feeds.
  std::vector<std::string> outputs;
  /// Those that it has besides, because the engine lacks them.
  std::vector<std::string> outputs_left_out;
};

std::vector<std::string> names_of(const std::vector<Port>& ports);

enum class OnnxRunner : std::uint8_t { Best, OnnxRuntime, Evaluator };

/// `Best` is ONNX Runtime if it is installed and takes the model, else the evaluator, with a notice that says why.
std::unique_ptr<Reference> onnx_reference(const std::filesystem::path& file, OnnxRunner runner,
                                          const BuildOptions& options);
std::unique_ptr<Reference> engine_reference(const Engine& engine, const std::filesystem::path& file);
/// `path` is an .npz or .npy file, or a folder with one for each of `samples`.
std::unique_ptr<Reference> saved_reference(const std::filesystem::path& path, const std::vector<Port>& outputs,
                                           const std::vector<std::string>& samples, const LoadOptions& options);

/// Makes `reference` take the engine's feeds and give its outputs under the engine's names, leaving out those that only
/// one of them has. Inputs may differ in name and type. A batch that the reference fixes is fed to it piece by piece.
std::unique_ptr<Reference> adapted_to(const Engine& engine, std::unique_ptr<Reference> reference, const Notify& notify);

/// The reference that `against` names, as the option `--against` does. It takes the engine's feeds. `model` is the file
/// that the engine came from.
std::unique_ptr<Reference> open_reference(const std::string& against, const Engine& engine,
                                          const std::filesystem::path& model, const std::vector<std::string>& samples,
                                          const BuildOptions& options);

/// Whether `against` names a file or a folder of arrays.
bool holds_saved_outputs(const std::string& against);
/// Throws for what `open_reference` would refuse on sight, so that a caller need not build an engine first.
void check_reference(const std::string& against, const std::filesystem::path& model);

}  // namespace smelt::tools

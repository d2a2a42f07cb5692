#include <utility>

#include "base/fail.hpp"
#include "smelt/observer.hpp"
#include "tools/compare/reference.hpp"
#include "tools/compare/tolerance.hpp"

namespace smelt::tools {
namespace {

class Collector : public Observer {
 public:
  explicit Collector(const std::set<std::string>& names) : names_(names) {}

  bool wants(const std::string& name) override { return names_.contains(name); }
  std::optional<Tensor> see(const Observation& observation) override {
    tensors.emplace(observation.name, observation.tensor);
    return std::nullopt;
  }

  TensorsByName tensors;

 private:
  const std::set<std::string>& names_;
};

class EngineReference : public Reference {
 public:
  EngineReference(Engine engine, const std::filesystem::path& file)
      : engine_(std::move(engine)),
        context_(engine_.create_context()),
        identity_{"engine",
                  fmt::format("{} on {} in {}", file.empty() ? "another engine" : "the engine '" + file.string() + "'",
                              to_string(engine_.device()), name_of(engine_.precision())),
                  file, coarsest_precision(engine_)} {}

  Identity identity() const override { return identity_; }
  std::vector<Port> inputs() const override { return engine_.inputs(); }
  std::vector<std::string> outputs() const override { return names_of(engine_.outputs()); }
  std::vector<Value> run(const Feeds& feeds, std::size_t /*sample*/) override { return context_.run(feeds); }

  TensorsByName tensors(const Feeds& feeds, const std::set<std::string>& names) override {
    Collector collector(names);
    context_.observe(feeds, collector);
    return std::move(collector.tensors);
  }

 private:
  Engine engine_;
  Context context_;
  Identity identity_;
};

}  // namespace

std::unique_ptr<Reference> engine_reference(Engine engine, const std::filesystem::path& file) {
  return std::make_unique<EngineReference>(std::move(engine), file);
}

}  // namespace smelt::tools

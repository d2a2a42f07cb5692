#include "compiler/quantized_build.hpp"

#include "compiler/engine_impl.hpp"
#include "compiler/precision_choice.hpp"
#include "passes/manager.hpp"
#include "passes/precision/pins.hpp"

namespace smelt::compiler {

quantize::Outcome quantize_for(Device device, ir::Model& model, BuildOptions& options) {
  const quantize::Compile compile = [&](ir::Model variant, Precision precision) {
    const passes::IrDump not_for_trials({});
    backends::Settings settings{options};
    settings.options.precision = precision;
    settings.options.emulate |= !device.is_cpu();
    settings.options.memory_limit = 0;
    settings.options.on_progress = nullptr;
    return Engine(std::make_shared<Engine::Impl>(std::move(variant), std::move(settings), Device{}));
  };
  const passes::Pins pins(options.fp32_nodes, exact_products_of(model.graph, options.precision));
  quantize::Outcome outcome = quantize::quantize(
      model, options, compile, [&](const ir::Node& node) { return pins.covers(node) || pins.covers_product(node); });
  if (outcome.precision == Precision::Int8 || outcome.precision == Precision::Fp8)
    passes::IrDump::write("model", "quantize", model.graph);
  options.precision = outcome.precision;
  // The engine keeps its options, and what the samples' function refers to does not last.
  options.calibration = {};
  return outcome;
}

}  // namespace smelt::compiler

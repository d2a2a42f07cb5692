#include "compiler/quantized_build.hpp"

#include "compiler/engine_impl.hpp"
#include "compiler/precision_choice.hpp"
#include "passes/manager.hpp"
#include "passes/pipeline.hpp"
#include "passes/precision/pins.hpp"

namespace smelt::compiler {

quantize::Outcome optimize_and_quantize(Device device, ir::Model& model, BuildOptions& options) {
  // Only a calibration's file needs this copy, which keeps the unfolded weights alive.
  ir::Model imported = options.calibration.file.empty() ? ir::Model{} : model;
  const quantize::FullyFolded fully_folded = [&] {
    const passes::IrDump not_for_copies({});
    passes::optimize(imported, passes::Folding::All);
    return imported.graph;
  };
  passes::optimize(model);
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
      model, options, compile, [&](const ir::Node& node) { return pins.covers(node) || pins.covers_product(node); },
      fully_folded);
  if (outcome.precision == Precision::Int8 || outcome.precision == Precision::Fp8)
    passes::IrDump::write("model", "quantize", model.graph);
  options.precision = outcome.precision;
  // The engine keeps its options, and what the samples' function refers to does not last.
  options.calibration = {};
  return outcome;
}

}  // namespace smelt::compiler

#include "passes/pipeline.hpp"

#include <initializer_list>

#include "ir/verifier.hpp"
#include "passes/canonical/compact_values.hpp"
#include "passes/canonical/fold_channel_affine.hpp"
#include "passes/canonical/fold_constants.hpp"
#include "passes/canonical/fold_padding.hpp"
#include "passes/canonical/inline_scalars.hpp"
#include "passes/canonical/merge_equal_nodes.hpp"
#include "passes/canonical/remove_dead_code.hpp"
#include "passes/precision/lift_quantized_products.hpp"
#include "passes/precision/recentre_quantizers.hpp"

namespace smelt::passes {
namespace {

// Each pass may leave dead nodes behind, and may count on finding none.
void run(ir::Graph& graph, std::initializer_list<void (*)(ir::Graph&)> passes) {
  for (const auto pass : passes) {
    pass(graph);
    remove_dead_code(graph);
  }
}

}  // namespace

void optimize(ir::Model& model) {
  ir::verify(model);
  ir::Graph& graph = model.graph;
  remove_dead_code(graph);
  if (may_have_quantized_products(graph)) {
    run(graph, {fold_all_but_quantized_weights, inline_scalars, merge_equal_nodes, fold_padding, recentre_quantizers,
                lift_quantized_products});
  }
  run(graph, {fold_constants, inline_scalars, merge_equal_nodes, fold_padding, fold_channel_affine});
  compact_values(graph);
  ir::verify(model);
}

}  // namespace smelt::passes

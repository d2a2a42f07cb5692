#include "passes/pipeline.hpp"

#include <array>

#include "ir/verifier.hpp"
#include "passes/compact_values.hpp"
#include "passes/fold_channel_affine.hpp"
#include "passes/fold_constants.hpp"
#include "passes/fold_padding.hpp"
#include "passes/inline_scalars.hpp"
#include "passes/merge_equal_nodes.hpp"
#include "passes/remove_dead_code.hpp"

namespace smelt::passes {

void optimize(ir::Model& model) {
  constexpr std::array kPasses{
      fold_constants, inline_scalars, merge_equal_nodes, fold_padding, fold_channel_affine,
  };
  ir::verify(model);
  remove_dead_code(model.graph);
  // Each pass may leave dead nodes behind, and may count on finding none.
  for (const auto pass : kPasses) {
    pass(model.graph);
    remove_dead_code(model.graph);
  }
  compact_values(model.graph);
  ir::verify(model);
}

}  // namespace smelt::passes

#include "runtime/handover.hpp"

#include <algorithm>

#include "ir/analysis.hpp"
#include "runtime/stages.hpp"
#include "schedule/layout.hpp"

namespace smelt::runtime {
namespace {

/// Whether nothing but the back end's kernels reads `value`, here or in a region that captures it.
bool stays_with_backend(const ir::Graph& graph, const ir::UseIndex& uses, ir::ValueId value,
                        const backends::Backend& backend) {
  if (uses.is_output(value)) return false;
  for (const int position : uses.users(value)) {
    const ir::Node& user = graph.nodes[static_cast<std::size_t>(position)];
    if (suits_backend(graph, user, backend)) continue;
    if (user.regions().empty()) return false;
    const auto* loop = user.as<ir::Loop>();
    const std::size_t first_capture = loop != nullptr ? 2 + static_cast<std::size_t>(loop->carried_count) : 1;
    for (std::size_t slot = 0; slot < user.inputs.size(); ++slot) {
      if (user.inputs[slot] != value) continue;
      const auto keeps_it = [&](const ir::Graph* region) {
        const ir::ValueId input = region->inputs[loop != nullptr ? slot : slot - 1];
        return region->type(input) == graph.type(value) &&
               stays_with_backend(*region, ir::UseIndex(*region), input, backend);
      };
      if (slot < first_capture || !std::ranges::all_of(user.regions(), keeps_it)) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<bool> choose_channels_last(const ir::Graph& graph, const backends::Backend& backend,
                                       const std::vector<bool>& inputs) {
  const ir::UseIndex uses(graph);
  std::vector<bool> is_feature_map(graph.values.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) is_feature_map[static_cast<std::size_t>(graph.inputs[i])] = inputs[i];
  std::vector<bool> chosen = is_feature_map;
  for (const ir::Node& node : graph.nodes) {
    if (!node.regions().empty() || !suits_backend(graph, node, backend)) continue;
    const ir::ValueId output = node.outputs.front();
    const ir::Shape& shape = graph.shape(output);
    const auto passes_on = [&](ir::ValueId input) {
      if (!is_feature_map[static_cast<std::size_t>(input)] || graph.shape(input).size() != shape.size()) return false;
      return node.as<ir::Concat>() != nullptr || (node.as<ir::Map>() != nullptr && graph.shape(input)[1] == shape[1]);
    };
    if (node.as<ir::Conv>() == nullptr && std::ranges::none_of(node.inputs, passes_on)) continue;
    is_feature_map[static_cast<std::size_t>(output)] = true;
    chosen[static_cast<std::size_t>(output)] = stays_with_backend(graph, uses, output, backend);
  }
  return chosen;
}

ir::Type with_channels_last(ir::Type type) {
  std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
  return type;
}

ir::ValueId move_channels_last(ir::Builder& builder, ir::ValueId x) {
  return builder.transpose(x, schedule::channels_last(builder.rank(x)));
}

ir::ValueId move_channels_back(ir::Builder& builder, ir::ValueId stored) {
  std::vector<int> order = schedule::row_major(builder.rank(stored));
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return builder.transpose(stored, order);
}

}  // namespace smelt::runtime

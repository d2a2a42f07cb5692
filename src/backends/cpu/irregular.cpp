#include "backends/cpu/irregular.hpp"

#include <cstring>
#include <vector>

#include "reference/evaluate.hpp"

namespace smelt::backends::cpu {
namespace {

/// These are serial by nature, and the reference evaluator's algorithms are the usual ones.
class IrregularKernel : public Kernel {
 public:
  IrregularKernel(const Site& site, const ir::Node& node)
      : graph_(site.schedule.graph), node_(node), symbols_(site.symbols), output_(site.view(node.outputs[0])) {
    for (const ir::ValueId input : node.inputs) inputs_.push_back(site.view(input));
  }

  void run(const Memory& memory) const override {
    std::vector<Value> inputs;
    inputs.reserve(inputs_.size());
    for (const View& view : inputs_)
      inputs.emplace_back(Tensor::borrow(view.dtype, view.dims, view.data<void>(memory)));
    ir::Bindings symbols = symbols_;
    const Tensor result = std::get<Tensor>(reference::evaluate_node(graph_, node_, inputs, symbols)[0]);
    std::memcpy(output_.data<void>(memory), result.data(), result.byte_count());
  }

  std::string tactic() const override { return "serial"; }

 private:
  const ir::Graph& graph_;
  const ir::Node& node_;
  ir::Bindings symbols_;
  std::vector<View> inputs_;
  View output_;
};

}  // namespace

std::unique_ptr<Kernel> make_irregular_kernel(const Site& site, const ir::Node& node) {
  return std::make_unique<IrregularKernel>(site, node);
}

}  // namespace smelt::backends::cpu

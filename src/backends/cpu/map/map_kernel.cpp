#include "backends/cpu/map/map_kernel.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/map/interpreter.hpp"
#include "backends/cpu/map/small_integers.hpp"
#include "backends/cpu/threads.hpp"
#include "base/fail.hpp"
#include "reference/control_flow.hpp"

namespace smelt::backends::cpu {
namespace {

class MapKernel : public Kernel {
 public:
  MapKernel(const ir::Node& node, std::vector<std::string> messages, TileProgram program, int threads)
      : node_(node), messages_(std::move(messages)), program_(std::move(program)), threads_(threads) {
    for (const Loop& loop : program_.nests[0].loops) tile_count_ *= ceil_div(loop.extent, loop.step);
  }

  void run(const Memory& memory) const override {
    parallel_ranges(threads_, tile_count_, [&](int thread, std::int64_t begin, std::int64_t end) {
      const Memory own{memory.buffers, memory.scratch + thread * interpreter_bytes(program_)};
      const int fault = run_tiles(program_, own, begin, end);
      if (fault != kNoFault) fail(ErrorKind::Input, "{}: {}", reference::describe(node_), messages_[fault]);
    });
  }

  std::size_t scratch_bytes() const override { return threads_ * interpreter_bytes(program_); }

  std::string tactic() const override {
    const std::int64_t columns = std::max(program_.nests.front().columns.count, program_.nests.back().columns.count);
    return fmt::format("{}x{} tiles", program_.rows.count, columns);
  }

 private:
  const ir::Node& node_;
  std::vector<std::string> messages_;
  TileProgram program_;
  int threads_;
  std::int64_t tile_count_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> make_map_kernel(const ir::Node& node, const ir::Body& body, const MapProblem& problem,
                                        const ir::Bindings& symbols, int threads) {
  LoopSpace space = make_loop_space(body, problem.operands, problem.output, problem.reduced, symbols);
  hold_small_integers_as_floats(space, problem.operands, problem.output.dtype);
  const Tiling tiling = choose_tiling(space, threads);
  return std::make_unique<MapKernel>(
      node, body.messages, lower_to_tiles(std::move(space), tiling, problem.operands, problem.output), tiling.threads);
}

std::unique_ptr<Kernel> make_map_kernel(const Site& site, const ir::Node& node, const ir::Map& map,
                                        std::span<const ir::ValueId> operands, const View& output) {
  MapProblem problem{.output = output, .reduced = ir::evaluate(map.reduced, site.symbols)};
  for (const ir::ValueId operand : operands) problem.operands.push_back(site.view(operand));
  return make_map_kernel(node, map.body, problem, site.symbols, site.threads);
}

}  // namespace smelt::backends::cpu

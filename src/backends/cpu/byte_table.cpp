#include "backends/cpu/byte_table.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/threads.hpp"
#include "passes/analysis/estimate.hpp"

namespace smelt::backends::cpu {
namespace {

constexpr std::int64_t kEntries = 256;
constexpr std::int64_t kFewestElements = 16 * kEntries;
// Less arithmetic is faster in vectors.
constexpr int kLeastCost = 4;
// A lookup takes as long as this many multiplications in a matrix product.
constexpr double kLookupCost = 16;

using Table = std::array<std::uint8_t, kEntries>;

class ByteTableKernel : public Kernel {
 public:
  ByteTableKernel(View input, View output, const Table& table, int threads)
      : input_(std::move(input)),
        output_(std::move(output)),
        table_(table),
        threads_(threads_for(threads, kLookupCost * static_cast<double>(element_count(input_.dims)))) {}

  void run(const Memory& memory) const override {
    parallel_ranges(threads_, element_count(input_.dims), [&](int, std::int64_t begin, std::int64_t end) {
      const auto* from = input_.data<const std::uint8_t>(memory);
      auto* to = output_.data<std::uint8_t>(memory);
      const Table table = table_;  // The stores might change the original, for all that the compiler knows.
#pragma GCC unroll 8
      for (std::int64_t i = begin; i < end; ++i) to[i] = table[from[i]];
    });
  }
  std::string tactic() const override { return "table"; }

 private:
  View input_;
  View output_;
  Table table_;
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_byte_table_kernel(const Site& site, const ir::Node& node) {
  if (node.inputs.size() != 1 || !node.as<ir::Map>()->reduced.empty() || !node.body()->messages.empty()) return nullptr;
  const View input = site.view(node.inputs[0]);
  const View output = site.view(node.outputs[0]);
  const auto is_dense = [&](bool is_image) {
    return output.strides == dense_view(0, output.dtype, output.dims, is_image).strides;
  };
  if (!is_byte(input.dtype) || !is_byte(output.dtype) || input.dims != output.dims || input.strides != output.strides ||
      element_count(output.dims) < kFewestElements ||
      (!is_dense(false) && (output.dims.size() < 3 || !is_dense(true))) ||
      passes::arithmetic_cost(*node.body()) < kLeastCost) {
    return nullptr;
  }
  ir::Body body = *node.body();
  for (ir::Instruction& x : body.instructions) {
    if (x.op != ir::Op::Load && x.index.empty()) continue;
    if (x.op != ir::Op::Load || !x.args.empty() || x.index != ir::coords_of(site.schedule.graph.shape(node.outputs[0])))
      return nullptr;
    x.index = ir::coords_of({kEntries});
  }
  const std::unique_ptr<Kernel> map = make_map_kernel(site, node, body,
                                                      {.operands = {dense_view(0, input.dtype, {kEntries}, false)},
                                                       .output = dense_view(1, output.dtype, {kEntries}, false)},
                                                      1);
  alignas(64) Table codes{};
  alignas(64) Table table{};
  std::iota(codes.begin(), codes.end(), 0);
  const std::array buffers{std::as_writable_bytes(std::span(codes)).data(),
                           std::as_writable_bytes(std::span(table)).data()};
  const Tensor scratch = allocate_bytes(map->scratch_bytes());
  map->run({buffers, static_cast<std::byte*>(scratch.data())});
  return std::make_unique<ByteTableKernel>(input, output, table, site.threads);
}

}  // namespace smelt::backends::cpu

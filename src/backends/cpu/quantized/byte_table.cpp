#include "backends/cpu/quantized/byte_table.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "backends/cpu/dense_rows.hpp"
#include "backends/cpu/map/map_kernel.hpp"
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
  ByteTableKernel(DenseRows tensors, const Table& table, int threads)
      : tensors_(std::move(tensors)),
        table_(table),
        is_identity_(std::ranges::equal(table, std::views::iota(0, int{kEntries}))),
        threads_(threads_for(threads, kLookupCost * static_cast<double>(tensors_.count()))) {}

  void run(const Memory& memory) const override {
    tensors_.share(threads_, [&](int, const DenseRows::Block block) {
      const Rows<std::uint8_t> out = tensors_.rows_of<std::uint8_t>(memory, 0, block);
      const Rows<const std::uint8_t> in = tensors_.rows_of<const std::uint8_t>(memory, 1, block);
      for (std::int64_t row = 0; row < block.rows; ++row) look_up(out.at(row, 0), in.at(row, 0), block.columns);
    });
  }
  std::string tactic() const override { return "table"; }

 private:
  void look_up(std::uint8_t* to, const std::uint8_t* from, std::int64_t count) const {
    if (is_identity_) {
      std::copy_n(from, count, to);
      return;
    }
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < count; ++i) to[i] = table_[from[i]];
  }

  DenseRows tensors_;  ///< The output comes first.
  Table table_;
  bool is_identity_;  ///< As for a piece of a Concat that keeps its scale.
  int threads_;
};

}  // namespace

std::unique_ptr<Kernel> make_byte_table_kernel(const Site& site, const ir::Node& node) {
  if (node.inputs.size() != 1 || !node.as<ir::Map>()->reduced.empty() || !node.body()->messages.empty()) return nullptr;
  const View input = site.view(node.inputs[0]);
  const View output = site.view(node.outputs[0]);
  if (!is_byte(input.dtype) || !is_byte(output.dtype) || input.dims != output.dims ||
      element_count(output.dims) < kFewestElements || passes::arithmetic_cost(*node.body()) < kLeastCost) {
    return nullptr;
  }
  std::optional<DenseRows> rows = DenseRows::of({output, input});
  if (!rows) return nullptr;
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
  return std::make_unique<ByteTableKernel>(*std::move(rows), table, site.threads);
}

}  // namespace smelt::backends::cpu

#include "backends/cpu/rotation.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "backends/cpu/formula.hpp"
#include "backends/cpu/simd/rotation.hpp"
#include "backends/cpu/simd/rows.hpp"
#include "backends/cpu/threads.hpp"
#include "ir/pattern.hpp"

namespace smelt::backends::cpu {
namespace {

using ir::Expr;
using ir::Op;

// Fewer do not repay making the kernel for each new length of a decoder.
constexpr std::int64_t kFewestElements = 8192;
constexpr double kCostOfElement = 8;

/// An address as a part for the row and a part for the place in it.
struct Address {
  Expr of_row;
  Dims of_place;
};

std::optional<Address> split(const Expr& address, const Dims& dims, const ir::Bindings& symbols) {
  const std::uint64_t last = std::uint64_t{1} << (dims.size() - 1);
  Expr along;
  for (const ir::Term& term : address.terms()) {
    const Expr alone(0, {term});
    if ((alone.coord_mask() & last) == 0) continue;
    if (alone.coord_mask() != last || alone.has_refs()) return std::nullopt;
    along += alone;
  }
  Address parts{address - along, {}};
  for (Dims at(dims.size()); at.back() < dims.back(); ++at.back())
    parts.of_place.push_back(ir::evaluate(along, symbols, at));
  return parts;
}

class RotationKernel : public Kernel {
 public:
  /// The tensors are the input, the cosines and the sines, with a table of where each row starts in their buffers.
  RotationKernel(View output, std::array<int, 3> buffers, std::vector<Table> starts, Pairing pairing, int threads)
      : output_(std::move(output)),
        buffers_(buffers),
        starts_(std::move(starts)),
        pairing_(pairing),
        rows_(element_count(output_.dims) / output_.dims.back()),
        threads_(threads_for(threads, kCostOfElement * static_cast<double>(element_count(output_.dims)))) {}

  void run(const Memory& memory) const override {
    const Rows<std::int32_t> starts{static_cast<std::int32_t*>(static_cast<void*>(memory.scratch)), rows_};
    for (int i = 0; i < 3; ++i) starts_[i].write({memory.buffers, memory.scratch + table_bytes()}, starts.at(i, 0));
    const std::int64_t length = output_.dims.back();
    parallel_ranges(threads_, rows_, [&](int, std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        const auto source = [&](int i) {
          return static_cast<const float*>(static_cast<void*>(memory.buffers[buffers_[i]])) + *starts.at(i, row);
        };
        rotate_(output_.data<float>(memory) + row * length, source(0), source(1), source(2), length, pairing_);
      }
    });
  }

  std::size_t scratch_bytes() const override {
    return table_bytes() + std::ranges::max_element(starts_, {}, &Table::scratch_bytes)->scratch_bytes();
  }
  std::string tactic() const override { return "rotation of rows"; }

 private:
  std::int64_t table_bytes() const { return round_up(3 * rows_ * 4, 64); }

  RotateHeads rotate_ = head_rotator();
  View output_;
  std::array<int, 3> buffers_;
  std::vector<Table> starts_;
  Pairing pairing_;
  std::int64_t rows_;
  int threads_;
};

bool is_rotation(const Pairing& pairing, const std::array<Address, 5>& addresses) {
  const auto& [own, cosine, sine, partner, is_second] = addresses;
  const std::int64_t length = std::ssize(own.of_place);
  const std::int64_t distance = pairing.is_interleaved ? 1 : pairing.pairs;
  const std::optional<std::int64_t> shift = (partner.of_row - own.of_row).as_constant();
  if (pairing.pairs < 1 || length % (2 * pairing.pairs) != 0 || !shift || !is_second.of_row.is_constant()) return false;
  for (std::int64_t i = 0; i < length; ++i) {
    const bool second = i / distance % 2 == 1;
    const std::int64_t pair = (pairing.is_interleaved ? i / 2 : i) % pairing.pairs;
    if (own.of_place[i] != i || cosine.of_place[i] != pair || sine.of_place[i] != pair ||
        partner.of_place[i] + *shift != (second ? i - distance : i + distance) ||
        (is_second.of_place[i] + is_second.of_row.constant() >= 0) != second) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::unique_ptr<Kernel> make_rotation_kernel(const Site& site, const ir::Node& node) {
  using namespace ir::pattern;
  const ir::Graph& graph = site.schedule.graph;
  const ir::Body& body = *node.body();
  // The element, its cosine and its sine, its partner, and the test whether it is its pair's second.
  std::array<int, 5> ids{};
  int turned = 0;
  if (!op(Op::Add, op(Op::Mul, any(ids[0]), any(ids[1])),
          op(Op::Select, any(ids[4]), any(turned), op(Op::Neg, same(turned))))(body, body.result()) ||
      !op(Op::Mul, any(ids[3]), any(ids[2]))(body, turned) || !op(Op::NonNegative)(body, ids[4])) {
    return nullptr;
  }
  const View output = site.view(node.outputs[0]);
  const auto is_fit = [&](int id) {
    if (!op(Op::Load)(body, id) || graph.dtype(node.inputs[body[id].operand]) != DType::F32) return false;
    const View view = site.view(node.inputs[body[id].operand]);
    std::int64_t reach = view.offset;
    for (std::size_t axis = 0; axis < view.dims.size(); ++axis) reach += view.dims[axis] * std::abs(view.strides[axis]);
    return reach <= INT32_MAX;
  };
  if (!std::all_of(ids.begin(), ids.begin() + 4, is_fit) || body[ids[0]].operand != body[ids[3]].operand ||
      element_count(output.dims) < kFewestElements || node.inputs.size() > Table::kMostOperands ||
      output.dtype != DType::F32 || output.strides != dense_view(0, DType::F32, output.dims, false).strides) {
    return nullptr;
  }
  const std::uint64_t last = std::uint64_t{1} << (output.dims.size() - 1);
  const std::vector<std::uint64_t> masks = ir::coord_masks(body, static_cast<int>(output.dims.size()));
  std::array<Address, 5> addresses;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const ir::Instruction& x = body[ids[i]];
    const Expr whole = x.op == Op::Load ? site.schedule.layout(node.inputs[x.operand]).address(x.index) : x.index[0];
    std::optional<Address> parts = split(whole, output.dims, site.symbols);
    if (!parts || std::ranges::any_of(ir::dependencies_of(x), [&](int id) { return (masks[id] & last) != 0; }))
      return nullptr;
    addresses[i] = *std::move(parts);
  }
  Pairing pairing{std::ranges::max(addresses[1].of_place) + 1, false};
  pairing.is_interleaved = !is_rotation(pairing, addresses);
  if (!is_rotation(pairing, addresses)) return nullptr;

  const std::int64_t rows = element_count(output.dims) / output.dims.back();
  ir::Index row = ir::unflatten(Expr::coord(0, rows), ir::to_shape({output.dims.begin(), output.dims.end() - 1}));
  row.emplace_back(0);
  std::array<int, 3> buffers{};
  std::vector<Table> starts;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    buffers[i] = site.schedule.layout(node.inputs[body[ids[i]].operand]).buffer;
    Formula start{body, node.inputs};
    start.body.instructions[ids[i]] = {.op = Op::Index, .type = DType::I64, .index = {addresses[i].of_row}};
    starts.emplace_back(site, node, part_of(graph, std::move(start), ids[i], row), DType::I32, rows);
  }
  return std::make_unique<RotationKernel>(output, buffers, std::move(starts), pairing, site.threads);
}

}  // namespace smelt::backends::cpu

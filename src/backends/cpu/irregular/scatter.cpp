#include "backends/cpu/irregular/scatter.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include <functional>

#include "backends/cpu/simd/simd.hpp"
#include "backends/cpu/threads.hpp"
#include "ir/analysis.hpp"
#include "ir/body_builder.hpp"

namespace smelt::backends::cpu {
namespace {

/// Each position takes `width` updates, which follow on.
struct Writes {
  std::span<const std::int64_t> positions;
  const void* updates;
  std::int64_t width;
};

template <class T, class Combine = decltype([](T, T update) { return update; })>
void scatter_into(void* output, std::int64_t count, const Writes& writes) {
  T* out = static_cast<T*>(output);
  const T* update = static_cast<const T*>(writes.updates);
  const std::int64_t width = writes.width;
  if (width == 1) {
    for (const std::int64_t position : writes.positions) {
      if (position >= 0 && position < count) out[position] = Combine{}(out[position], *update);
      ++update;
    }
    return;
  }
  for (const std::int64_t start : writes.positions) {
    const std::int64_t first = std::clamp(start, -width, count);
    const std::int64_t end = std::min(width, count - first);
#pragma omp simd
    for (std::int64_t i = std::max<std::int64_t>(-first, 0); i < end; ++i)
      out[first + i] = Combine{}(out[first + i], update[i]);
    update += width;
  }
}

using Scatterer = void (*)(void*, std::int64_t, const Writes&);

// `Wrapping` is the type in which sums and products cannot overflow.
template <class T, class Wrapping = T>
Scatterer combining(ir::Op op) {
  if (op == ir::Op::Add) return scatter_into<Wrapping, std::plus<>>;
  if (op == ir::Op::Mul) return scatter_into<Wrapping, std::multiplies<>>;
  if (op == ir::Op::Min) return scatter_into<T, decltype([](T a, T b) { return std::isnan(b) || b < a ? b : a; })>;
  return scatter_into<T, decltype([](T a, T b) { return std::isnan(b) || b > a ? b : a; })>;
}

Scatterer scatterer_for(const ir::Scatter& scatter, DType dtype) {
  constexpr std::array kBySize = {scatter_into<std::uint8_t>, scatter_into<std::uint16_t>, scatter_into<std::uint32_t>,
                                  scatter_into<std::uint64_t>};
  if (!scatter.combiner) return kBySize.at(static_cast<std::size_t>(std::countr_zero(size_of(dtype))));
  if (dtype == DType::F32) return combining<float>(*scatter.combiner);
  if (dtype == DType::F64) return combining<double>(*scatter.combiner);
  if (dtype == DType::I32) return combining<std::int32_t, std::uint32_t>(*scatter.combiner);
  return dtype == DType::I64 ? combining<std::int64_t, std::uint64_t>(*scatter.combiner) : nullptr;
}

/// The threads share the copy. One then writes the updates, as their order may matter.
class ScatterKernel : public Kernel {
 public:
  ScatterKernel(const Site& site, const ir::Node& node, Scatterer write)
      : data_(site.view(node.inputs[0])),
        positions_(site.view(node.inputs[1])),
        updates_(site.view(node.inputs[2])),
        output_(site.view(node.outputs[0])),
        write_(write),
        bytes_(element_count(output_.dims) * static_cast<std::int64_t>(size_of(output_.dtype))),
        threads_(threads_for(site.threads, static_cast<double>(bytes_))) {}

  void run(const Memory& memory) const override {
    parallel_ranges(threads_, bytes_, [&](int, std::int64_t begin, std::int64_t end) {
      auto* to = output_.data<std::uint8_t>(memory) + begin;
      if (data_.dims != output_.dims) return void(std::fill_n(to, end - begin, 0));
      simd().copy_bytes(to, data_.data<const std::uint8_t>(memory) + begin, end - begin);
    });
    const std::int64_t rows = element_count(positions_.dims);
    if (rows == 0) return;
    write_(output_.data<void>(memory), element_count(output_.dims),
           {{positions_.data<const std::int64_t>(memory), static_cast<std::size_t>(rows)},
            updates_.data<const void>(memory),
            element_count(updates_.dims) / rows});
  }

  std::string tactic() const override { return positions_.dims == updates_.dims ? "serial" : "serial, by rows"; }

 private:
  View data_;
  View positions_;
  View updates_;
  View output_;
  Scatterer write_;
  std::int64_t bytes_;
  int threads_;
};

bool counts_along_rows(const ir::Map& positions, int rank) {
  const ir::Body& body = positions.body;
  const ir::Instruction& result = body.instructions.back();
  if (result.op != ir::Op::Index || !positions.reduced.empty() || ir::stride_of(result.index[0], rank - 1) != 1)
    return false;
  const std::vector<std::uint64_t> masks = ir::coord_masks(body, rank);
  return std::none_of(masks.begin(), masks.end() - 1,
                      [&](std::uint64_t mask) { return (mask >> (rank - 1) & 1U) != 0; });
}

// E8M0 has no zero.
bool is_all_zero_bits(const ir::Graph& graph, const ir::Node& map) {
  const ir::Body& body = *map.body();
  return body.instructions.size() == 1 && body[0].op == ir::Op::Constant && body[0].bits == 0 &&
         graph.dtype(map.outputs[0]) != DType::F8E8M0;
}

}  // namespace

void shrink_inputs_of_scatters(ir::Graph& graph) {
  const ir::UseIndex uses(graph);
  for (const ir::Node& node : graph.nodes) {
    const auto* scatter = node.as<ir::Scatter>();
    if (scatter == nullptr || scatterer_for(*scatter, graph.dtype(node.outputs[0])) == nullptr) continue;
    const auto own_map = [&](ir::ValueId value) -> ir::Node* {
      const bool is_own = uses.producer(value) >= 0 && uses.users(value).size() == 1 && !uses.is_output(value) &&
                          std::ranges::count(node.inputs, value) == 1;
      return is_own && graph.nodes[uses.producer(value)].as<ir::Map>() ? &graph.nodes[uses.producer(value)] : nullptr;
    };
    if (const ir::Node* data = own_map(node.inputs[0]); data != nullptr && is_all_zero_bits(graph, *data))
      graph.values[node.inputs[0]].type.shape.clear();
    ir::Node* positions = own_map(node.inputs[1]);
    ir::Shape& shape = graph.values[node.inputs[1]].type.shape;
    if (positions == nullptr || shape.empty() || shape.back().bounds().low < 1) continue;
    ir::Map& map = *positions->as<ir::Map>();
    if (!counts_along_rows(map, static_cast<int>(shape.size()))) continue;
    shape.back() = 1;
    ir::BodyBuilder b(graph);
    auto [body, operands] = b.finish(b.splice(map.body, positions->inputs, ir::coords_of(shape)));
    map.body = std::move(body);
    positions->inputs = std::move(operands);
  }
}

std::unique_ptr<Kernel> make_scatter_kernel(const Site& site, const ir::Node& node) {
  const Scatterer write = scatterer_for(*node.as<ir::Scatter>(), site.schedule.graph.dtype(node.outputs[0]));
  return write == nullptr ? nullptr : std::make_unique<ScatterKernel>(site, node, write);
}

}  // namespace smelt::backends::cpu

#include "backends/cpu/program.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "backends/cpu/anchors.hpp"
#include "backends/cpu/attention.hpp"
#include "backends/cpu/fourier.hpp"
#include "backends/cpu/gemm/bfloat_panels.hpp"
#include "backends/cpu/irregular/irregular.hpp"
#include "backends/cpu/irregular/scan.hpp"
#include "backends/cpu/irregular/scatter.hpp"
#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/map/sampled_axis.hpp"
#include "backends/cpu/map/storage.hpp"
#include "backends/cpu/quantized/byte_arithmetic.hpp"
#include "backends/cpu/quantized/byte_sums.hpp"
#include "backends/cpu/quantized/byte_table.hpp"
#include "backends/cpu/quantized/concats.hpp"
#include "backends/cpu/quantized/extremes.hpp"
#include "backends/cpu/quantized/quantizing_maps.hpp"
#include "backends/cpu/recurrence.hpp"
#include "backends/cpu/rotation.hpp"
#include "backends/cpu/separable_pools.hpp"
#include "backends/cpu/softmax.hpp"
#include "base/fail.hpp"
#include "base/mapped_pages.hpp"
#include "base/stop.hpp"
#include "every_pass.hpp"
#include "ir/analysis.hpp"
#include "passes/analysis/precision_name.hpp"
#include "passes/manager.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cpu {
namespace {

using schedule::Buffer;

// So many workers that a norm's parts are short enough to be summed in floats.
constexpr passes::NormSplitting kSplitting{.workers = 1 << 16, .splits_small_norms = true, .by_channel = true};

// A thread then pools what it has written, where a share of the channels would fetch most of that from the caches of
// other cores.
std::optional<std::int64_t> lines_of_band(const ir::Graph& graph, const ir::Node& conv) {
  constexpr std::int64_t kFewestPixels = 96;
  constexpr std::int64_t kFewestElements = 1 << 15;
  const ir::Shape& images = graph.shape(conv.outputs.front());
  if (graph.likely(images[0]) > 1 || graph.likely(ir::product(images)) < kFewestElements) return std::nullopt;
  const std::int64_t height = images[2].constant();
  for (std::int64_t lines = 1; 2 * lines <= height; ++lines) {
    if (lines * images[3].constant() >= kFewestPixels && height % (2 * lines) == 0) return lines;
  }
  return std::nullopt;
}

std::optional<schedule::Demand> demand_of_map_or_scan(const ir::Graph& graph, const ir::Node& node, int slot) {
  if (node.as<ir::Map>() != nullptr) {
    std::optional<schedule::Demand> demand = demand_of_softmax(graph, node, slot);
    return demand ? demand : demand_of_sampling(graph, node, slot);
  }
  if (has_scan_kernel(graph, node)) return std::nullopt;
  return schedule::Demand{schedule::row_major(graph.type(node.outputs[0]).rank())};
}

schedule::Schedule schedule_of(ir::Graph graph, const Settings& settings, LowBitWeights& low_bit_weights) {
  const bool is_fused = settings.emulated_gpu != nullptr;
  const passes::Pins pins(settings.options.fp32_nodes, settings.exact_products);
  const auto widen = [](const Tensor& narrow, Tensor& wide) {
    storage_of(narrow.dtype(), DType::F32).read(wide.data(), narrow.data(), 1, wide.element_count());
  };
  const auto any_epilogue = [](const ir::Graph&, const ir::Node&) { return true; };
  const auto is_fusable = [](DType dtype, const ir::Expr& key_size, const ir::Expr&, const ir::Expr& /*scores*/) {
    return dtype == DType::F32 && key_size.bounds().low > 0;
  };
  const auto leaves_channels_last = [](const ir::Node& node) {
    return node.as<ir::Conv>() != nullptr || (node.as<ir::Map>() != nullptr && passes::samples(*node.body()));
  };
  using passes::Inlining;
  passes::run_pipeline(
      "cpu", graph,
      {
          {"unpack-to-floats", unpack_to_floats, !is_fused},
          {"round-weights-to-bfloats", [&](ir::Graph& g) { round_weights_to_bfloats(g, pins); },
           !is_fused && settings.options.precision == Precision::Bf16},
          {"widen-anchors",
           [&](ir::Graph& g) { passes::widen_anchors(g, widen, integer_products_in_floats(g), multiplies_bfloats); }},
          {"expand-anchors", [](ir::Graph& g) { passes::expand_anchors(g, runs_as_map); }},
          {"interpolate-by-axes", passes::interpolate_by_axes, !is_fused},
          {"rejoin-slices", passes::rejoin_slices, !is_fused},
          {"quantize-before-concats", quantize_before_concats, !is_fused},
          {"inline-elementwise", [](ir::Graph& g) { passes::inline_maps(g, Inlining::Elementwise); }, !is_fused},
          {"shrink-broadcasts", passes::shrink_broadcasts, !is_fused},
          {"inline-movement", [](ir::Graph& g) { passes::inline_maps(g, Inlining::Movement); }, !is_fused},
          {"match-attention", [&](ir::Graph& g) { passes::match_attention(g, is_fusable, {}); }, !is_fused},
          {"skip-unread-rows", passes::skip_unread_rows, !is_fused},
          {"scale-weights", passes::scale_weights, !is_fused},
          {"fuse", [&](ir::Graph& g) { passes::fuse(g, any_epilogue, Inlining::Sparing); }, !is_fused},
          {"join-extremes", join_extremes},
          {"sum-bytes-before-scaling", sum_bytes_before_scaling, !is_fused},
          {"total-windows-in-floats", total_windows_in_floats},
          {"separate-pools", separate_pools, !is_fused},
          {"split-pools", [](ir::Graph& g) { passes::split_pools_into_bands(g, lines_of_band); }, !is_fused},
          // Convolutions and samplings leave the channels innermost, where a norm's rows are scattered.
          {"split-norms", [](ir::Graph& g) { passes::split_norms(g, kSplitting); },
           !is_fused && std::ranges::any_of(graph.nodes, leaves_channels_last)},

          {"drop-casts-of-sums", drop_casts_of_sums},
      });
  low_bit_weights = feed_codes_to_products(graph);
  shrink_inputs_of_scatters(graph);
  const schedule::LayoutRule rule = layout_rule(graph);
  return schedule::assign_layouts(std::move(graph), rule, demand_of_map_or_scan);
}

void add_symbols(const ir::Expr& expr, std::set<int>& symbols) {
  ir::for_each_leaf(expr, [&](const ir::Atom& leaf) {
    if (leaf.kind == ir::AtomKind::Symbol) symbols.insert(leaf.id);
  });
}

std::set<int> symbols_of(const schedule::Schedule& schedule, const ir::Node& node) {
  std::set<int> symbols = ir::symbols_of(schedule.graph, node);
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ir::ValueId value : *values) {
      add_symbols(schedule.layout(value).offset, symbols);
      for (const ir::Expr& stride : schedule.layout(value).strides) add_symbols(stride, symbols);
    }
  }
  return symbols;
}

Tensor rearranged(const Tensor& source, const Dims& strides, std::int64_t element_count) {
  const Tensor result(source.dtype(), {element_count});
  const std::size_t size = size_of(source.dtype());
  Dims index(strides.size());
  for (std::int64_t i = 0, count = source.element_count(); i < count; ++i) {
    std::int64_t address = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) address += index[axis] * strides[axis];
    std::memcpy(static_cast<std::byte*>(result.data()) + address * size,
                static_cast<const std::byte*>(source.data()) + i * size, size);
    reference::next_index(index, source.shape());
  }
  return result;
}

}  // namespace

CpuProgram::CpuProgram(ir::Graph segment, const Settings& settings, int threads)
    : emulation_(settings.emulated_gpu ? take_gpu_plan(segment, settings) : Emulation{}),
      schedule_(schedule_of(std::move(segment), settings, low_bit_weights_)),
      hints_(settings.hints),
      threads_(threads) {
  place_constants();
  std::set<int> all;
  TilePrograms tile_programs;
  for (const ir::Node& node : schedule_.graph.nodes) {
    std::set<int> own = symbols_of(schedule_, node);
    fixed_kernels_.push_back(own.empty() ? make_kernel(node, {}, tile_programs) : nullptr);
    node_symbols_.emplace_back(own.begin(), own.end());
    all.merge(own);
  }
  for (const Buffer& buffer : schedule_.buffers) add_symbols(buffer.element_count, all);
  symbols_.assign(all.begin(), all.end());
}

void CpuProgram::place_constants() {
  for (const Buffer& buffer : schedule_.buffers) {
    std::byte*& start = constants_.emplace_back(nullptr);
    if (buffer.kind != Buffer::Kind::Constant) continue;
    const Tensor* tensor = schedule_.graph.constant(buffer.source);
    const ir::Shape& strides = schedule_.layout(buffer.source).strides;
    if (strides != ir::dense_strides(schedule_.graph.shape(buffer.source))) {
      tensor = &rearranged_constants_.emplace_back(
          rearranged(*tensor, ir::evaluate(strides, {}), ir::evaluate(buffer.element_count, {})));
    }
    start = static_cast<std::byte*>(tensor->data());
  }
}

std::shared_ptr<const Kernel> CpuProgram::make_kernel(const ir::Node& node, const ir::Bindings& symbols,
                                                      TilePrograms& tile_programs) const {
  check_stop();
  const Site site{schedule_, symbols, constants_, packed_weights_, tile_programs, threads_};
  const View output = site.view(node.outputs[0]);
  if (element_count(output.dims) == 0) return nullptr;
  if (const auto* map = node.as<ir::Map>()) {
    for (const auto make : {make_softmax_kernel, make_byte_table_kernel, make_byte_arithmetic_kernel,
                            make_byte_sum_kernel, make_quantizing_kernel, make_extremes_kernel, make_rotation_kernel}) {
      if (std::unique_ptr<Kernel> special = make(site, node)) return special;
    }
    return make_map_kernel(site, node, *map, node.inputs, output);
  }
  if (node.as<ir::Attention>() != nullptr) return make_attention_kernel(site, node);
  if (node.as<ir::Recurrence>() != nullptr) return make_recurrence_kernel(site, node);
  if (node.as<ir::Fourier>() != nullptr) return make_fourier_kernel(site, node);
  if (node.anchor() == nullptr) return make_irregular_kernel(site, node);
  const std::size_t packed_before = packed_weights_.count();
  const auto low_bit = low_bit_weights_.find(node.inputs[1]);
  std::shared_ptr<const Kernel> kernel =
      make_anchor_kernel(site, node, low_bit != low_bit_weights_.end() ? &low_bit->second : nullptr);
  const Buffer& weights = schedule_.buffer_of(node.inputs[1]);
  if (weights.kind == Buffer::Kind::Constant && packed_weights_.count() > packed_before) {
    const Tensor& unpacked = *schedule_.graph.constant(weights.source);
    drop_mapped_pages({static_cast<const std::byte*>(unpacked.data()), unpacked.byte_count()});
  }
  return kernel;
}

bool CpuProgram::fits(const schedule::MemoryPlan& memory, const ir::Bindings& symbols) const {
  for (std::size_t i = 0; i < schedule_.buffers.size(); ++i) {
    const Buffer& buffer = schedule_.buffers[i];
    if (buffer.kind != Buffer::Kind::Arena) continue;
    const std::int64_t count = element_count({ir::evaluate(buffer.element_count, symbols)});
    if (static_cast<std::size_t>(count) * size_of(buffer.dtype) != memory.sizes[i]) return false;
  }
  return true;
}

Plan CpuProgram::plan(const ir::Bindings& symbols, const Plan* earlier) const {
  Plan plan{.kernels = fixed_kernels_, .symbols = symbols};
  plan.memory = earlier != nullptr && fits(earlier->memory, symbols) ? earlier->memory
                                                                     : schedule::plan_memory(schedule_, symbols);
  const auto is_unchanged = [&](int symbol) { return symbols[symbol] == earlier->symbols[symbol]; };
  TilePrograms tile_programs;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    std::shared_ptr<const Kernel>& kernel = plan.kernels[i];
    if (earlier != nullptr && std::ranges::all_of(node_symbols_[i], is_unchanged)) kernel = earlier->kernels[i];
    if (!kernel) kernel = make_kernel(schedule_.graph.nodes[i], symbols, tile_programs);
    if (kernel) plan.scratch_bytes = std::max(plan.scratch_bytes, kernel->scratch_bytes());
  }
  return plan;
}

void CpuProgram::place_buffers(const Plan& plan, const Arguments& arguments, std::byte* arena,
                               std::vector<std::byte*>& buffers) const {
  buffers = constants_;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = schedule_.buffers[i];
    switch (buffer.kind) {
      case Buffer::Kind::Input: buffers[i] = static_cast<std::byte*>(arguments.inputs[buffer.source]); break;
      case Buffer::Kind::Output: buffers[i] = static_cast<std::byte*>(arguments.outputs[buffer.source]); break;
      case Buffer::Kind::Arena: buffers[i] = arena + plan.memory.offsets[i]; break;
      case Buffer::Kind::Constant: break;
    }
  }
}

KernelInfo CpuProgram::describe(std::size_t node, const ir::Bindings& symbols, const Kernel* kernel) const {
  const ir::Node& described = schedule_.graph.nodes[node];
  const auto dims = [&](ir::ValueId value) { return to_string(ir::evaluate(schedule_.graph.shape(value), symbols)); };
  std::string detail = dims(described.outputs[0]);
  if (described.anchor() != nullptr) {
    detail = fmt::format("{} by {} to {}", dims(described.inputs[0]), dims(described.inputs[1]), detail);
  }
  if (kernel != nullptr) detail += ", " + kernel->tactic();
  std::string precision = passes::precision_name(schedule_.graph, described);
  if (multiplies_bfloats(schedule_.graph, described)) precision = passes::precision_name(DType::BF16);
  if (described.anchor() != nullptr && emulation_.precisions.contains(described.origins)) {
    precision = emulation_.precisions.at(described.origins);
  }
  return {std::string(ir::name_of(described.primitive)), "cpu", detail, described.origins, precision};
}

std::vector<KernelInfo> CpuProgram::kernels() const {
  std::vector<KernelInfo> all;
  all.reserve(fixed_kernels_.size());
  for (std::size_t i = 0; i < fixed_kernels_.size(); ++i) all.push_back(describe(i, hints_, fixed_kernels_[i].get()));
  return all;
}

std::size_t CpuProgram::arena_bytes(const ir::Bindings& symbols) const {
  return schedule::plan_memory(schedule_, symbols).arena_bytes;
}

}  // namespace smelt::backends::cpu

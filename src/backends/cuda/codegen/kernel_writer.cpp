#include "backends/cuda/codegen/kernel_writer.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "passes/analysis/precision_name.hpp"
#include "passes/precision/overflow.hpp"

namespace smelt::backends::cuda {

std::string_view element_name(DType dtype) {
  switch (dtype) {
    case DType::F32: return "float";
    case DType::F64: return "double";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F8E4M3FN: return "f8e4m3fn";
    case DType::F8E4M3FNUZ: return "f8e4m3fnuz";
    case DType::F8E5M2: return "f8e5m2";
    case DType::F8E5M2FNUZ: return "f8e5m2fnuz";
    case DType::F8E8M0: return "f8e8m0";
    case DType::F4E2M1: return "f4e2m1";
    case DType::Bool: return "boolean";
    case DType::I2: return "i2";
    case DType::U2: return "u2";
    case DType::I4: return "i4";
    case DType::U4: return "u4";
    case DType::I8: return "i8";
    case DType::U8: return "u8";
    case DType::I16: return "i16";
    case DType::U16: return "u16";
    case DType::I32: return "i32";
    case DType::U32: return "u32";
    case DType::I64: return "i64";
    case DType::U64: return "u64";
    case DType::String: break;
  }
  fail(ErrorKind::Internal, "a GPU kernel cannot hold {}", name_of(dtype));
}

std::string_view register_name(DType dtype) {
  return dtype == DType::Bool ? "bool" : element_name(ir::register_type(dtype));
}

std::string describe(const ir::Graph& graph, ir::ValueId value) {
  return std::string(name_of(graph.dtype(value))) + ir::to_string(graph.shape(value));
}

std::string constants(std::initializer_list<std::pair<const char*, std::int64_t>> named) {
  std::string text;
  for (const auto& [name, value] : named) text += fmt::format("static constexpr int {} = {};\n", name, value);
  return text;
}

std::string flags(std::initializer_list<std::pair<const char*, bool>> named) {
  std::string text;
  for (const auto& [name, value] : named) text += fmt::format("static constexpr bool {} = {};\n", name, value);
  return text;
}

std::string member(std::string_view signature, std::string_view body) {
  return fmt::format("static SMELT_DEVICE {} {{\n{}}}\n", signature, body);
}

std::string getter(std::string_view type, std::string_view name, std::string_view value) {
  return member(fmt::format("{} {}(const Args& a)", type, name), fmt::format("return {};", value));
}

KernelWriter::KernelWriter(const Lowering& lowering, std::string name, bool is_open)
    : lowering_(&lowering), is_open_(is_open) {
  kernel_.info = {std::move(name), "cuda", "", lowering.node.origins,
                  passes::precision_name(lowering.graph(), lowering.node)};
  find_watched();
}

void KernelWriter::go_on_to(const Lowering& next) {
  lowering_ = &next;
  std::ranges::copy(next.node.origins, std::back_inserter(kernel_.info.nodes));
  find_watched();
}

void KernelWriter::find_watched() {
  watched_ = -1;
  for (const ir::ValueId output : lowering_->node.outputs) {
    if (passes::may_overflow(lowering_->graph(), lowering_->node, output)) watched_ = output;
  }
}

void KernelWriter::multiplies_on_tensor_cores() {
  if (kernel_.info.precision == "fp32") kernel_.info.precision = "tf32";
}

Operand KernelWriter::operand(const schedule::Layout& layout) const {
  const schedule::Buffer& buffer = lowering_->schedule.buffers[static_cast<std::size_t>(layout.buffer)];
  Operand operand{{Address::Space::Buffer, layout.buffer}, buffer.dtype, {}, buffer.element_count};
  if (buffer.kind == schedule::Buffer::Kind::Constant) {
    operand =
        repacked(buffer.source, buffer.dtype, lowering_->schedule.layout(buffer.source).strides, buffer.element_count);
  }
  operand.base.byte_offset = layout.offset * static_cast<std::int64_t>(size_of(buffer.dtype));
  operand.strides = layout.strides;
  return operand;
}

Operand KernelWriter::repacked(ir::ValueId value, DType dtype, const ir::Shape& strides, const ir::Expr& element_count,
                               std::optional<int> interleaved_axis) const {
  const int id = lowering_->compilation.weights.add(
      {*lowering_->graph().constant(value), dtype, ir::evaluate(strides, {}), element_count.constant(),
       interleaved_axis, lowering_->graph().values[static_cast<std::size_t>(value)].blend});
  return {{Address::Space::Weight, id}, dtype, strides, element_count};
}

std::string KernelWriter::pointer(const Operand& operand) {
  if (!operand.pointer.empty()) return operand.pointer;
  const auto position = std::ranges::find(kernel_.pointers, operand.base) - kernel_.pointers.begin();
  if (position == std::ssize(kernel_.pointers)) {
    kernel_.pointers.push_back(operand.base);
    pointer_types_.emplace_back(element_name(operand.dtype));
    note_range(operand.element_count);
  }
  return fmt::format("a.p{}", position);
}

std::string KernelWriter::tensor_map(TensorMapSpec spec) {
  kernel_.maps.push_back(std::move(spec));
  return fmt::format("a.m{}", kernel_.maps.size() - 1);
}

std::string KernelWriter::add_scalar(const ir::Expr& value) {
  const auto position = std::ranges::find(kernel_.scalars, value) - kernel_.scalars.begin();
  if (position == std::ssize(kernel_.scalars)) kernel_.scalars.push_back(value);
  return fmt::format("a.n{}", position);
}

std::string KernelWriter::scalar(const ir::Expr& value) {
  if (!value.is_constant()) return add_scalar(value);
  if (value.constant() == INT64_MIN) return "i64(1ull << 63)";
  return is_open_ ? marked(OpenAs::Size, value.constant()) : std::to_string(value.constant());
}

std::string KernelWriter::divisor(const ir::Expr& value, std::string_view type) {
  const bool has_reciprocal = is_open_ && value.is_constant() && value.constant() > 0 && value.constant() <= INT32_MAX;
  return has_reciprocal ? marked(OpenAs::Divisor, value.constant()) : fmt::format("{}({})", type, scalar(value));
}

std::string KernelWriter::at_most(const char* name, std::int64_t value) const {
  return fmt::format("static constexpr int {} = {};\n", name,
                     is_open_ ? marked(OpenAs::Least, value) : std::to_string(value));
}

std::string KernelWriter::real(float value) {
  return fmt::format("bit_cast<float>(u32({}))", add_scalar(std::int64_t{std::bit_cast<std::uint32_t>(value)}));
}

std::string KernelWriter::fault(const std::string& message) {
  std::string where;
  for (const std::string& origin : lowering_->node.origins) where += (where.empty() ? "" : ", ") + origin;
  std::vector<std::string>& faults = lowering_->compilation.faults;
  const std::string text = where.empty() ? message : where + ": " + message;
  const auto code = std::ranges::find(faults, text) - faults.begin() + 1;
  if (code > std::ssize(faults)) faults.push_back(text);
  // The code is an argument, so that kernels that differ in nothing else compile once.
  const std::string flag = pointer({{Address::Space::Fault}, DType::U32});
  return fmt::format("report_fault({}, {});", flag, add_scalar(code));
}

std::string KernelWriter::tickets() {
  std::vector<const ir::Node*>& holders = lowering_->compilation.ticket_holders;
  const auto position = std::ranges::find(holders, &lowering_->node) - holders.begin();
  if (position == std::ssize(holders)) holders.push_back(&lowering_->node);
  return pointer({{Address::Space::Tickets, 0, 4 * position * lowering_->compilation.tickets_of_node()}, DType::U32});
}

std::string KernelWriter::define_watch() {
  if (watched_ < 0) return "using Watch = NoWatch;\nSMELT_DEVICE Watch watch() const { return {}; }\n";
  return fmt::format(
      "using Watch = OverflowWatch<{}>;\nSMELT_DEVICE Watch watch() const {{ const Args& a = *this; return {}; }}\n",
      element_name(lowering_->graph().dtype(watched_)), watch_arguments(watched_));
}

std::string KernelWriter::watch_arguments(ir::ValueId narrowed) {
  const ir::Narrowing& narrowing = *lowering_->graph().values[static_cast<std::size_t>(narrowed)].narrowing;
  std::vector<ir::Narrowing>& watched = lowering_->compilation.watched;
  const auto position = std::ranges::find(watched, narrowing.tensor, &ir::Narrowing::tensor) - watched.begin();
  if (position == std::ssize(watched)) watched.push_back(narrowing);
  // The flag's place is in its pointer, so that layers which differ in nothing else compile and are tuned once.
  const std::string fault = pointer({{Address::Space::Fault}, DType::U32});
  const std::string flag = pointer({{Address::Space::Fault, 0, 4 * (1 + position)}, DType::U32});
  return fmt::format("{{{}, {}}}", fault, flag);
}

std::string KernelWriter::watch_of(const ir::Node& node) {
  const ir::ValueId value = node.outputs.front();
  if (!passes::may_overflow(lowering_->graph(), node, value)) return "";
  return fmt::format("OverflowWatch<{}>{}", element_name(lowering_->graph().dtype(value)), watch_arguments(value));
}

std::string KernelWriter::watch_hook() {
  const std::string watch = watch_of(lowering_->node);
  return getter("auto", "watch", watch.empty() ? "NoWatch{}" : watch);
}

void KernelWriter::note_range(const ir::Expr& value) {
  if (value.bounds().low > -kNarrowIndexLimit && value.bounds().high < kNarrowIndexLimit) return;
  always_wide_ |= value.is_constant();
  if (std::ranges::find(kernel_.index_ranges, value) == kernel_.index_ranges.end())
    kernel_.index_ranges.push_back(value);
}

std::string KernelWriter::prefetch_maps_hook() const {
  std::string calls;
  for (std::size_t i = 0; i < kernel_.maps.size(); ++i) calls += fmt::format(" prefetch_map(a.m{});", i);
  return member("void prefetch_maps(const Args& a)", calls);
}

Kernel KernelWriter::finish(std::string_view header, const std::string& body, const Launch& launch,
                            std::string detail) {
  std::string& source = kernel_.source;
  const std::string watch = define_watch();
  source = fmt::format("#include \"overflow.cuh\"\n#include \"{}\"\nusing namespace smelt;\nstruct Args {{\n", header);
  for (std::size_t i = 0; i < kernel_.maps.size(); ++i) source += fmt::format("TensorMap m{};\n", i);
  for (std::size_t i = 0; i < pointer_types_.size(); ++i) source += fmt::format("{}* p{};\n", pointer_types_[i], i);
  source += "i64 backwards;\nu64 condition;\nconst Args* newer;\n" + watch + "};\nusing Watch = Args::Watch;\n" +
            definitions_ + "template <class I>\nSMELT_DEVICE void run(const Args& a) {\n" + body + "}\n";
  declare_further_scalars(source, 0, kernel_.scalars.size());

  const auto add_entry = [&](const char* name, const char* index_type) {
    source += fmt::format(
        "extern \"C\" __global__ void __launch_bounds__({}{}) {}{}(const SMELT_IN_PLACE Args a) {{ run<{}>({}); }}\n",
        launch.threads, launch.resident_blocks > 0 ? fmt::format(", {}", launch.resident_blocks) : "",
        launch.cluster > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", launch.cluster) : "", name, index_type,
        launch.takes_newer_arguments ? "newest(a)" : "a");
  };
  // A tensor-core kernel indexes little by itself, so one entry that is always right beats compiling it twice.
  always_wide_ |= launch.shared_bytes > 0 && !kernel_.index_ranges.empty();
  if (always_wide_) kernel_.index_ranges.clear();
  add_entry(kEntryName, always_wide_ ? "i64" : "i32");
  if (!kernel_.index_ranges.empty()) add_entry(kWideEntryName, "i64");

  kernel_.blocks = launch.blocks;
  kernel_.threads = launch.threads;
  kernel_.is_cooperative = launch.is_cooperative;
  kernel_.takes_newer_arguments = launch.takes_newer_arguments;
  kernel_.shared_bytes = launch.shared_bytes;
  kernel_.info.detail = std::move(detail);
  return std::move(kernel_);
}

void declare_further_scalars(std::string& source, std::size_t first, std::size_t count) {
  std::string members;
  for (std::size_t i = first; i < first + count; ++i) members += fmt::format("i64 n{};\n", i);
  source.insert(source.find("i64 backwards;"), members);
}

}  // namespace smelt::backends::cuda

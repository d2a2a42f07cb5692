#include "backends/cpu/onednn/onednn.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <utility>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/packed_weights.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cpu {
namespace {

using Desc = dnnl::memory::desc;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::data_type type_of(const View& view) {
  switch (view.dtype) {
    case DType::U8: return dnnl::memory::data_type::u8;
    case DType::I8: return dnnl::memory::data_type::s8;
    case DType::I32: return dnnl::memory::data_type::s32;
    default: return dnnl::memory::data_type::f32;
  }
}

Desc strided(const View& view) { return {view.dims, type_of(view), view.strides}; }
Desc any_format(const View& view) { return {view.dims, type_of(view), dnnl::memory::format_tag::any}; }

// oneDNN 3 made descriptors opaque and dropped the separate descriptor of the operation.
#if DNNL_VERSION_MAJOR >= 3
template <class Primitive, class... Args>
dnnl::primitive_desc describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  return typename Primitive::primitive_desc(engine(), args..., attributes);
}

std::vector<Dims> format_fields(const Desc& desc) {
  return {desc.get_strides(), desc.get_padded_dims(), desc.get_inner_blks(), desc.get_inner_idxs()};
}
#else
template <class Primitive, class... Args>
dnnl::primitive_desc describe(const dnnl::primitive_attr& attributes, const Args&... args) {
  return typename Primitive::primitive_desc(typename Primitive::desc(args...), attributes, engine());
}

std::vector<Dims> format_fields(const Desc& desc) {
  const dnnl_blocking_desc_t& blocks = desc.data.format_desc.blocking;  // NOLINT(*-union-access)
  const auto first = [](const dnnl_dims_t& values, int count) { return Dims(&values[0], &values[count]); };
  return {first(blocks.strides, desc.data.ndims), first(desc.data.padded_dims, desc.data.ndims),
          first(blocks.inner_blks, blocks.inner_nblks), first(blocks.inner_idxs, blocks.inner_nblks)};
}
#endif

std::string format_name(const Desc& desc) {
  // The size tells whether sums that compensate for a signed input follow the weights.
  std::string name = fmt::format("oneDNN {}", desc.get_size());
  for (const Dims& field : format_fields(desc)) name += " " + to_string(field);
  return name;
}

// The stride of an axis of one element is arbitrary, but oneDNN recognises formats by their strides.
void tidy_unit_strides(View& view, const schedule::AxisOrder& order) {
  std::int64_t dense = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (view.dims[*axis] == 1) view.strides[*axis] = dense;
    dense = std::max(dense, view.strides[*axis] * view.dims[*axis]);
  }
}

// [groups, outputs, inputs, taps...], without the groups if there is one.
void regroup_filters(View& weights, const ir::Conv& conv) {
  if (conv.groups > 1) {
    weights.dims[0] /= conv.groups;
    weights.strides.insert(weights.strides.begin(), weights.strides[0] * weights.dims[0]);
    weights.dims.insert(weights.dims.begin(), conv.groups);
  }
  if (conv.transposed) {
    const std::size_t first = conv.groups > 1 ? 1 : 0;
    std::swap(weights.dims[first], weights.dims[first + 1]);
    std::swap(weights.strides[first], weights.strides[first + 1]);
  }
}

dnnl::primitive_desc describe_conv(AnchorProblem& problem, const dnnl::primitive_attr& attributes) {
  const ir::Conv& conv = *problem.conv;
  const Dims& wide = (conv.transposed ? problem.output : problem.input).dims;
  const Dims& narrow = (conv.transposed ? problem.input : problem.output).dims;
  Dims gaps;
  Dims far_pads;
  for (std::size_t i = 0; i < conv.strides.size(); ++i) {
    const std::int64_t reach = (problem.weights.dims[i + 2] - 1) * conv.dilations[i] + 1;
    const std::int64_t far = (narrow[i + 2] - 1) * conv.strides[i] + reach - wide[i + 2] - problem.pads[i];
    if (problem.pads[i] < 0 || far <= -conv.strides[i] || std::max(problem.pads[i], far) >= reach) return {};
    gaps.push_back(conv.dilations[i] - 1);
    far_pads.push_back(conv.transposed ? far : std::max<std::int64_t>(far, 0));
  }
  const schedule::AxisOrder order = schedule::channels_last(static_cast<int>(wide.size()));
  tidy_unit_strides(problem.input, order);
  tidy_unit_strides(problem.output, order);
  regroup_filters(problem.weights, conv);
  const auto make = [&]<class Primitive>(dnnl::algorithm algorithm) {
    return describe<Primitive>(attributes, dnnl::prop_kind::forward_inference, algorithm, strided(problem.input),
                               any_format(problem.weights), problem.bias ? strided(*problem.bias) : Desc(),
                               strided(problem.output), conv.strides, gaps, problem.pads, far_pads);
  };
  return conv.transposed ? make.operator()<dnnl::deconvolution_forward>(dnnl::algorithm::deconvolution_direct)
                         : make.operator()<dnnl::convolution_forward>(dnnl::algorithm::convolution_direct);
}

class OnednnKernel : public Kernel {
 public:
  OnednnKernel(const Site& site, AnchorProblem problem, dnnl::primitive_desc description)
      : problem_(std::move(problem)), description_(std::move(description)), primitive_(description_) {
    const Desc wanted = description_.weights_desc();
    if (wanted == strided(problem_.weights)) return;
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), strided(problem_.weights), engine(), wanted));
    if (!site.is_constant(problem_.weights)) return;
    packed_ = site.packed_weights.get(problem_.weights, format_name(wanted), [&] {
      const Tensor packed = allocate_bytes(wanted.get_size());
      pack({site.constants}, packed.data());
      return packed;
    });
    reorder_ = {};
  }

  void run(const Memory& memory) const override {
    void* weights = packed_ ? packed_->data() : problem_.weights.data<void>(memory);
    if (reorder_) {
      weights = memory.scratch + scratchpad_bytes();
      pack(memory, weights);
    }
    std::unordered_map<int, dnnl::memory> args{
        {DNNL_ARG_SRC, {description_.src_desc(), engine(), problem_.input.data<void>(memory)}},
        {DNNL_ARG_WEIGHTS, {description_.weights_desc(), engine(), weights}},
        {DNNL_ARG_DST, {description_.dst_desc(), engine(), problem_.output.data<void>(memory)}},
        {DNNL_ARG_SCRATCHPAD, {description_.scratchpad_desc(), engine(), memory.scratch}}};
    if (problem_.bias) args[DNNL_ARG_BIAS] = {strided(*problem_.bias), engine(), problem_.bias->data<void>(memory)};
    execute(primitive_, args);
  }

  std::size_t scratch_bytes() const override {
    return scratchpad_bytes() + (reorder_ ? description_.weights_desc().get_size() : 0);
  }
  std::string tactic() const override { return std::string("oneDNN ") + description_.impl_info_str(); }

 private:
  static void execute(const dnnl::primitive& primitive, const std::unordered_map<int, dnnl::memory>& args) {
    try {
      dnnl::stream stream(engine());
      primitive.execute(stream, args);
      stream.wait();
    } catch (const dnnl::error& error) {
      fail(ErrorKind::Internal, "oneDNN failed: {}", error.what());
    }
  }

  void pack(const Memory& memory, void* to) const {
    execute(reorder_, {{DNNL_ARG_FROM, {strided(problem_.weights), engine(), problem_.weights.data<void>(memory)}},
                       {DNNL_ARG_TO, {description_.weights_desc(), engine(), to}}});
  }

  std::size_t scratchpad_bytes() const {
    return round_up(static_cast<std::int64_t>(description_.scratchpad_desc().get_size()), 64);
  }

  AnchorProblem problem_;
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  std::optional<Tensor> packed_;
  dnnl::primitive reorder_;  ///< Set if the weights change, and so must be packed in each run.
};

bool has_plain_strides(const View& view) {
  for (std::size_t axis = 0; axis < view.dims.size(); ++axis) {
    if (view.dims[axis] > 1 && view.strides[axis] <= 0) return false;
  }
  return true;
}

std::unique_ptr<Kernel> make_conv(const Site& site, AnchorProblem problem,
                                  const std::function<bool(std::string_view routine)>& trusts) {
  if (!has_plain_strides(problem.input) || !has_plain_strides(problem.weights)) return nullptr;
  try {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    dnnl::primitive_desc description = describe_conv(problem, attributes);
    if (!description || !trusts(description.impl_info_str())) return nullptr;
    return std::make_unique<OnednnKernel>(site, std::move(problem), std::move(description));
  } catch (const dnnl::error&) {
    return nullptr;  // It refuses some geometries and strides.
  }
}

bool mentions(std::string_view routine, std::string_view word) { return routine.find(word) != std::string_view::npos; }

// A product with one matrix of weights, as a pointwise convolution over a line of pixels.
std::optional<AnchorProblem> as_convolution(AnchorProblem problem) {
  static const ir::Conv pointwise{{}, {1}, {1}, {0}};
  View& weights = problem.weights;
  if (weights.dims.size() != 2) return std::nullopt;
  weights.dims = {weights.dims[1], weights.dims[0], 1};
  weights.strides = {weights.strides[1], weights.strides[0], 1};
  for (View* view : {&problem.input, &problem.output}) {
    const std::optional<MatrixView> matrix = MatrixView::of(*view, false);
    if (!matrix) return std::nullopt;
    const std::int64_t columns = view->dims.back();
    const std::int64_t rows = element_count(view->dims) / columns;
    view->dims = {1, columns, rows};
    view->strides = {rows * matrix->row_step, 1, matrix->row_step};
  }
  problem.conv = &pointwise;
  problem.pads = {0};
  return problem;
}

struct WeightBounds {
  std::int64_t element = 0;
  std::int64_t filter = 0;  ///< On the sum of the magnitudes of one output's weights.
};

WeightBounds bounds_of(const Site& site, const View& filters) {
  const Tensor bounds = site.packed_weights.get(filters, "bounds", [&] {
    const auto* first = filters.data<const std::int8_t>({site.constants});
    std::vector<std::int64_t> offsets(element_count(filters.dims) / filters.dims[0]);
    for (std::int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = offset_of(filters, filters.dims.size(), i);
    WeightBounds found;
    for (std::int64_t output = 0; output < filters.dims[0]; ++output) {
      std::int64_t total = 0;
      for (const std::int64_t offset : offsets) {
        const std::int64_t size = std::abs(first[output * filters.strides[0] + offset]);
        found.element = std::max(found.element, size);
        total += size;
      }
      found.filter = std::max(found.filter, total);
    }
    const Tensor both(DType::I64, {2});
    std::ranges::copy(std::array{found.element, found.filter}, both.elements<std::int64_t>().begin());
    return both;
  });
  return {bounds.elements<std::int64_t>()[0], bounds.elements<std::int64_t>()[1]};
}

}  // namespace

std::unique_ptr<Kernel> make_onednn_kernel(const Site& site, const AnchorProblem& problem) {
  return make_conv(site, problem, [](std::string_view routine) { return !mentions(routine, "ref"); });
}

std::unique_ptr<Kernel> make_onednn_integer_kernel(const Site& site, const AnchorProblem& problem, bool may_round) {
  if (problem.weights.dtype != DType::I8 || !site.is_constant(problem.weights)) return nullptr;
  const std::optional<AnchorProblem> conv = problem.conv != nullptr ? problem : as_convolution(problem);
  if (!conv) return nullptr;
  const WeightBounds bounds = bounds_of(site, conv->weights);
  if (bounds.filter * UINT8_MAX > (may_round ? INT32_MAX / 2 : 1 << 24)) return nullptr;
  // Without VNNI, pairs of products are added in 16 bits with saturation, and a signed input halves the weights.
  const bool pairs_fit = problem.input.dtype == DType::U8 && 2 * bounds.element * UINT8_MAX <= INT16_MAX;
  return make_conv(site, *conv, [&](std::string_view routine) {
    return mentions(routine, "vnni") || mentions(routine, "amx") || (pairs_fit && mentions(routine, "jit_"));
  });
}

Finding diagnose_onednn() {
  const dnnl::version_t* version = dnnl::version();
  return {"oneDNN", true, fmt::format("{}.{}.{}", version->major, version->minor, version->patch)};
}

}  // namespace smelt::backends::cpu

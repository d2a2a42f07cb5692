#include "decoder/sampler.hpp"

#include <algorithm>
#include <cfloat>

#include "base/notice.hpp"

namespace smelt::decoder {
namespace {

constexpr std::size_t kMostCompiled = 8;

/// SplitMix64's output for a state.
std::uint64_t mixed(std::uint64_t state) {
  state += 0x9E3779B97F4A7C15;
  state = (state ^ state >> 30U) * 0xBF58476D1CE4E5B9;
  state = (state ^ state >> 27U) * 0x94D049BB133111EB;
  return state ^ state >> 31U;
}

void fill_noise(const Tensor& noise, std::uint64_t seed, const Dims& draws) {
  const auto count = static_cast<std::size_t>(noise.shape()[1]);
  for (std::size_t row = 0; row < draws.size(); ++row) {
    std::uint64_t state = mixed(mixed(mixed(seed) + row) + static_cast<std::uint64_t>(draws[row]));
    for (float& number : noise.elements<float>().subspan(row * count, count)) {
      number = (static_cast<float>(mixed(state++) >> 41U) + 0.5F) * 0x1p-23F;
    }
  }
}

float positive_float(double number) { return static_cast<float>(std::clamp<double>(number, FLT_MIN, FLT_MAX)); }

}  // namespace

Sampler::Sampler(const Stream& stream, const LoadOptions& options) : stream_(stream) {
  build_.device = to_string(stream.device());
  build_.threads = 1;
  build_.precision = Precision::Fp32;
  build_.cache = options.cache;
  build_.cache_dir = options.cache_dir;
}

Sampler::Compiled& Sampler::compiled_for(const SamplerForm& form, const GenerateOptions& options) {
  if (const auto found = std::ranges::find(compiled_, form, &Compiled::form); found != compiled_.end()) {
    compiled_.splice(compiled_.begin(), compiled_, found);
    return compiled_.front();
  }
  const std::string model = sampler_model(form);
  std::optional<Engine> engine;
  try {
    engine = build(std::as_bytes(std::span(model)), build_);
  } catch (const Error& error) {
    // A saved engine may run where no kernel can be compiled.
    if (error.kind() != ErrorKind::Device || build_.device == "cpu") throw;
    notify({.on_notice = options.on_notice}, std::string("sampling on the CPU, which is slower: ") + error.what());
    build_.device = "cpu";
    return compiled_for(form, options);
  }
  if (compiled_.size() == kMostCompiled) compiled_.pop_back();
  return compiled_.emplace_front(Compiled{form, engine->device(), engine->create_context()});
}

void Sampler::choose(const Tensor& logits, const Tensor& tokens, const GenerateOptions& options, const Dims& draws) {
  SamplerForm form{logits.dtype(), tokens.dtype(), logits.shape()[1], options.temperature > 0 && options.top_k != 1};
  if (form.draws && options.top_k < form.vocabulary) form.top_k = options.top_k;
  form.has_top_p = form.draws && options.top_p < 1;
  auto& [own_form, device, context, feeds, run] = compiled_for(form, options);
  const bool is_apart = device != stream_.device();
  const Stream& stream = is_apart ? host_ : stream_;
  if (form.draws) {
    const auto fill = [&](std::size_t position, const Tensor& tensor) {
      if (position == 1) return fill_noise(tensor, options.seed.value(), draws);
      tensor.elements<float>()[0] = positive_float(options.temperature);
      tensor.elements<float>()[1] = positive_float(options.top_p);
    };
    const std::vector<Tensor> sent =
        (is_apart ? to_host_ : to_device_)
            .send(stream, {{DType::F32, {2}}, {DType::F32, {std::ssize(draws), form.noise_count()}}}, fill);
    feeds["settings"] = sent[0];
    feeds["noise"] = sent[1];
  }
  if (!is_apart) {
    run.stream = stream.run_options().stream;
    run.outputs_on_device = true;
    feeds["logits"] = logits;
    run.outputs["tokens"] = tokens;
    context.run_into(feeds, run);
    if (form.draws) to_device_.mark_as_read(stream);
    return;
  }
  const Tensor on_host(logits.dtype(), logits.shape());
  stream_.copy(on_host, logits);
  stream_.synchronize();
  feeds["logits"] = on_host;
  stream_.copy(tokens, std::get<Tensor>(context.run(feeds).front()));
}

}  // namespace smelt::decoder

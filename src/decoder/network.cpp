#include "decoder/network.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "smelt/memory.hpp"

namespace smelt::decoder {
namespace {

constexpr std::int64_t kDefaultMaxLength = 2048;
// A mask that may end in zeros widens by this much, so that the steps between have one shape and replay one graph.
constexpr std::int64_t kMaskStride = 64;

/// Whether the runtime reads the input on the host, where having it on the device would cost a wait.
bool steers(Role role) { return role == Role::UsesCache || role == Role::TotalLength || role == Role::LogitCount; }

bool is_mask(const Port& port) { return port.name.ends_with("attention_mask"); }

Tensor ones(DType dtype, const Dims& shape) {
  return tensor_of(dtype, shape, Dims(static_cast<std::size_t>(element_count(shape)), 1));
}

std::int64_t choose_max_length(std::int64_t given, std::optional<std::int64_t> capacity) {
  if (given < 0 || given > INT32_MAX) fail(ErrorKind::Usage, "max_length cannot be {}", given);
  if (capacity && given > *capacity) {
    fail(ErrorKind::Usage, "max_length is {}, but the model fixes its cache at {} tokens", given, *capacity);
  }
  return given > 0 ? given : capacity.value_or(kDefaultMaxLength);
}

/// Returns the shape of the first of them.
Dims check_encoder_inputs(const Feeds& inputs, const std::vector<Port>& ports, std::int64_t batch) {
  if (ports.empty() && !inputs.empty())
    fail(ErrorKind::Input, "encoder_inputs are given, but the model has no encoder");
  for (const auto& input : inputs) input_named(ports, input.first);
  Dims first;
  for (const Port& port : ports) {
    const auto found = inputs.find(port.name);
    const Tensor* tensor = found != inputs.end() ? std::get_if<Tensor>(&found->second) : nullptr;
    if (tensor == nullptr && (is_mask(port) || port.has_default || port.is_optional)) continue;
    if (tensor == nullptr) fail(ErrorKind::Input, "the model has an encoder, so encoder_inputs needs '{}'", port.name);
    check_shape(port, tensor->shape());
    if (tensor->shape().size() < 2 || tensor->shape().front() != batch) {
      fail(ErrorKind::Input, "the encoder's input '{}' is {}, but needs a row for each of the {} prompts", port.name,
           to_string(tensor->shape()), batch);
    }
    if (first.empty()) first = tensor->shape();
  }
  return first;
}

}  // namespace

Network::Part::Part(const Engine& own)
    : engine(own),
      context(own.create_context()),
      ports(recognise(own.inputs(), own.outputs())),
      cache_of_output(own.outputs().size()),
      other_outputs(own.outputs().size()) {}

Network::Network(const Stream& stream, DecoderEngines engines, std::int64_t max_length)
    : stream_(stream),
      engines_(std::move(engines)),
      decoder_(engines_.decoder),
      form_(cache_form_of(decoder_.engine, ports())),
      max_length_(choose_max_length(max_length, ports().fixed_capacity())),
      capacity_(ports().fixed_capacity().value_or(max_length_)),
      stores_(ports().caches.size()),
      placing_(stream.run_options()),
      steady_(stream.run_options()) {
  for (const std::optional<Engine>& other : {engines_.prompt, engines_.encoder}) {
    if (!other || other->device() == stream.device()) continue;
    fail(ErrorKind::Usage, "the decoder runs on {}, but another part of the model on {}", to_string(stream.device()),
         to_string(other->device()));
  }
  link_outputs(decoder_);
  if (engines_.prompt) link_outputs(prompt_.emplace(*engines_.prompt));
  const Port* states = (prompt_ ? *prompt_ : decoder_).ports.find(Role::EncoderStates);
  if (engines_.encoder) {
    encoder_ = engines_.encoder->create_context();
    encoder_inputs_ = engines_.encoder->inputs();
  } else if (states != nullptr) {
    encoder_inputs_ = {*states};
    if (const Port* mask = ports().find(Role::EncoderMask)) encoder_inputs_.push_back(*mask);
  }
  check_encoder_caches();
  const auto is_in_place = [&](std::optional<std::size_t> cache) {
    return cache && !form_.grows[*cache] && !ports().caches[*cache].is_of_encoder;
  };
  is_steady_ =
      ports().logits.shape && !stores_.empty() &&
      std::ranges::count_if(decoder_.cache_of_output, is_in_place) + 1 == std::ssize(decoder_.engine.outputs());
}

void Network::link_outputs(Part& part) const {
  const std::vector<Port>& outputs = part.engine.outputs();
  if (&part != &decoder_ && !part.ports.caches.empty()) {
    fail(ErrorKind::Usage, "the engine for prompts must take no past, but has '{}'", part.ports.caches[0].past.name);
  }
  for (std::size_t i = 0; i < ports().caches.size(); ++i) {
    const Cache& cache = ports().caches[i];
    if (const Port* present = present_of(cache.past, outputs)) {
      part.cache_of_output[static_cast<std::size_t>(present - outputs.data())] = i;
    } else if (!cache.is_of_encoder) {
      fail(ErrorKind::Usage, "the engine for prompts has no output for the cache '{}'", cache.past.name);
    }
  }
}

void Network::check_encoder_caches() const {
  const Part& first = prompt_ ? *prompt_ : decoder_;
  for (const Cache& cache : ports().caches) {
    if (!cache.is_of_encoder || (engines_.encoder && present_of(cache.past, engines_.encoder->outputs()))) continue;
    if (first.ports.find(Role::EncoderStates) && present_of(cache.past, first.engine.outputs())) continue;
    fail(ErrorKind::Unsupported,
         "nothing computes the decoder's input '{}': a split export also needs its decoder that takes no past",
         cache.past.name);
  }
}

std::size_t Network::cache_bytes(std::int64_t length) const {
  std::size_t bytes = 0;
  for (const Cache& cache : ports().caches) {
    Dims shape = cache.shape(batch_, 0);
    if (cache.length_axis) shape[*cache.length_axis] = cache.is_of_encoder ? encoder_length_ : length;
    bytes += static_cast<std::size_t>(element_count(shape)) * size_of(cache.past.dtype);
  }
  return bytes;
}

void Network::listen(const GenerateOptions& options) {
  placing_.should_stop = steady_.should_stop = options.should_stop;
  placing_.on_notice = steady_.on_notice = options.on_notice;
}

void Network::encode(Feeds inputs, std::int64_t batch, const GenerateOptions& options) {
  const Dims shape = check_encoder_inputs(inputs, encoder_inputs_, batch);
  if (shape.empty()) return;
  // The caller's tensors do not last.
  const auto keep = [&](const Tensor& tensor) {
    Tensor kept = allocate(tensor.dtype(), tensor.shape(), stream_.device());
    copy(kept, tensor);
    return kept;
  };
  std::optional<Tensor> mask;
  for (const Port& port : encoder_inputs_) {
    if (!is_mask(port)) continue;
    Value& value = inputs[port.name];
    if (!std::holds_alternative<Tensor>(value)) value = ones(port.dtype, {batch, shape[1]});
    mask = keep(std::get<Tensor>(value));
  }
  if (encoder_) {
    RunOptions run = stream_.run_options();
    run.should_stop = options.should_stop;
    run.on_notice = options.on_notice;
    const std::vector<Port>& ports_out = engines_.encoder->outputs();
    const std::vector<Value> results = encoder_->run(inputs, run);
    const auto result = [&](const Port& port) {
      return std::get<Tensor>(results[static_cast<std::size_t>(&port - ports_out.data())]);
    };
    const auto states = std::ranges::find_if(
        ports_out, [](const Port& port) { return port.name.find("hidden_state") != std::string::npos; });
    encoder_states_ = result(states != ports_out.end() ? *states : ports_out.front());
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      const Port* made = ports().caches[i].is_of_encoder ? present_of(ports().caches[i].past, ports_out) : nullptr;
      if (made != nullptr) stores_[i].from_encoder = result(*made);
    }
  } else {
    encoder_states_ = keep(std::get<Tensor>(inputs.at(encoder_inputs_.front().name)));
  }
  encoder_length_ = encoder_states_->shape().at(1);
  const Port* wanted = ports().find(Role::EncoderMask);
  encoder_mask_ = mask || wanted == nullptr ? mask : keep(ones(wanted->dtype, {batch, encoder_length_}));
}

void Network::reset(std::int64_t batch) {
  batch_ = batch;
  const std::int64_t clean_rows = std::exchange(clean_rows_, 0);
  Tensor blank;
  for (std::size_t i = 0; i < stores_.size(); ++i) {
    const Cache& cache = ports().caches[i];
    Store& store = stores_[i];
    const DType dtype = cache.past.dtype;
    const Dims whole = cache.shape(batch, cache.is_of_encoder ? encoder_length_ : capacity_);
    store.turn = 0;
    store.present.reset();
    if (store.from_encoder) {
      store.past = *store.from_encoder;
      continue;
    }
    store.buffers[0].reserve(stream_, dtype, whole);
    if (form_.grows[i]) store.buffers[1].reserve(stream_, dtype, whole);
    store.past = store.buffers[0].as(stream_, dtype, form_.grows[i] ? cache.shape(batch, 0) : whole);
    // A masked place still spoils a sum if it holds NaN, and a recurrent state starts from zero.
    if (form_.grows[i] || cache.is_of_encoder || (batch <= clean_rows && cache.length_axis)) continue;
    if (blank.dtype() != dtype || blank.shape() != whole) blank = zeros(dtype, whole);
    stream_.copy(store.past, blank);
  }
  clean_rows_ = std::max(clean_rows, batch);
}

void Network::abandon() noexcept {
  clean_rows_ = 0;
  try {
    stream_.synchronize();
    synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody waits for those steps, and a lasting fault returns
  }
}

std::int64_t Network::mask_width(const Step& step) const {
  const std::int64_t end = std::ranges::max(step.starts) + step.count;
  if (form_.masks_capacity) return capacity_;
  if (!form_.sums_mask || end == step.count) return end;
  return std::min((end + kMaskStride - 1) / kMaskStride * kMaskStride, capacity_);
}

void Network::feed_step(Part& part, const Step& step) {
  std::vector<const Input*> small;
  for (const Input& input : part.ports.inputs) {
    if (steers(input.role)) {
      fill(part.feeds[input.port.name].emplace<Tensor>(input.port.dtype, shape_of(input, step)), input.role, step);
    } else if (follows_from_step(input.role)) {
      small.push_back(&input);
    } else if (input.role != Role::Tokens) {
      const std::optional<Tensor>& given = input.role == Role::EncoderStates ? encoder_states_ : encoder_mask_;
      if (given) part.feeds[input.port.name] = *given;
    }
  }
  // The mask widens, so it goes last, where it moves no other.
  std::ranges::stable_partition(small, [](const Input* input) { return input->role != Role::Mask; });
  std::vector<Outbox::Form> forms;
  forms.reserve(small.size());
  for (const Input* input : small) forms.push_back({input->port.dtype, shape_of(*input, step)});
  const std::vector<Tensor> sent =
      outbox_.send(stream_, forms, [&](std::size_t i, const Tensor& tensor) { fill(tensor, small[i]->role, step); });
  for (std::size_t i = 0; i < sent.size(); ++i) part.feeds[small[i]->port.name] = sent[i];
}

Tensor Network::past_of(std::size_t cache, std::optional<std::int64_t> row) const {
  const Tensor& past = stores_[cache].past;
  return row ? part_of(past, *row * (past.element_count() / batch_), ports().caches[cache].shape(1, capacity_)) : past;
}

Tensor Network::logits() { return logits_.as(stream_, logits_dtype_, {batch_, vocabulary_}); }

Tensor Network::place_output(Part& part, std::size_t position, DType dtype, const Dims& shape, const Step& step,
                             std::optional<std::int64_t> row) {
  if (part.engine.outputs()[position].name == part.ports.logits.name) {
    if (shape.size() < 2 || shape.front() != step.batch() || element_count(shape) == 0) {
      fail(ErrorKind::Unsupported, "the decoder's logits are {}, not [batch, tokens, vocabulary]", to_string(shape));
    }
    vocabulary_ = shape.back();
    logits_dtype_ = dtype;
    if (element_count(shape) == step.batch() * vocabulary_)
      return part_of(logits(), row.value_or(0) * vocabulary_, shape);
  } else if (const std::optional<std::size_t> cache = part.cache_of_output[position]) {
    Store& store = stores_[*cache];
    const bool is_of_encoder = ports().caches[*cache].is_of_encoder;
    if (!is_of_encoder && !form_.grows[*cache]) return past_of(*cache, row);
    // After the prompt, a merged decoder gives placeholders for the encoder's cache.
    if (!is_of_encoder || (step.starts.front() == 0 && !store.from_encoder)) {
      return store.present.emplace(store.buffers[1 - store.turn].as(stream_, dtype, shape));
    }
  }
  return part.other_outputs[position].as(stream_, dtype, shape);
}

void Network::launch(Step step, const Tensor& tokens, std::optional<std::int64_t> row, bool waits) {
  const bool is_prompt = step.starts.front() == 0;
  Part& part = is_prompt && prompt_ ? *prompt_ : decoder_;
  step.width = mask_width(step);
  feed_step(part, step);
  part.feeds[part.ports.find(Role::Tokens)->name] = tokens;
  for (std::size_t i = 0; i < part.ports.caches.size(); ++i)
    part.feeds[part.ports.caches[i].past.name] = past_of(i, row);
  steady_.waits = placing_.waits = waits;
  if (is_steady_ && !is_prompt) {
    Dims shape(ports().logits.shape.value().size(), 1);
    shape.front() = batch_;
    shape.back() = vocabulary_;
    steady_.outputs[ports().logits.name] = logits().reshaped(std::move(shape));
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      if (!ports().caches[i].is_of_encoder) steady_.outputs[ports().caches[i].present] = stores_[i].past;
    }
    return part.context.run_into(part.feeds, steady_);
  }
  placing_.provide_output = [&](std::size_t position, DType dtype, const Dims& shape) {
    return place_output(part, position, dtype, shape, step, row);
  };
  const std::vector<Value> outputs = part.context.run(part.feeds, placing_);
  for (Store& store : stores_) {
    if (!store.present) continue;
    store.past = *std::exchange(store.present, std::nullopt);
    store.turn = 1 - store.turn;
  }
  // An engine that was built on its own gives the logits of every position.
  const std::vector<Port>& names = part.engine.outputs();
  const auto position = std::ranges::find(names, part.ports.logits.name, &Port::name) - names.begin();
  const auto& all = std::get<Tensor>(outputs[static_cast<std::size_t>(position)]);
  const std::int64_t each = all.element_count() / step.batch();
  for (std::int64_t i = 0; each > vocabulary_ && i < step.batch(); ++i) {
    stream_.copy(part_of(logits(), (row.value_or(0) + i) * vocabulary_, {vocabulary_}),
                 part_of(all, (i + 1) * each - vocabulary_, {vocabulary_}));
  }
}

void Network::run(Step step, const Tokens& tokens, std::optional<std::int64_t> row) {
  const DType dtype = ports().find(Role::Tokens)->dtype;
  const Dims shape{step.batch(), step.count};
  const Tensor on_device = tokens_.as(stream_, dtype, shape);
  stream_.copy(on_device, tensor_of(dtype, shape, tokens));
  launch(std::move(step), on_device, row, /*waits=*/true);
}

void Network::queue(Step step) {
  launch(std::move(step), next_tokens(), std::nullopt, /*waits=*/false);
  outbox_.mark_as_read(stream_);
}

}  // namespace smelt::decoder

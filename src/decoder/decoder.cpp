#include "smelt/decoder.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/fail.hpp"
#include "base/notice.hpp"
#include "decoder/files.hpp"
#include "decoder/network.hpp"
#include "decoder/sampler.hpp"

namespace smelt {
namespace {

using Batching = decoder::CacheForm::Batching;

struct Row {
  /// The prompt and all that was chosen after it, which goes on for as long as any row does.
  Tokens tokens;
  std::int64_t prompt_length = 0;
  std::int64_t known = 0;    ///< How many tokens it had when the cache was last emptied.
  std::int64_t fed = 0;      ///< How many tokens the steps so far have taken, queued ones included.
  std::int64_t chosen = 0;   ///< Up to where the choices of those steps have been read.
  std::int64_t padding = 0;  ///< Before it in the cache.
  bool has_ended = false;
};

void check_options(const GenerateOptions& options) {
  if (options.max_new_tokens && *options.max_new_tokens < 0) {
    fail(ErrorKind::Usage, "max_new_tokens is {}, but must not be negative", *options.max_new_tokens);
  }
  if (!(options.temperature >= 0) || std::isinf(options.temperature)) {
    fail(ErrorKind::Usage, "temperature is {}, but must be 0 or a positive number", options.temperature);
  }
  if (options.top_k < 0) fail(ErrorKind::Usage, "top_k is {}, but must be 0 or positive", options.top_k);
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail(ErrorKind::Usage, "top_p is {}, but must be above 0 and at most 1", options.top_p);
  }
}

void check_prompts(const std::vector<Tokens>& prompts, const decoder::Network& network) {
  if (prompts.empty()) fail(ErrorKind::Input, "there is no prompt");
  if (const auto batch = network.ports().fixed_size(decoder::Role::Tokens, 0); batch && batch != std::ssize(prompts)) {
    fail(ErrorKind::Input, "the model fixes its batch at {}, but there are {} prompts", *batch, prompts.size());
  }
  const std::int64_t limit = network.ports().find(decoder::Role::Tokens)->index_limit.value_or(INT32_MAX);
  for (const Tokens& prompt : prompts) {
    if (prompt.empty()) fail(ErrorKind::Input, "a prompt is empty, but needs at least the token that starts a text");
    if (std::ssize(prompt) > network.max_length()) {
      fail(ErrorKind::Input, "a prompt has {} tokens, but max_length is {}: shorten it, or raise max_length",
           prompt.size(), network.max_length());
    }
    for (const std::int64_t token : prompt) {
      if (token >= 0 && token < limit) continue;
      fail(ErrorKind::Input, "a prompt holds the token {}, but the model's go from 0 to {}", token, limit - 1);
    }
  }
}

}  // namespace

/// On a GPU, steps are queued ahead of the tokens that have been read. Such a step cannot be mended if it overflows, so
/// after a fault all the tokens so far are fed again as a prompt, in a run that waits.
class Decoder::Impl {
 public:
  Impl(DecoderEngines engines, const DecoderOptions& options)
      : stream_(engines.decoder.device()),
        network_(stream_, std::move(engines), options.max_length),
        sampler_(stream_, options),
        batching_(network_.form().batching) {
    if (network_.form().minds_spare_room)
      notify(options, "the decoder's results depend on the size of its cache's buffer, so each token copies the cache");
    if (has_cache()) return;
    notify(options, "the decoder has no cache, so each token runs the whole sequence again; export it with its past");
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { forget_steps(); }

  const decoder::Network& network() const { return network_; }
  std::int64_t length() const { return longest_prompt_ + given_; }

  void start(std::vector<Tokens> prompts, GenerateOptions options) {
    check_options(options);
    check_prompts(prompts, network_);
    stream_.synchronize();
    network_.encode(std::exchange(options.encoder_inputs, {}), std::ssize(prompts), options);
    try {
      network_.synchronize();
    } catch (const Error&) {
      network_.abandon();  // The fault of a step that nobody asked for.
    }
    if (!options.seed) options.seed = std::uint64_t{std::random_device()()} << 32U | std::random_device()();
    options_ = std::move(options);
    network_.listen(options_);
    inbox_.clear();
    is_primed_ = false;
    given_ = longest_prompt_ = 0;
    rows_.clear();
    for (Tokens& prompt : prompts) {
      const std::int64_t length = std::ssize(prompt);
      longest_prompt_ = std::max(longest_prompt_, length);
      rows_.push_back({std::move(prompt), length});
    }
  }

  std::span<const std::int64_t> next() {
    if (given_ == options_.max_new_tokens || std::ranges::all_of(rows_, &Row::has_ended)) return {};
    if (length() >= network_.max_length()) {
      fail(ErrorKind::Input,
           "a prompt of {} tokens and the {} generated so far fill max_length, which is {}: raise it, or lower "
           "max_new_tokens",
           longest_prompt_, given_, network_.max_length());
    }
    const auto is_behind = [&](const Row& row) {
      return !row.has_ended && std::ssize(row.tokens) <= row.prompt_length + given_;
    };
    try {
      while (std::ranges::any_of(rows_, is_behind)) advance();
    } catch (...) {
      forget_steps();
      throw;
    }
    result_.clear();
    for (Row& row : rows_) {
      result_.push_back(row.has_ended ? kEnded : row.tokens[static_cast<std::size_t>(row.prompt_length + given_)]);
      row.has_ended |= std::ranges::count(options_.stop_tokens, result_.back()) > 0;
    }
    ++given_;
    return result_;
  }

 private:
  bool has_cache() const { return !network_.ports().caches.empty(); }

  void forget_steps() noexcept {
    network_.abandon();
    inbox_.clear();
    is_primed_ = false;
  }

  /// Reads one step's tokens, unless a fault makes them doubtful.
  void advance() {
    if (options_.should_stop && options_.should_stop()) fail(ErrorKind::Cancelled, "the generation was cancelled");
    const bool waits = inbox_.size() == 0;
    if (waits) {
      is_primed_ ? feed_known_tokens() : feed_prompts();
      choose();
    }
    const Tokens tokens = inbox_.take();
    if (waits) record(tokens);
    try {
      // Each of these raises the faults of the steps that have ended.
      if (!waits && !may_queue()) network_.synchronize();
      while (inbox_.size() < decoder::kMostQueuedSteps && may_queue()) {
        network_.queue(take_step(1));
        choose();
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Input) throw;
      return forget_steps();
    }
    if (!waits) record(tokens);
  }

  void record(const Tokens& tokens) {
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (rows_[i].chosen++ == std::ssize(rows_[i].tokens)) rows_[i].tokens.push_back(tokens[i]);
    }
  }

  /// Whether the next step is needed, and takes just what the last one chose.
  bool may_queue() const {
    const std::int64_t room = network_.max_length() - longest_prompt_;
    const std::int64_t wanted = std::min(options_.max_new_tokens.value_or(room), room);
    return !stream_.device().is_cpu() && is_primed_ &&
           std::ranges::all_of(rows_, [&](const Row& row) { return row.fed >= row.known; }) &&
           std::ranges::any_of(rows_, [&](const Row& row) { return row.fed + 1 < row.prompt_length + wanted; });
  }

  decoder::Step take_step(std::int64_t count) {
    decoder::Step step{.count = count};
    for (Row& row : rows_) {
      step.starts.push_back(row.padding + row.fed);
      step.paddings.push_back(row.padding);
      row.fed += count;
    }
    return step;
  }

  void choose() {
    Dims draws;
    for (const Row& row : rows_) draws.push_back(row.fed - row.prompt_length);
    inbox_.hold_back(stream_);
    sampler_.choose(network_.logits(), network_.next_tokens(), options_, draws);
    inbox_.post(stream_, network_.next_tokens());
  }

  void feed_known_tokens() {
    Tokens tokens;
    for (const Row& row : rows_) tokens.push_back(row.tokens[static_cast<std::size_t>(row.fed)]);
    network_.run(take_step(1), tokens);
  }

  void feed_prompts() {
    network_.reset(std::ssize(rows_));
    for (Row& row : rows_) row.known = std::ssize(row.tokens);
    const std::int64_t shortest = std::ranges::min_element(rows_, {}, &Row::known)->known;
    const std::int64_t longest = std::ranges::max_element(rows_, {}, &Row::known)->known;
    if (batching_ == Batching::RowByRow && shortest < longest) {
      for (std::int64_t i = 0; Row & row : rows_) {
        row.padding = 0;
        row.fed = std::ssize(row.tokens);
        network_.run({.count = row.fed, .starts = {0}, .paddings = {0}}, row.tokens, i++);
      }
    } else if (batching_ == Batching::LeftPadding && shortest < longest) {
      feed_together(longest);
      if (has_nan(network_.logits())) {
        batching_ = Batching::InLockstep;
        return feed_prompts();
      }
    } else {
      feed_together(network_.takes_prompts() ? shortest : 1);
    }
    for (Row& row : rows_) row.chosen = row.fed;
    is_primed_ = has_cache();
  }

  void feed_together(std::int64_t count) {
    Tokens tokens;
    for (Row& row : rows_) {
      row.padding = std::max<std::int64_t>(count - std::ssize(row.tokens), 0);
      row.fed = -row.padding;
      tokens.insert(tokens.end(), static_cast<std::size_t>(row.padding), row.tokens.front());
      tokens.insert(tokens.end(), row.tokens.begin(), row.tokens.begin() + (count - row.padding));
    }
    network_.run(take_step(count), tokens);
  }

  /// Some exports make NaN of padding that sees no token, and it spreads to all of a sequence's logits.
  bool has_nan(const Tensor& logits) const {
    const Tensor first(logits.dtype(), {1});
    for (std::int64_t row = 0; row < logits.shape()[0]; ++row) {
      stream_.copy(first, decoder::part_of(logits, row * logits.shape()[1], {1}));
      stream_.synchronize();
      if (std::isnan(decoder::float_at(first, 0))) return true;
    }
    return false;
  }

  decoder::Stream stream_;
  decoder::Network network_;
  decoder::Sampler sampler_;
  decoder::Inbox inbox_;
  Batching batching_;

  GenerateOptions options_;
  std::vector<Row> rows_;

  std::int64_t longest_prompt_ = 0;
  std::int64_t given_ = 0;  ///< Tokens of each row that the caller has.
  bool is_primed_ = false;  ///< Whether the cache holds what the rows say was fed.
  Tokens result_;
};

Decoder::Decoder(const std::filesystem::path& model, const DecoderOptions& options)
    : Decoder(decoder::open_engines(model, options), options) {}
Decoder::Decoder(DecoderEngines engines, const DecoderOptions& options)
    : impl_(std::make_unique<Impl>(std::move(engines), options)) {}
Decoder::Decoder(Decoder&&) noexcept = default;
Decoder& Decoder::operator=(Decoder&&) noexcept = default;
Decoder::~Decoder() = default;

const DecoderEngines& Decoder::engines() const { return impl_->network().engines(); }
std::int64_t Decoder::max_length() const { return impl_->network().max_length(); }
const std::vector<Port>& Decoder::encoder_inputs() const { return impl_->network().encoder_inputs(); }
std::size_t Decoder::cache_bytes() const { return impl_->network().cache_bytes(impl_->length()); }

void Decoder::start(std::vector<Tokens> prompts, GenerateOptions options) {
  impl_->start(std::move(prompts), std::move(options));
}

std::span<const std::int64_t> Decoder::next() { return impl_->next(); }

}  // namespace smelt

#include "tools/compare/adapted_reference.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "tools/numbers.hpp"

namespace smelt::tools {
namespace {

std::string quoted(const std::vector<std::string>& names) {
  return names.empty() ? "none" : "'" + join(names, "', '") + "'";
}

std::vector<std::string> required(std::vector<Port> ports) {
  std::erase_if(ports, [](const Port& port) { return port.has_default || port.is_optional; });
  return names_of(ports);
}

/// The reference's name for each of the engine's that has one. Names that only one side has are paired in order, if
/// there are as many on either side.
std::map<std::string, std::string> pair_names(std::string_view role, std::vector<std::string> own,
                                              std::vector<std::string> others, const Notify& notify) {
  std::map<std::string, std::string> pairs;
  for (const std::string& name : own) {
    if (std::erase(others, name) > 0) pairs[name] = name;
  }
  std::erase_if(own, [&](const std::string& name) { return pairs.contains(name); });
  for (std::size_t i = 0; own.size() == others.size() && i < own.size(); ++i) {
    notify(fmt::format("taking the reference's {} '{}' for '{}'", role, others[i], own[i]));
    pairs[own[i]] = others[i];
  }
  return pairs;
}

/// `count` rows from `first` on. Past the end, the rows start again.
Tensor rows_of(const std::vector<Tensor>& pieces, std::int64_t first, std::int64_t count) {
  Dims shape = pieces.front().shape();
  const std::int64_t rows_each = std::exchange(shape[0], count);
  Tensor rows(pieces.front().dtype(), shape);
  const std::size_t bytes = rows.byte_count() / static_cast<std::size_t>(count);
  for (std::int64_t row = 0; row < count && bytes > 0; ++row) {
    const std::int64_t from = (first + row) % (rows_each * std::ssize(pieces));
    std::memcpy(static_cast<std::byte*>(rows.data()) + row * bytes,
                static_cast<const std::byte*>(pieces[from / rows_each].data()) + from % rows_each * bytes, bytes);
  }
  return rows;
}

class AdaptedReference : public Reference {
 public:
  AdaptedReference(const Engine& engine, std::unique_ptr<Reference> inner, const Notify& notify)
      : inner_(std::move(inner)), own_inputs_(engine.inputs()) {
    if (inner_->computes()) pair_inputs(notify);
    const std::vector<std::string> others = inner_->outputs();
    const auto pairs = pair_names("output", names_of(engine.outputs()), others, notify);
    if (pairs.empty()) {
      fail(ErrorKind::Input, "the engine's outputs are {} and the reference's are {}, so there is nothing to compare",
           quoted(names_of(engine.outputs())), quoted(others));
    }
    left_out_ = others;
    for (const Port& port : engine.outputs()) {
      if (!pairs.contains(port.name)) {
        notify(fmt::format("the reference has no output '{}', so it is not compared", port.name));
        continue;
      }
      outputs_.push_back(port);
      std::erase(left_out_, pairs.at(port.name));
      positions_.push_back(static_cast<std::size_t>(std::ranges::find(others, pairs.at(port.name)) - others.begin()));
    }
  }

  Identity identity() const override { return inner_->identity(); }
  std::vector<Port> inputs() const override { return own_inputs_; }
  std::vector<std::string> outputs() const override { return names_of(outputs_); }
  std::vector<std::string> outputs_left_out() const override { return left_out_; }

  std::vector<Value> run(const Feeds& feeds, std::size_t sample) override {
    const Batch batch = batch_of(feeds);
    std::vector<std::vector<Value>> pieces;
    for (std::int64_t first = 0; first < batch.given; first += batch.taken) {
      pieces.push_back(inner_->run(translated(feeds, batch, first), sample));
    }
    std::vector<Value> values;
    values.reserve(outputs_.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) values.push_back(joined(pieces, i, batch));
    return values;
  }

  void check_tensors(const Feeds& feeds) const override {
    const Batch batch = batch_of(feeds);
    if (batch.given != batch.taken) {
      fail(ErrorKind::Usage, "the reference's batch is fixed at {0}, not {1}; to locate, give inputs of batch {0}",
           batch.taken, batch.given);
    }
  }

  TensorsByName tensors(const Feeds& feeds, const std::set<std::string>& names) override {
    check_tensors(feeds);
    return inner_->tensors(translated(feeds, {}, 0), names);
  }

 private:
  struct Batch {
    std::int64_t given = 1;
    std::int64_t taken = 1;  ///< By the reference at a time.
  };

  void pair_inputs(const Notify& notify) {
    const std::vector<Port> others = inner_->inputs();
    auto pairs = pair_names("input", required(own_inputs_), required(others), notify);
    for (const Port& own : own_inputs_) {
      const std::string& name = pairs.try_emplace(own.name, own.name).first->second;
      if (const auto other = std::ranges::find(others, name, &Port::name); other != others.end())
        inputs_[own.name] = *other;
    }
    for (const std::string& name : required(others)) {
      if (std::ranges::any_of(inputs_, [&](const auto& entry) { return entry.second.name == name; })) continue;
      fail(ErrorKind::Input, "the reference needs an input '{}', but the engine's inputs are {}", name,
           quoted(names_of(own_inputs_)));
    }
  }

  /// That of one feed, if the reference cannot take it whole.
  std::optional<Batch> batch_of(const std::string& name, const Value& value) const {
    const auto* tensor = std::get_if<Tensor>(&value);
    const auto port = inputs_.find(name);
    if (tensor == nullptr || tensor->dtype() == DType::String || tensor->shape().empty() || port == inputs_.end() ||
        !port->second.shape || port->second.shape->empty()) {
      return std::nullopt;
    }
    const Batch batch{tensor->shape().front(), port->second.shape->front().size};
    return batch.given > 0 && batch.taken > 0 && batch.given != batch.taken ? std::optional(batch) : std::nullopt;
  }

  Batch batch_of(const Feeds& feeds) const {
    for (const auto& [name, value] : feeds) {
      if (const auto batch = batch_of(name, value)) return *batch;
    }
    return {};
  }

  Feeds translated(const Feeds& feeds, const Batch& batch, std::int64_t first_row) const {
    Feeds others;
    for (const auto& [name, value] : feeds) {
      const auto port = inputs_.find(name);
      if (port == inputs_.end()) continue;
      auto* const tensor = std::get_if<Tensor>(&(others[port->second.name] = value));
      if (tensor == nullptr) continue;
      if (batch_of(name, value)) *tensor = rows_of({*tensor}, first_row, batch.taken);
      if (tensor->dtype() != DType::String && port->second.dtype != DType::String) {
        *tensor = converted(*tensor, port->second.dtype);
      }
    }
    return others;
  }

  Value joined(const std::vector<std::vector<Value>>& pieces, std::size_t output, const Batch& batch) const {
    const Value& first = pieces.front()[positions_[output]];
    const auto& declared = outputs_[output].shape;
    if (batch.given == batch.taken || !declared || declared->empty()) return first;
    std::vector<Tensor> tensors;
    for (const std::vector<Value>& piece : pieces) {
      const auto* tensor = std::get_if<Tensor>(&piece[positions_[output]]);
      if (tensor == nullptr || tensor->dtype() == DType::String || tensor->shape().empty() ||
          tensor->shape() != std::get<Tensor>(first).shape()) {
        return first;
      }
      tensors.push_back(*tensor);
    }
    const std::int64_t rows = tensors.front().shape().front();
    if (rows == 0 || rows % batch.taken != 0 || declared->front().size == rows) return first;
    return rows_of(tensors, 0, rows / batch.taken * batch.given);
  }

  std::unique_ptr<Reference> inner_;
  std::vector<Port> own_inputs_;
  std::map<std::string, Port> inputs_;  ///< The reference's, by the engine's names.
  std::vector<Port> outputs_;           ///< The engine's that the reference has too.
  std::vector<std::size_t> positions_;  ///< Of those among the reference's.
  std::vector<std::string> left_out_;
};

}  // namespace

std::unique_ptr<Reference> adapted_to(const Engine& engine, std::unique_ptr<Reference> reference,
                                      const Notify& notify) {
  return std::make_unique<AdaptedReference>(engine, std::move(reference), notify);
}

}  // namespace smelt::tools

// Sequences, optionals and tensors of unknown rank. A position or a length arrives among the sizes.
#include <algorithm>
#include <numeric>

#include "reference/host/host_calls.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

using Values = std::vector<Value>;

/// `position` may count from the end, and may be the end itself if `is_gap`.
std::ptrdiff_t place_in(const Sequence& sequence, std::int64_t position, bool is_gap) {
  const std::int64_t length = std::ssize(sequence);
  if (position < -length || position >= length + (is_gap ? 1 : 0)) {
    fail(ErrorKind::Input, "the position {} is outside a sequence of {} tensors", position, length);
  }
  return position < 0 ? position + length : position;
}

std::size_t axis_in(std::size_t rank, std::int64_t axis) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail(ErrorKind::Input, "the axis {} is outside a rank of {}", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Tensor scalar(DType dtype, std::int64_t value) {
  Tensor tensor(dtype, {});
  store(dtype, tensor.data(), 0, Register::of_integer(value), DType::I64);
  return tensor;
}

Values construct(const HostArguments& a) {
  Sequence sequence;
  for (std::size_t i = 0; i < a.inputs.size(); ++i) sequence.push_back(a.tensor(i));
  return {std::move(sequence)};
}

Values insert(const HostArguments& a) {
  Values outputs = {a.sequence(0)};
  auto& sequence = std::get<Sequence>(outputs[0]);
  sequence.insert(a.sizes.empty() ? sequence.end() : sequence.begin() + place_in(sequence, a.sizes[0], true),
                  a.tensor(1));
  return outputs;
}

Values erase(const HostArguments& a) {
  Values outputs = {a.sequence(0)};
  auto& sequence = std::get<Sequence>(outputs[0]);
  sequence.erase(sequence.begin() + place_in(sequence, a.sizes.at(0), false));
  return outputs;
}

Values at(const HostArguments& a) { return {a.sequence(0).begin()[place_in(a.sequence(0), a.sizes.at(0), false)]}; }

/// The length that all the inputs share.
Values length(const HostArguments& a) {
  for (std::size_t i = 1; i < a.inputs.size(); ++i) {
    if (a.sequence(i).size() == a.sequence(0).size()) continue;
    fail(ErrorKind::Input, "its sequences must be equally long, but hold {} and {} tensors", a.sequence(0).size(),
         a.sequence(i).size());
  }
  return {scalar(DType::I64, std::ssize(a.sequence(0)))};
}

Tensor slice(const Tensor& whole, std::size_t axis, std::int64_t start, std::int64_t count) {
  Dims shape = whole.shape();
  shape[axis] = count;
  Tensor piece(whole.dtype(), shape);
  if (piece.element_count() == 0) return piece;
  const std::int64_t inner = element_count({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()});
  const auto copy_rows = [&]<class T>(const T* from, T* to, std::int64_t width) {
    for (std::int64_t row = 0; row < piece.element_count() / (count * inner); ++row) {
      std::copy_n(from + (row * whole.shape()[axis] + start) * width, count * width, to + row * count * width);
    }
  };
  if (whole.dtype() == DType::String) {
    copy_rows(static_cast<const std::string*>(whole.data()), static_cast<std::string*>(piece.data()), inner);
  } else {
    copy_rows(static_cast<const std::byte*>(whole.data()), static_cast<std::byte*>(piece.data()),
              inner * static_cast<std::int64_t>(size_of(whole.dtype())));
  }
  return piece;
}

Dims piece_lengths(const HostArguments& a, std::int64_t total) {
  Dims lengths;
  if (a.inputs.size() > 1 && !a.tensor(1).shape().empty()) {
    for (std::int64_t i = 0; i < a.tensor(1).element_count(); ++i)
      lengths.push_back(element(a.tensor(1), i).as_integer());
    const bool are_inside = std::ranges::all_of(lengths, [&](std::int64_t one) { return one >= 0 && one <= total; });
    if (!are_inside || std::reduce(lengths.begin(), lengths.end()) != total) {
      fail(ErrorKind::Input, "the lengths of its pieces must not be negative and must add up to {}", total);
    }
    return lengths;
  }
  const std::int64_t step = a.inputs.size() > 1 ? element(a.tensor(1), 0).as_integer() : 1;
  if (step <= 0) fail(ErrorKind::Input, "the length of its pieces must be positive, but is {}", step);
  for (std::int64_t left = total; left > 0; left -= step) lengths.push_back(std::min(step, left));
  return lengths;
}

Values split(const HostArguments& a) {
  const Tensor& whole = a.tensor(0);
  const std::size_t axis = axis_in(whole.shape().size(), a.attribute<std::int64_t>("axis"));
  Sequence pieces;
  std::int64_t start = 0;
  for (const std::int64_t count : piece_lengths(a, whole.shape()[axis])) {
    const Tensor piece = slice(whole, axis, start, count);
    Dims shape = piece.shape();
    if (a.attribute<std::int64_t>("drops_axis") != 0) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
    pieces.push_back(piece.reshaped(shape));
    start += count;
  }
  return {std::move(pieces)};
}

Values concat(const HostArguments& a) {
  Sequence pieces = a.sequence(0);
  if (pieces.empty()) fail(ErrorKind::Input, "it cannot join a sequence that is empty");
  const bool adds_axis = a.attribute<std::int64_t>("new_axis") != 0;
  const Dims first = pieces[0].shape();
  const std::size_t axis = axis_in(first.size() + (adds_axis ? 1 : 0), a.attribute<std::int64_t>("axis"));
  std::int64_t total = 0;
  for (Tensor& piece : pieces) {
    Dims shape = piece.shape();
    if (!adds_axis && shape.size() == first.size()) shape[axis] = first[axis];
    if (shape != first) {
      fail(ErrorKind::Input, "it cannot join tensors of {} and {}", to_string(first), to_string(piece.shape()));
    }
    if (adds_axis) {
      shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
      piece = piece.reshaped(shape);
    }
    total += piece.shape()[axis];
  }
  Dims shape = pieces[0].shape();
  shape[axis] = total;
  return {evaluate_primitive({a.node, pieces, {}, pieces[0].dtype(), shape}, ir::Concat{static_cast<int>(axis)})};
}

Values rank_of(const HostArguments& a) { return {scalar(DType::I64, std::ssize(a.tensor(0).shape()))}; }
Values with_rank(const HostArguments& a) { return {a.tensor(0)}; }

bool holds_something(const HostArguments& a) { return !std::holds_alternative<std::monostate>(a.input(0)); }

Values empty_optional(const HostArguments& /*a*/) { return Values(1); }
Values has_element(const HostArguments& a) { return {scalar(DType::Bool, holds_something(a) ? 1 : 0)}; }

Values get_element(const HostArguments& a) {
  if (!holds_something(a)) fail(ErrorKind::Input, "the optional is empty");
  return {a.input(0)};
}

}  // namespace

void add_sequence_functions(HostFunctions& functions) {
  constexpr std::string_view kKeepsLists = "the host keeps sequences and optionals; their tensors stay where they are";
  constexpr std::string_view kCountIsData = "the number of tensors is known only at run time";
  constexpr std::string_view kRankIsOpen = "the model leaves a rank open, so the host picks the kernels for it";
  functions["sequence_construct"] = {construct, kKeepsLists, true};
  functions["sequence_insert"] = {insert, kKeepsLists, true};
  functions["sequence_erase"] = {erase, kKeepsLists, true};
  functions["sequence_at"] = {at, kKeepsLists, true};
  functions["sequence_length"] = {length, kKeepsLists, true};
  functions["optional_empty"] = {empty_optional, kKeepsLists, true};
  functions["optional_has_element"] = {has_element, kKeepsLists, true};
  functions["optional_get_element"] = {get_element, kKeepsLists, true};
  functions["rank_of"] = {rank_of, kRankIsOpen, true};
  functions["with_rank"] = {with_rank, kRankIsOpen, true};
  functions["sequence_split"] = {split, kCountIsData};
  functions["sequence_concat"] = {concat, kCountIsData};
}

}  // namespace smelt::reference

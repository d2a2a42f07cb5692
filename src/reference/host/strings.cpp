// Strings. Moving and comparing them needs no function: the evaluator does that in Maps.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "reference/host/host_calls.hpp"
#include "reference/host/text.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

using Values = std::vector<Value>;
using Words = std::vector<std::string>;

constexpr std::string_view kSpaces = " \t\n\v\f\r";

/// The inputs have one shape.
Values concatenate(const HostArguments& a) {
  ensure(a.tensor(0).shape() == a.tensor(1).shape(), "strings are broadcast before they are joined");
  const Tensor result(DType::String, a.tensor(0).shape());
  std::ranges::transform(a.strings(0), a.strings(1), result.elements<std::string>().begin(), std::plus());
  return {result};
}

Words split_at_spaces(std::string_view text, std::size_t most_splits) {
  Words words;
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  while (!text.empty()) {
    text.remove_prefix(text.find_first_not_of(kSpaces));
    words.emplace_back(words.size() < most_splits ? text.substr(0, text.find_first_of(kSpaces)) : text);
    text.remove_prefix(words.back().size());
  }
  return words;
}

Words split_at(std::string_view text, std::string_view delimiter, std::size_t most_splits) {
  Words words;
  while (!text.empty() || !words.empty()) {
    const std::size_t end = words.size() < most_splits ? text.find(delimiter) : std::string_view::npos;
    words.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) break;
    text.remove_prefix(end + delimiter.size());
  }
  return words;
}

Values split(const HostArguments& a) {
  const auto& delimiter = a.attribute<std::string>("delimiter");
  const auto most_splits = static_cast<std::size_t>(a.attribute<std::int64_t>("maxsplit"));  // Negative is no limit.
  const Tensor counts(DType::I64, a.tensor(0).shape());
  std::vector<Words> rows;
  std::size_t width = 0;
  for (const std::string& text : a.strings(0)) {
    rows.push_back(delimiter.empty() ? split_at_spaces(text, most_splits) : split_at(text, delimiter, most_splits));
    counts.elements<std::int64_t>()[rows.size() - 1] = std::ssize(rows.back());
    width = std::max(width, rows.back().size());
  }
  Dims shape = counts.shape();
  shape.push_back(static_cast<std::int64_t>(width));
  const Tensor words(DType::String, shape);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::ranges::move(rows[row], words.elements<std::string>().subspan(row * width).begin());
  }
  return {words, counts};
}

Values normalize(const HostArguments& a) {
  const bool ignores_case = a.attribute<std::int64_t>("is_case_sensitive") == 0;
  const auto key_of = [&](const std::string& word) { return ignores_case ? to_lower(word) : word; };
  std::set<std::string> stopwords;
  for (const std::string& word : a.attribute<Words>("stopwords")) stopwords.insert(key_of(word));
  const auto& action = a.attribute<std::string>("case_change_action");
  Words kept;
  for (const std::string& word : a.strings(0)) {
    if (!stopwords.empty() && stopwords.contains(key_of(word))) continue;
    kept.push_back(action == "NONE" ? word : (action == "LOWER" ? to_lower : to_upper)(word));
  }
  Dims shape(std::max<std::size_t>(a.tensor(0).shape().size(), 1), 1);
  shape.back() = std::max<std::int64_t>(std::ssize(kept), 1);
  const Tensor result(DType::String, shape);
  std::ranges::move(kept, result.elements<std::string>().begin());
  return {result};
}

Values match(const HostArguments& a) {
  const Tensor result(DType::Bool, a.tensor(0).shape());
  std::ranges::transform(a.strings(0), result.elements<bool>().begin(),
                         compile_pattern(a.attribute<std::string>("pattern")));
  return {result};
}

/// (strings, keys, the places of the distinct keys in ascending order) gives each string's place, or the keys' count.
Values find(const HostArguments& a) {
  const std::span<const std::string> keys = a.strings(1);
  ensure(a.tensor(2).dtype() == DType::I64, "the keys' order is a list of places");
  const auto order = a.tensor(2).elements<const std::int64_t>();
  const auto key_at = [&](std::int64_t place) -> const std::string& {
    ensure(place >= 0 && place < std::ssize(keys), "a key's place is in range");
    return keys[static_cast<std::size_t>(place)];
  };
  const Tensor places(DType::I64, a.tensor(0).shape());
  std::ranges::transform(a.strings(0), places.elements<std::int64_t>().begin(), [&](const std::string& text) {
    const auto found = std::ranges::lower_bound(order, text, {}, key_at);
    return found != order.end() && key_at(*found) == text ? *found : std::ssize(keys);
  });
  return {places};
}

// Floats are spelt as ONNX Runtime spells them.
std::string spell(Register value, DType type) {
  if (type == DType::U64) return std::to_string(value.bits);
  if (!is_float(type)) return std::to_string(value.as_integer());
  const double number = value.as_float();
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  return fmt::format("{:.8g}", number);
}

Values to_strings(const HostArguments& a) {
  const Tensor& numbers = a.tensor(0);
  const Tensor result(DType::String, numbers.shape());
  std::int64_t position = 0;
  for (std::string& text : result.elements<std::string>()) {
    text = spell(element(numbers, position++), ir::register_type(numbers.dtype()));
  }
  return {result};
}

template <class Number>
bool parse(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

Values from_strings(const HostArguments& a) {
  const Tensor result(a.output_dtype(), a.tensor(0).shape());
  auto put = [&, position = std::int64_t{0}](Register value, DType type) mutable {
    store(result.dtype(), result.data(), position++, value, type);
  };
  for (const std::string& given : a.strings(0)) {
    const Words words = split_at_spaces(given, 0);
    std::string_view text = words.empty() ? std::string_view() : words[0];
    if (text.starts_with('+')) text.remove_prefix(1);
    // Integers are read as such, because a double would round the large ones.
    if (std::int64_t integer = 0; is_integer(result.dtype()) && parse(text, integer)) {
      put(Register::of_integer(integer), DType::I64);
    } else if (std::uint64_t large = 0; is_integer(result.dtype()) && parse(text, large)) {
      put({large}, DType::U64);
    } else if (double real = 0; parse(text, real)) {
      put(Register::of_float(real), DType::F64);
    } else {
      fail(ErrorKind::Input, "the string '{:.40}' is not a number that a double can hold", given);
    }
  }
  return {result};
}

}  // namespace

void add_string_functions(HostFunctions& functions) {
  constexpr std::string_view kReason = "strings live on the host";
  functions["string_concat"] = {concatenate, kReason};
  functions["string_split"] = {split, kReason};
  functions["string_normalize"] = {normalize, kReason};
  functions["string_match"] = {match, kReason};
  functions["string_find"] = {find, kReason};
  functions["to_strings"] = {to_strings, kReason};
  functions["from_strings"] = {from_strings, kReason};
}

}  // namespace smelt::reference

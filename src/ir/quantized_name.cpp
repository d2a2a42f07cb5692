#include "ir/quantized_name.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cstdint>

namespace smelt::ir {
namespace {

// It is followed by the axis, the number of steps, the steps and the zeros, each after a space.
constexpr std::string_view kMark = "\x1Fquantized";

}  // namespace

std::string value_name_of(const QuantizedTensor& tensor) {
  std::string name = fmt::format("{}{} {} {}", tensor.name, kMark, tensor.axis, tensor.steps.size());
  for (const auto* numbers : {&tensor.steps, &tensor.zeros}) {
    for (const double number : *numbers) name += fmt::format(" {}", static_cast<float>(number));
  }
  return name;
}

std::optional<QuantizedTensor> quantized_tensor_named(const std::string& value_name) {
  const std::size_t mark = value_name.rfind(kMark);
  if (mark == std::string::npos) return std::nullopt;
  std::vector<double> numbers;
  const char* const end = value_name.data() + value_name.size();
  for (const char* next = value_name.data() + mark + kMark.size(); next != end;) {
    const auto [stop, error] = std::from_chars(next + 1, end, numbers.emplace_back());
    if (error != std::errc{}) return std::nullopt;
    next = stop;
  }
  const auto count = static_cast<double>(numbers.size());
  if (count < 4 || !(numbers[0] >= 0 && numbers[0] < INT8_MAX && numbers[1] >= 1 && numbers[1] < count - 2))
    return std::nullopt;
  const auto zeros = numbers.begin() + 2 + static_cast<std::ptrdiff_t>(numbers[1]);
  return QuantizedTensor{
      value_name.substr(0, mark), static_cast<int>(numbers[0]), {numbers.begin() + 2, zeros}, {zeros, numbers.end()}};
}

}  // namespace smelt::ir

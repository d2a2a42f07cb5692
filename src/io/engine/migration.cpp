#include "io/engine/migration.hpp"

#include <charconv>

namespace smelt::io {

void take_scales_out_of_name(ir::ValueInfo& value) {
  // It is followed by the axis, the number of scales, the scales and the zero points, each after a space.
  constexpr std::string_view kMark = "\x1Fquantized";
  const std::size_t mark = value.name.rfind(kMark);
  if (mark == std::string::npos) return;
  std::vector<float> numbers;
  const char* const end = value.name.data() + value.name.size();
  for (const char* next = value.name.data() + mark + kMark.size(); next != end;) {
    const auto [stop, error] = std::from_chars(next + 1, end, numbers.emplace_back());
    if (error != std::errc{}) return;
    next = stop;
  }
  const auto count = static_cast<float>(numbers.size());
  if (count < 4 || !(numbers[0] >= 0 && numbers[0] < INT8_MAX && numbers[1] >= 1 && numbers[1] < count - 2)) return;
  const auto zeros = numbers.begin() + 2 + static_cast<std::ptrdiff_t>(numbers[1]);
  value.quantization = std::make_shared<ir::Quantization>(
      ir::Quantization{static_cast<int>(numbers[0]), {numbers.begin() + 2, zeros}, {zeros, numbers.end()}});
  value.name.resize(mark);
}

}  // namespace smelt::io

#include "backends/cuda/codegen/open_sizes.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <utility>
#include <vector>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

// With its kind and its end, a mark is a comment, so a source is whole as it stands.
constexpr std::string_view kMark = "/*open ";
constexpr std::string_view kEndOfMark = "*/";

// A source, cut at its marked numbers.
struct Pieces {
  std::vector<std::string_view> texts;
  std::vector<OpenAs> kinds;
  std::vector<std::int64_t> values;
};

Pieces cut(std::string_view source) {
  Pieces pieces;
  for (std::size_t at = source.find(kMark); at != std::string_view::npos; at = source.find(kMark)) {
    pieces.texts.push_back(source.substr(0, at));
    pieces.kinds.push_back(static_cast<OpenAs>(source[at + kMark.size()]));
    source.remove_prefix(at + kMark.size() + 1 + kEndOfMark.size());
    const char* const end = std::from_chars(source.begin(), source.end(), pieces.values.emplace_back()).ptr;
    source = {end, source.end()};
  }
  pieces.texts.push_back(source);
  return pieces;
}

std::int64_t shift_of(std::int64_t divisor) { return std::bit_width(static_cast<std::uint64_t>(divisor - 1)); }

// As `Divisor` in scalar.cuh has it.
std::int64_t reciprocal_of(std::int64_t divisor) {
  return static_cast<std::int64_t>(((__uint128_t{1} << (63 + shift_of(divisor))) - 1) /
                                   static_cast<std::uint64_t>(divisor));
}

// The further arguments of all the kernels. Equal ones are one, so that the compiler sees that they are equal.
class Arguments {
 public:
  explicit Arguments(std::size_t first) : first_(first) {}

  /// The text that takes the place of a number, given each kernel's.
  std::string text_of(OpenAs kind, const Dims& values) {
    const auto [low, high] = std::ranges::minmax(values);
    if (low == high || kind == OpenAs::Least) return std::to_string(low);
    const std::string value = add(values, std::identity{});
    if (kind == OpenAs::Divisor) {
      const std::string shift = add(values, shift_of);
      return fmt::format("Divisor{{{}, u64({}), int({})}}", value, add(values, reciprocal_of), shift);
    }
    return std::in_range<int>(low) && std::in_range<int>(high) ? "int(" + value + ")" : value;
  }

  const std::vector<Dims>& all() const { return all_; }

 private:
  std::string add(Dims values, auto function) {
    std::ranges::transform(values, values.begin(), function);
    const auto position = static_cast<std::size_t>(std::ranges::find(all_, values) - all_.begin());
    if (position == all_.size()) all_.push_back(std::move(values));
    return fmt::format("a.n{}", first_ + position);
  }

  std::size_t first_;
  std::vector<Dims> all_;
};

}  // namespace

std::string marked(OpenAs kind, std::int64_t value) {
  return fmt::format("{}{}{}{}", kMark, static_cast<char>(kind), kEndOfMark, value);
}

std::string without_marked_numbers(std::string_view source) {
  const Pieces pieces = cut(source);
  std::string text;
  for (std::size_t i = 0; i < pieces.kinds.size(); ++i) text.append(pieces.texts[i]).append(marked(pieces.kinds[i], 0));
  return text.append(pieces.texts.back());
}

void share_source(std::span<Kernel> kernels) {
  std::vector<Pieces> pieces;
  for (const Kernel& kernel : kernels) {
    pieces.push_back(cut(kernel.source));
    ensure(pieces.back().texts == pieces.front().texts && pieces.back().kinds == pieces.front().kinds,
           "kernels that share a source differ only in marked numbers");
  }
  const Pieces& first = pieces.front();
  const std::size_t own_scalars = kernels.front().scalars.size();
  Arguments arguments(own_scalars);
  std::string source;
  for (std::size_t i = 0; i < first.kinds.size(); ++i) {
    Dims values;
    for (const Pieces& own : pieces) values.push_back(own.values[i]);
    source.append(first.texts[i]).append(arguments.text_of(first.kinds[i], values));
  }
  source += first.texts.back();
  declare_further_scalars(source, own_scalars, arguments.all().size());
  for (std::size_t nth = 0; nth < kernels.size(); ++nth) {
    kernels[nth].source = source;
    for (const Dims& values : arguments.all()) kernels[nth].scalars.emplace_back(values[nth]);
  }
}

}  // namespace smelt::backends::cuda

#include "ir/joined_name.hpp"

#include <fmt/core.h>

#include <sstream>

namespace smelt::ir {
namespace {

// It is followed, for each part, by its columns, the length of its name, and the name, each after a space.
constexpr std::string_view kMark = "\x1Fjoined";

}  // namespace

std::string joined_name_of(const std::vector<JoinedPart>& parts) {
  std::string name(kMark);
  for (const JoinedPart& part : parts) name += fmt::format(" {} {} {}", part.columns, part.name.size(), part.name);
  return name;
}

std::vector<JoinedPart> parts_named(const std::string& value_name) {
  if (!value_name.starts_with(kMark)) return {};
  std::istringstream text(value_name.substr(kMark.size()));
  std::vector<JoinedPart> parts;
  std::size_t length = 0;
  for (JoinedPart part; text >> part.columns >> length;) {
    if (part.columns < 1 || length > value_name.size()) return {};
    part.name.resize(length);
    text.ignore().read(part.name.data(), static_cast<std::streamsize>(length));
    parts.push_back(part);
  }
  return parts;
}

}  // namespace smelt::ir

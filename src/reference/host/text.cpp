#include "reference/host/text.hpp"

#include <re2/re2.h>
#include <utf8cpp/utf8.h>

#include <clocale>
#include <cwctype>
#include <memory>

#include "base/fail.hpp"

namespace smelt::reference {
namespace {

std::string change_case(std::string_view text, std::wint_t (*change)(std::wint_t, locale_t)) {
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);  // NOLINT(misc-misplaced-const)
  if (kUtf8 == nullptr) fail(ErrorKind::Unsupported, "text operators need the locale C.UTF-8: install it");
  if (!utf8::is_valid(text)) fail(ErrorKind::Input, "a string is not valid UTF-8");
  std::u32string characters = utf8::utf8to32(text);
  for (char32_t& character : characters) character = change(character, kUtf8);
  return utf8::utf32to8(std::u32string_view(characters));
}

}  // namespace

std::string to_lower(std::string_view text) { return change_case(text, towlower_l); }
std::string to_upper(std::string_view text) { return change_case(text, towupper_l); }

std::function<bool(std::string_view)> compile_pattern(std::string_view pattern) {
  auto expression = std::make_shared<const RE2>(std::string(pattern), RE2::Quiet);
  if (!expression->ok()) fail(ErrorKind::Model, "cannot use the pattern '{}': {}", pattern, expression->error());
  return [expression](std::string_view text) { return RE2::FullMatch({text.data(), text.size()}, *expression); };
}

}  // namespace smelt::reference

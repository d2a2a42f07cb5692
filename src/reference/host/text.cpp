#include "reference/host/text.hpp"

#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <regex>

#include "base/fail.hpp"

namespace smelt::reference {
namespace {

/// Gives this thread a UTF-8 locale for as long as it lives.
class Utf8Scope {
 public:
  Utf8Scope() {
    static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);  // NOLINT(misc-misplaced-const)
    if (kUtf8 == nullptr) fail(ErrorKind::Unsupported, "text operators need the locale C.UTF-8: install it");
    previous_ = uselocale(kUtf8);
  }
  Utf8Scope(const Utf8Scope&) = delete;
  Utf8Scope& operator=(const Utf8Scope&) = delete;
  ~Utf8Scope() { uselocale(previous_); }

 private:
  locale_t previous_;
};

std::string change_case(std::string_view text, std::wint_t (*change)(std::wint_t)) {
  const Utf8Scope scope;
  std::string result;
  std::mbstate_t state{};
  std::array<char, MB_LEN_MAX> bytes{};
  for (const wchar_t character : decode_utf8(text)) {
    const auto changed = static_cast<wchar_t>(change(static_cast<std::wint_t>(character)));
    result.append(bytes.data(), std::wcrtomb(bytes.data(), changed, &state));
  }
  return result;
}

/// Rewrites the escape that starts `rest`. ECMAScript takes one that it does not know as a plain letter.
std::wstring translate_escape(std::wstring_view& rest) {
  const std::wstring escape(rest.substr(0, 2));
  rest.remove_prefix(escape.size());
  if (escape == L"\\A") return L"^";
  if (escape == L"\\z") return L"$";
  const wchar_t letter = escape.back();
  const bool is_shared = std::wstring_view(L"bBdDsSwWfnrtv").find(letter) != std::wstring_view::npos ||
                         (letter == L'x' && !rest.starts_with(L'{'));
  if (!is_shared && letter < 128 && std::iswalnum(static_cast<std::wint_t>(letter)) != 0) {
    fail(ErrorKind::Unsupported, "the escape \\{} is not supported in a pattern: spell the characters out in brackets",
         static_cast<char>(letter));
  }
  return escape;
}

/// The two syntaxes differ in a few escapes, in named groups, and in what a dot and a leading bracket match.
std::wstring to_ecmascript(std::wstring_view rest) {
  std::wstring result;
  bool in_brackets = false;
  const auto take = [&](std::size_t count) {
    const std::wstring_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  };
  while (!rest.empty()) {
    if (rest.starts_with(L'\\')) {
      result += translate_escape(rest);
    } else if (in_brackets) {
      in_brackets = !rest.starts_with(L']');
      result += take(rest.starts_with(L"[:") && rest.find(L":]") != std::wstring_view::npos ? rest.find(L":]") + 2 : 1);
    } else if (rest.starts_with(L'[')) {
      in_brackets = true;
      result += take(rest.starts_with(L"[^") ? 2 : 1);
      if (rest.starts_with(L']')) result.append(L"\\").append(take(1));
    } else if (rest.starts_with(L"(?P<") && rest.find(L'>') != std::wstring_view::npos) {
      result += take(rest.find(L'>') + 1).front();
    } else {
      const wchar_t character = take(1).front();
      result += character == L'.' ? L"[^\\n]" : std::wstring(1, character);
    }
  }
  return result;
}

}  // namespace

std::wstring decode_utf8(std::string_view text) {
  const Utf8Scope scope;
  std::wstring result;
  std::mbstate_t state{};
  while (!text.empty()) {
    result.push_back(0);
    const std::size_t used = std::mbrtowc(&result.back(), text.data(), text.size(), &state);
    if (used > text.size()) fail(ErrorKind::Input, "a string is not valid UTF-8");
    text.remove_prefix(std::max<std::size_t>(used, 1));
  }
  return result;
}

std::string to_lower(std::string_view text) { return change_case(text, std::towlower); }
std::string to_upper(std::string_view text) { return change_case(text, std::towupper); }

std::function<bool(std::string_view)> compile_pattern(std::string_view pattern) {
  constexpr std::size_t kLongestPattern = 4096;  // The library's parser recurses.
  if (pattern.size() > kLongestPattern)
    fail(ErrorKind::Unsupported, "a pattern may have {} bytes at most", kLongestPattern);
  // Without backtracking, as in RE2, a long string costs neither stack nor exponential time.
  auto flags = std::regex::ECMAScript | std::regex::nosubs | std::regex_constants::__polynomial;
  const bool ignores_case = pattern.starts_with("(?i)");
  if (ignores_case) flags |= std::regex::icase;
  try {
    std::wregex expression(to_ecmascript(decode_utf8(pattern.substr(ignores_case ? 4 : 0))), flags);
    return [expression = std::move(expression)](std::string_view text) {
      return std::regex_match(decode_utf8(text), expression);
    };
  } catch (const std::regex_error& error) {
    fail(ErrorKind::Model, "cannot use the pattern '{}': {}", pattern, error.what());
  }
}

}  // namespace smelt::reference

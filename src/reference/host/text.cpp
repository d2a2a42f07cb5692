#include "reference/host/text.hpp"

#include <re2/re2.h>

#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <memory>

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
  auto expression = std::make_shared<const RE2>(std::string(pattern), RE2::Quiet);
  if (!expression->ok()) fail(ErrorKind::Model, "cannot use the pattern '{}': {}", pattern, expression->error());
  return [expression](std::string_view text) { return RE2::FullMatch({text.data(), text.size()}, *expression); };
}

}  // namespace smelt::reference

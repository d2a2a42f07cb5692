#include "compiler/cache/entry.hpp"

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "io/engine/container.hpp"

namespace smelt::compiler {
namespace {

constexpr std::string_view kHeading = "smelt cache entry ";
constexpr std::size_t kFixedLines = 4;

}  // namespace

std::string write_label(const EntryLabel& label) {
  std::string lines;
  for (const std::string& line : {label.key, label.model, label.target, label.precision})
    lines += printable(line) + '\n';
  for (const std::string& notice : label.notices) lines += printable(notice) + '\n';
  std::string text = fmt::format("{}{}\n{}", kHeading, content_key(lines), lines);
  text.resize((text.size() / io::kWeightAlignment + 1) * io::kWeightAlignment, '\0');
  return text;
}

Entry read_entry(const SharedBytes& file, const std::filesystem::path& path) {
  const std::string_view whole = as_text(file.bytes);
  const std::string_view text = whole.substr(0, whole.find('\0'));
  const std::string_view rest = text.substr(text.find('\n') + 1);
  const std::size_t size = (text.size() / io::kWeightAlignment + 1) * io::kWeightAlignment;
  if (size > whole.size() || !text.starts_with(fmt::format("{}{}\n", kHeading, content_key(rest)))) {
    io::fail_damaged(path, "its label is wrong");
  }
  const std::vector<std::string_view> lines = lines_of(rest);
  if (lines.size() < kFixedLines || lines[0] != path.stem().native()) io::fail_damaged(path, "it is another model's");
  return {{std::string(lines[0]), std::string(lines[1]), std::string(lines[2]), std::string(lines[3]),
           std::vector<std::string>(lines.begin() + kFixedLines, lines.end())},
          {file.owner, file.bytes.subspan(size)}};
}

}  // namespace smelt::compiler

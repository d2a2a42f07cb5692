#include <algorithm>
#include <boost/tokenizer.hpp>
#include <set>

#include "base/any_locale.hpp"
#include "base/fail.hpp"
#include "tools/compare/labels.hpp"

namespace smelt::tools {
namespace {

using Row = std::vector<std::string>;

/// Fields end at commas, semicolons and tabs outside quotes; on a line with none of those, at its last space.
Row fields_of(std::string_view line) {
  // With no escape, as a backslash may be part of a path.
  const boost::escaped_list_separator<char> rules("", ",;\t", "\"");
  const boost::tokenizer<boost::escaped_list_separator<char>, std::string_view::const_iterator> tokens(line, rules);
  Row fields(tokens.begin(), tokens.end());
  for (std::string& field : fields) field = std::string(trimmed(field));
  while (fields.size() > 1 && fields.back().empty()) fields.pop_back();
  const std::string_view only = fields.front();
  const std::size_t space = only.rfind(' ');
  if (fields.size() > 1 || space == std::string::npos) return fields;
  return {std::string(trimmed(only.substr(0, space))), std::string(only.substr(space + 1))};
}

/// The first of the columns that name the most samples, if any does.
std::optional<std::size_t> name_column(const std::vector<Row>& rows, const SampleIndex& index) {
  std::map<std::size_t, std::set<std::size_t>> named;
  for (const Row& row : rows) {
    for (std::size_t column = 0; row.size() > 1 && column < row.size(); ++column) {
      if (const auto sample = index.find(row[column])) named[column].insert(*sample);
    }
  }
  if (named.empty()) return std::nullopt;
  return std::ranges::max_element(named, {}, [](const auto& entry) { return entry.second.size(); })->first;
}

bool is_class_heading(std::string text) {
  for (char& letter : text) letter = ascii_lower(letter);
  return text.starts_with("label") || text.starts_with("class") || text.starts_with("target") ||
         text.starts_with("category");
}

/// The column of whole numbers beside the names; of several, the one that a heading calls the label.
std::size_t class_column(const std::vector<Row>& rows, std::size_t names, const SampleIndex& index) {
  const auto first =
      std::ranges::find_if(rows, [&](const Row& row) { return names < row.size() && index.find(row[names]); });
  std::vector<std::size_t> columns;
  for (std::size_t column = 0; column < first->size(); ++column) {
    if (column != names && whole_number((*first)[column])) columns.push_back(column);
  }
  const bool has_several = columns.size() > 1;
  std::erase_if(columns, [&](std::size_t column) {
    return has_several && std::none_of(rows.begin(), first, [&](const Row& row) {
             return column < row.size() && is_class_heading(row[column]);
           });
  });
  if (columns.size() == 1) return columns.front();
  fail(ErrorKind::File, "the line '{}' has {}", join(*first, ","),
       has_several ? "several numbers; head the class's column 'label'"
                   : "no class; give it as a number, counted from 0");
}

ClassLabels classes_by_name(const std::vector<Row>& rows, std::size_t names, const SampleIndex& index,
                            const std::vector<std::string>& samples) {
  const std::size_t classes = class_column(rows, names, index);
  std::vector<std::optional<std::int64_t>> found(samples.size());
  for (const Row& row : rows) {
    const std::optional<std::size_t> sample = names < row.size() ? index.find(row[names]) : std::nullopt;
    if (!sample) continue;
    const std::optional<std::int64_t> label = classes < row.size() ? whole_number(row[classes]) : std::nullopt;
    if (!label)
      fail(ErrorKind::File, "the line '{}' has no class; give it as a number, counted from 0", join(row, ","));
    if (found[*sample].value_or(*label) != *label) {
      fail(ErrorKind::File, "it gives the sample '{}' two classes, {} and {}", samples[*sample], *found[*sample],
           *label);
    }
    found[*sample] = label;
  }
  return classes_by_sample(found, samples);
}

}  // namespace

ClassLabels parse_class_table(std::string_view text, const std::vector<std::string>& samples) {
  std::vector<std::string> lines;
  std::vector<Row> rows;
  for (const std::string_view line : split(text, "\r\n")) {
    if (line.empty() || line.starts_with('#')) continue;
    lines.emplace_back(line);
    rows.push_back(fields_of(line));
  }
  if (rows.empty()) fail(ErrorKind::File, "the file is empty");
  const SampleIndex index(samples);
  if (const auto names = name_column(rows, index)) return classes_by_name(rows, *names, index, samples);

  std::vector<std::int64_t> classes;
  for (const Row& row : rows) {
    const std::optional<std::int64_t> label = row.size() == 1 ? whole_number(row.front()) : std::nullopt;
    if (label) classes.push_back(*label);
  }
  if (2 * classes.size() < rows.size()) {
    if (rows.back().size() > 1 && whole_number(rows.back().back()) && samples.front().find('/') == std::string::npos) {
      fail(ErrorKind::File, "no line names a sample, such as '{}'; the last is '{}'", samples.front(), lines.back());
    }
    return classes_by_folder(lines, samples);
  }
  // A heading may come first.
  const auto is_class = [](const Row& row) { return row.size() == 1 && whole_number(row.front()); };
  const auto stray = std::find_if_not(std::ranges::find_if(rows, is_class), rows.end(), is_class);
  if (stray != rows.end()) fail(ErrorKind::File, "the line '{}' is not a class's number", lines[stray - rows.begin()]);
  return classes_in_order(std::move(classes), samples);
}

}  // namespace smelt::tools

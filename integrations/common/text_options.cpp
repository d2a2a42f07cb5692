#include "common/text_options.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "tools/parse_number.hpp"
#include "tools/shapes.hpp"
#include "tools/text.hpp"

namespace smelt::integrations {
namespace {

using Text = std::string_view;
using Setter = void (*)(BuildOptions& options, Text key, Text value);

std::vector<std::string> parse_list(Text list) {
  std::vector<std::string> items;
  for (const Text item : tools::split(list, ",")) {
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

const std::map<Text, Setter>& setters() {
  using tools::parse_number;
  static const std::map<Text, Setter> kSetters{
      {"arch", [](BuildOptions& o, Text, Text value) { o.arch = value; }},
      {"cache", [](BuildOptions& o, Text key, Text value) { o.cache = parse_switch(key, value); }},
      {"cache_dir", [](BuildOptions& o, Text, Text value) { o.cache_dir = value; }},
      {"calibration_file", [](BuildOptions& o, Text, Text value) { o.calibration.file = value; }},
      {"device", [](BuildOptions& o, Text, Text value) { o.device = value; }},
      {"emulate", [](BuildOptions& o, Text key, Text value) { o.emulate = parse_switch(key, value); }},
      {"fp32_nodes", [](BuildOptions& o, Text, Text value) { o.fp32_nodes = parse_list(value); }},
      {"graph_only", [](BuildOptions& o, Text key, Text value) { o.graph_only = parse_switch(key, value); }},
      {"memory_limit", [](BuildOptions& o, Text key, Text value) { o.memory_limit = parse_bytes(key, value); }},
      {"plugin", [](BuildOptions& o, Text, Text value) { o.plugins.emplace_back(value); }},
      {"precision", [](BuildOptions& o, Text, Text value) { o.precision = precision_named(value); }},
      {"recompile", [](BuildOptions& o, Text key, Text value) { o.recompile = parse_switch(key, value); }},
      {"shapes", [](BuildOptions& o, Text, Text value) { o.shapes = tools::parse_shapes(parse_list(value)); }},
      {"threads", [](BuildOptions& o, Text key, Text value) { o.threads = parse_number(key, value, 0, 1024); }},
      {"timing_cache", [](BuildOptions& o, Text, Text value) { o.timing_cache = value; }},
      {"tune", [](BuildOptions& o, Text key, Text value) { o.tuning_seconds = parse_number(key, value, 0.0, 1e6); }},
  };
  return kSetters;
}

}  // namespace

bool parse_switch(std::string_view key, std::string_view value) {
  std::string word(value);
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (word == "1" || word == "true") return true;
  if (word == "0" || word == "false") return false;
  fail(ErrorKind::Usage, "{} takes 1, 0, true or false, not '{}'", key, value);
}

void set_option(BuildOptions& options, std::string_view key, std::string_view value) {
  const auto setter = setters().find(key);
  if (setter == setters().end()) {
    std::string keys;
    for (const auto& entry : setters()) keys += fmt::format("{}{}", keys.empty() ? "" : ", ", entry.first);
    fail(ErrorKind::Usage, "there is no option '{}'; the options are {}", key, keys);
  }
  setter->second(options, key, value);
}

}  // namespace smelt::integrations

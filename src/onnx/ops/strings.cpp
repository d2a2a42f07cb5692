// Strings and text, which the host runs.
#include <algorithm>

#include "onnx/registry.hpp"
#include "reference/host/text.hpp"

namespace smelt::onnx {
namespace {

ValueId string_input(const Context& c, int position) {
  const ValueId value = c.data_input(position);
  if (c.dtype(value) != DType::String)
    c.reject("its input {} must hold strings, not {}", position, name_of(c.dtype(value)));
  return value;
}

ValueId string_concat(Context& c) {
  const Values operands = {string_input(c, 0), string_input(c, 1)};
  const Shape shape = c.broadcast_shape(operands);
  return c.add(ir::HostCall{"string_concat"}, {c.broadcast(operands[0], shape), c.broadcast(operands[1], shape)},
               {DType::String, shape});
}

Values string_split(Context& c) {
  const ValueId x = string_input(c, 0);
  std::vector<int> defines;
  const Shape shape = joined(c.shape(x), {c.new_symbol(defines)});
  const ir::HostCall call{
      "string_split",
      {{"delimiter", c.string_attribute("delimiter", "")}, {"maxsplit", c.int_attribute("maxsplit", -1)}}};
  return c.add_node(call, {x}, {{DType::String, shape}, {DType::I64, c.shape(x)}}, defines);
}

Values string_normalizer(Context& c) {
  const ValueId x = string_input(c, 0);
  c.expect_rank(x, 1, 2, "the input");
  if (c.rank(x) == 2) c.require_equal(c.shape(x)[0], 1, "the first dimension");
  std::vector<int> defines;
  // Only these languages change the case of letters in a way of their own.
  const std::string locale = c.string_attribute("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az") || locale.starts_with("lt")) {
    c.unsupported("its locale '{}' is not supported: change the case before the model", locale);
  }
  Shape shape(c.shape(x).size(), 1);
  shape.back() = c.new_symbol(defines);
  const ir::HostCall call{
      "string_normalize",
      {{"case_change_action", std::string(c.choice("case_change_action", {"NONE", "LOWER", "UPPER"}))},
       {"is_case_sensitive", c.int_attribute("is_case_sensitive", 0)},
       {"stopwords", c.strings_attribute("stopwords")}}};
  return c.add_node(call, {x}, {{DType::String, shape}}, defines);
}

ValueId regex_full_match(Context& c) {
  const ValueId x = string_input(c, 0);
  const std::string pattern = c.string_attribute("pattern");
  reference::compile_pattern(pattern);  // A wrong pattern fails the build, not the first run.
  return c.add(ir::HostCall{"string_match", {{"pattern", pattern}}}, {x}, {DType::Bool, c.shape(x)});
}

std::size_t count_pool_ngrams(const Context& c, Dims starts, std::int64_t pool_size) {
  starts.push_back(pool_size);
  if (starts.front() < 0 || !std::ranges::is_sorted(starts)) c.reject("its ngram_counts must ascend within its pool");
  std::int64_t count = 0;
  for (std::int64_t n = 1; n < std::ssize(starts); ++n) count += (nth(starts, n) - nth(starts, n - 1)) / n;
  return static_cast<std::size_t>(count);
}

ValueId count_ngrams(Context& c, const Dims& columns) {
  const ValueId x = c.dtype(c.data_input(0)) == DType::String ? c.data_input(0) : c.integer_input(0);
  c.expect_rank(x, 1, 2, "the input");
  const bool has_words = c.dtype(x) == DType::String;
  const std::vector<std::string> words = c.strings_attribute("pool_strings");
  const Dims numbers = c.ints_attribute("pool_int64s");
  const Dims starts = c.ints_attribute("ngram_counts");
  if (columns.empty() ||
      count_pool_ngrams(c, starts, has_words ? std::ssize(words) : std::ssize(numbers)) != columns.size()) {
    c.reject("its ngram_indexes must have one entry for each n-gram of its {}",
             has_words ? "pool_strings" : "pool_int64s");
  }
  const auto [lowest, highest] = std::ranges::minmax(columns);
  if (lowest < 0 || highest >= INT32_MAX) c.reject("its ngram_indexes are out of range");
  const std::int64_t shortest = c.int_attribute("min_gram_length");
  const std::int64_t longest = c.int_attribute("max_gram_length");
  const std::int64_t most_skipped = c.int_attribute("max_skip_count");
  if (shortest < 1 || longest < shortest || most_skipped < 0)
    c.reject("its n-gram lengths or its skip count are out of range");
  const ir::HostCall call{"count_ngrams",
                          {{"pool", has_words ? ir::Attribute(words) : ir::Attribute(numbers)},
                           {"starts", starts},
                           {"columns", columns},
                           {"shortest", shortest},
                           {"longest", longest},
                           {"most_skipped", most_skipped},
                           {"width", highest + 1}}};
  return c.add(call, {x}, {DType::F32, with(c.shape(x), c.rank(x) - 1, highest + 1)});
}

ValueId tf_idf_vectorizer(Context& c) {
  const Dims columns = c.ints_attribute("ngram_indexes");
  const ValueId counts = count_ngrams(c, columns);
  const std::string_view mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<double> given = c.floats_attribute("weights");
  if (mode == "TF") return counts;
  if (!given.empty() && given.size() != columns.size()) c.reject("its weights must have one entry for each n-gram");
  const Tensor weights(DType::F32, {c.shape(counts).back().constant()});
  std::ranges::fill(weights.elements<float>(), 1.0F);
  for (std::size_t i = 0; i < given.size(); ++i) {
    weights.elements<float>()[static_cast<std::size_t>(columns[i])] = static_cast<float>(given[i]);
  }
  return c.elementwise(DType::F32, {counts, c.constant(weights)},
                       [&](const Scalars& x) { return (mode == "IDF" ? min(x[0], like(x[0], 1)) : x[0]) * x[1]; });
}

}  // namespace

void add_string_ops(Registry& ops) {
  ops.add("RegexFullMatch", regex_full_match);
  ops.add("StringConcat", string_concat);
  ops.add("StringNormalizer", string_normalizer);
  ops.add("StringSplit", string_split);
  ops.add("TfIdfVectorizer", tf_idf_vectorizer);
}

}  // namespace smelt::onnx

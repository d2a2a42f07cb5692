#include "options.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/options/provider_options.hpp"
#include "base/overloaded.hpp"

namespace smelt::python {
namespace {

namespace fs = std::filesystem;

/// Reads one keyword's value into a field of any type.
struct Reader {
  std::string_view key;
  nb::handle value;

  void expect(bool holds, std::string_view expected) const {
    if (holds) return;
    PyErr_Clear();
    fail(ErrorKind::Usage, "{} must {}, not {:.80}", key, expected, nb::repr(value).c_str());
  }

  std::string text(nb::handle item) const {
    expect(nb::isinstance<nb::str>(item), item.is(value) ? "be a string" : "be a list of names");
    return text_of(item);
  }

  fs::path path(nb::handle item) const {
    PyObject* bytes = nullptr;
    expect(!nb::isinstance<nb::bytes>(item) && PyUnicode_FSConverter(item.ptr(), static_cast<void*>(&bytes)) != 0,
           item.is(value) ? "be a path" : "be a list of paths");
    return text_of(nb::steal(bytes));
  }

  nb::list items(std::string_view expected) const {
    expect(nb::isinstance<nb::iterable>(value) && !nb::isinstance<nb::str>(value), expected);
    return nb::list(value);
  }

  void operator()(bool* to) const { *to = static_cast<bool>(nb::bool_(value)); }
  void operator()(int* to) const { expect(nb::try_cast(value, *to), "be a whole number"); }
  void operator()(std::size_t* to) const {
    expect(nb::try_cast(value, *to) && *to > 0, "be a positive number of bytes");
  }
  void operator()(const Option::Number& to) const {
    const bool is_number = !nb::isinstance<nb::bool_>(value) && nb::try_cast(value, *to.value);
    expect(is_number && *to.value >= to.least && *to.value <= to.most, fmt::format("be {}", to.expected));
  }
  void operator()(const Option::Word& to) const { to.set(text(value)); }
  void operator()(std::string* to) const { *to = text(value); }
  void operator()(fs::path* to) const { *to = path(value); }
  void operator()(const Option::CommaList& to) const {
    if (nb::isinstance<nb::str>(value)) return (*this)(to.value);
    for (const nb::handle item : items("be a name or a list")) *to.value += (to.value->empty() ? "" : ",") + text(item);
  }
  void operator()(std::vector<std::string>* to) const {
    for (const nb::handle item : items("be a list of names")) to->push_back(text(item));
  }
  void operator()(std::vector<fs::path>* to) const {
    for (const nb::handle item : items("be a list of paths")) to->push_back(path(item));
  }
  void operator()(Shapes* to) const {
    constexpr std::string_view kExpected = "give sizes by input, such as {'x': (8, 3, 224, 224)}";
    expect(nb::hasattr(value, "items"), kExpected);
    for (const nb::handle item : value.attr("items")()) {
      Dims& shape = (*to)[text_of(item[0])];
      expect(
          nb::try_cast(nb::object(item[1]), shape) && std::ranges::all_of(shape, [](auto size) { return size >= 0; }),
          kExpected);
    }
  }
  void operator()(const Option::Parser& parse) const { parse(key, text(value)); }
};

nb::object value_of(const Option& option) {
  const auto path = [](const fs::path& file) { return nb::steal(PyUnicode_DecodeFSDefault(file.c_str())); };
  const auto list = [](const auto& items, const auto& convert) {
    nb::list values;
    for (const auto& item : items) values.append(convert(item));
    return nb::object(values);
  };
  return std::visit(
      Overloaded{[](const auto* value) { return nb::cast(*value); },
                 [](const Option::Number& number) { return nb::cast(*number.value); },
                 [](const Option::Word& word) { return to_text(word.get()); },
                 [](const Option::CommaList& names) { return to_text(*names.value); },
                 [](const Option::Parser&) { return nb::object(nb::none()); },
                 [](std::string* text) { return to_text(*text); }, [&](fs::path* file) { return path(*file); },
                 [&](std::vector<std::string>* texts) { return list(*texts, to_text); },
                 [&](std::vector<fs::path>* files) { return list(*files, path); },
                 [](Shapes* shapes) {
                   nb::dict values;
                   for (const auto& [name, shape] : *shapes) values[to_text(name)] = nb::tuple(nb::cast(shape));
                   return nb::object(values);
                 }},
      option.field);
}

/// Returns the keywords of `smelt.build` that a provider's options stand for, and the keys that are unknown.
nb::tuple translate_provider_options(const nb::dict& given) {
  std::map<std::string, std::string> texts;
  for (const auto [key, value] : given) texts[text_of(key)] = text_of(value);
  BuildOptions options;
  const OptionTable table = table_of(options);
  const ProviderKeys keys = set_provider_options(table, texts);
  nb::dict keywords;
  for (const Option* option : keys.set) keywords[to_text(option->key)] = value_of(*option);
  return nb::make_tuple(keywords, to_python(keys.unknown));
}

}  // namespace

void read_keywords(const OptionTable& table, const nb::dict& given) {
  for (const auto [name, value] : given) {
    const std::string key = text_of(name);
    const auto option = std::ranges::find(table.rows(), key, &Option::key);
    if (option == table.rows().end()) {
      PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", name.ptr());
      throw nb::python_error();
    }
    if (value.is_none() && !std::holds_alternative<bool*>(option->field)) continue;
    std::visit(Reader{key, value}, option->field);
    given[name] = value_of(*option);
  }
}

void define_options(nb::module_& module) {
  module.def("translate_provider_options", translate_provider_options);
  module.def("describe_options", [](bool for_build) {
    BuildOptions options;
    const OptionTable table = for_build ? table_of(options) : table_of(static_cast<LoadOptions&>(options));
    std::string text = "\n    Options:\n";
    for (const Option& option : table.rows()) text += fmt::format("        {}: {}.\n", option.key, option.help);
    return to_text(text);
  });
}

}  // namespace smelt::python

#include "onnxruntime/settings.hpp"

#include "common/text_options.hpp"
#include "tools/parse_number.hpp"
#include "tools/text.hpp"

namespace smelt::provider {
namespace {

using Options = std::map<std::string, std::string>;

std::optional<std::string> take(Options& options, const std::string& key) {
  auto entry = options.extract(key);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

/// Spells the TensorRT provider's options as Smelt does. Where both spellings are given, Smelt's wins.
void translate(Options& options) {
  const auto is_on = [&](const std::string& key) {
    return integrations::parse_switch(key, take(options, key).value_or("0"));
  };
  const bool int8 = is_on("trt_int8_enable");
  const bool fp16 = is_on("trt_fp16_enable");
  const bool bf16 = is_on("trt_bf16_enable");
  if (int8 || fp16 || bf16) options.emplace("precision", int8 ? "int8" : fp16 ? "fp16" : "bf16");
  for (const auto& [theirs, ours] : {std::pair{"trt_engine_cache_enable", "cache"},
                                     {"trt_engine_cache_path", "cache_dir"},
                                     {"trt_profile_opt_shapes", "shapes"},
                                     {"trt_op_types_to_exclude", "exclude"},
                                     {"trt_min_subgraph_size", "min_nodes"}}) {
    if (const auto value = take(options, theirs)) options.emplace(ours, *value);
  }
  if (const auto index = take(options, "device_id")) options.emplace("device", "cuda:" + *index);
  const auto table = take(options, "trt_int8_calibration_table_name");
  if (int8 && table && !table->empty()) {
    const auto folder = options.find("cache_dir");
    options.emplace("calibration_file", std::filesystem::path(folder != options.end() ? folder->second : "") / *table);
  }
  // An engine takes every shape, and the kind of a calibration table is told by its content.
  for (const char* key :
       {"trt_profile_min_shapes", "trt_profile_max_shapes", "trt_int8_use_native_calibration_table"}) {
    options.erase(key);
  }
}

}  // namespace

Settings read_settings(const Options& given, BuildOptions build) {
  Options options = given;
  translate(options);
  Settings settings{std::move(build)};
  settings.engine = take(options, "engine").value_or("");
  const std::string excluded = take(options, "exclude").value_or("");
  for (const std::string_view name : tools::split(excluded, ", ")) settings.excluded.emplace(name);
  settings.fewest_nodes =
      tools::parse_number<std::size_t>("min_nodes", take(options, "min_nodes").value_or("1"), 0, 1'000'000);
  for (const auto& [key, value] : options) {
    if (key.starts_with("trt_")) {
      settings.build.on_notice(fmt::format("the option {} has no effect", key));
    } else {
      integrations::set_option(settings.build, key, value);
    }
  }
  return settings;
}

}  // namespace smelt::provider

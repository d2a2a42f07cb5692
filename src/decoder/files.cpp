#include "decoder/files.hpp"

#include <utility>

#include "base/fail.hpp"
#include "decoder/step.hpp"

namespace smelt::decoder {
namespace {

namespace fs = std::filesystem;

// Tiles are chosen for a prompt. The two differ, so that dimensions which share a name are told apart.
constexpr std::int64_t kLikelyPrompt = 384;
constexpr std::int64_t kLikelyPast = 128;

// Optimum's names. What follows them, such as "_fp16.onnx", is the same for all the parts.
constexpr std::string_view kMerged = "decoder_model_merged";
constexpr std::string_view kWithPast = "decoder_with_past_model";
constexpr std::string_view kWithoutPast = "decoder_model";
constexpr std::string_view kEncoder = "encoder_model";

bool is_file(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

fs::path decoder_in(const fs::path& folder) {
  std::vector<fs::path> models;
  for (const fs::path& place : {folder, folder / "onnx"}) {
    for (const std::string_view name : {std::string_view("model"), kWithPast, kMerged, kWithoutPast}) {
      const auto file = [&](std::string_view stem, std::string_view suffix) {
        return place / fmt::format("{}{}", stem, suffix);
      };
      for (const std::string_view suffix : {".onnx", ".smelt"}) {
        // A split pair goes before a merged decoder, which needs the host at each step.
        const bool is_half =
            name == kWithPast && !is_file(file(kWithoutPast, suffix)) && is_file(file(kMerged, suffix));
        if (is_file(file(name, suffix)) && !is_half) return file(name, suffix);
      }
    }
    std::error_code unreadable;
    for (const fs::directory_entry& entry : fs::directory_iterator(place, unreadable)) {
      if (entry.path().extension() == ".onnx" || entry.path().extension() == ".smelt") models.push_back(entry.path());
    }
  }
  if (models.size() == 1) return models.front();
  fail(ErrorKind::File, "'{}' holds {}", folder.string(),
       models.empty() ? "no ONNX model and no engine" : "several models and no model.onnx: name the decoder's file");
}

/// The part `name` of the export that `decoder` belongs to, if it is there.
std::optional<fs::path> beside(const fs::path& decoder, std::string_view name) {
  const std::string own = decoder.filename().string();
  for (const std::string_view stem : {kMerged, kWithPast, kWithoutPast}) {
    if (!own.starts_with(stem)) continue;
    const fs::path file = decoder.parent_path() / (std::string(name) + own.substr(stem.size()));
    const bool is_apart = stem == kMerged && name != kEncoder;
    return is_file(file) && !is_apart ? std::optional(file) : std::nullopt;
  }
  return std::nullopt;
}

Engine open_part(const fs::path& file, BuildOptions options, bool is_decoder) {
  if (is_engine_file(file)) return load(file, options);
  const auto callers = std::exchange(options.on_ports, nullptr);
  options.on_ports = [&](const std::vector<Port>& inputs, const std::vector<Port>& outputs, BuildOptions& chosen) {
    if (callers) callers(inputs, outputs, chosen);
    if (!is_decoder) return;
    const DecoderPorts ports = recognise(inputs, outputs);
    if (ports.logits.shape && ports.logits.shape->size() == 3) chosen.last_position_of = ports.logits.name;
    const std::int64_t past = ports.caches.empty() ? 0 : kLikelyPast;
    if (chosen.shapes.empty()) chosen.shapes = shapes_of(ports, uniform_step(ports, 1, past, kLikelyPrompt));
  };
  return build(file, options);
}

}  // namespace

DecoderEngines open_engines(const fs::path& model, const BuildOptions& options) {
  std::error_code absent;
  fs::path file = fs::is_directory(model, absent) ? decoder_in(model) : model;
  file = beside(file, kWithPast).value_or(file);
  DecoderEngines engines{open_part(file, options, /*is_decoder=*/true)};
  BuildOptions others = options;
  others.device = to_string(engines.decoder.device());
  others.shapes.clear();
  others.fp32_nodes.clear();
  others.port_types.clear();
  others.last_position_of.clear();
  if (const auto prompt = beside(file, kWithoutPast); prompt && prompt != file) {
    engines.prompt = open_part(*prompt, others, /*is_decoder=*/true);
  }
  if (const auto encoder = beside(file, kEncoder)) engines.encoder = open_part(*encoder, others, /*is_decoder=*/false);
  return engines;
}

}  // namespace smelt::decoder

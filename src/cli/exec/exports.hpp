#pragma once

#include <string>
#include <vector>

#include "cli/exec/summary.hpp"
#include "tools/feeds.hpp"

// trtexec's four JSON files, with its keys. They are valid JSON whatever the names and numbers.
namespace smelt::cli::exec {

std::string times_json(const tools::Timing& timing);
std::string profile_json(const std::vector<LayerTime>& layers, std::int64_t runs);
/// JSON has no NaN or infinity, so those are the strings "NaN", "Infinity" and "-Infinity".
std::string outputs_json(const std::vector<tools::NamedTensor>& outputs);
/// `verbosity` is "layer_names_only", "detailed" or "none".
std::string layers_json(const Engine& engine, std::string_view verbosity);

}  // namespace smelt::cli::exec

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

struct SmeltOperator;

namespace smelt::runtime {

/// Custom operators by qualified name, such as "com.example.Roll".
using Plugins = std::map<std::string, const SmeltOperator*>;

/// A custom operator is a HostCall of this prefix and its name. Its `sizes` are 1 for each input that the ONNX node has
/// and 0 for each that it leaves out. Engine files hold no library's path, so loading one never loads code by itself.
inline constexpr std::string_view kPluginPrefix = "plugin:";

/// The libraries stay loaded until the process ends.
Plugins load_plugins(const std::vector<std::filesystem::path>& libraries);

/// Null unless the node is a custom operator. Throws if `plugins` lack it.
const SmeltOperator* find_plugin_operator(const Plugins& plugins, const ir::Node& node);
/// Whether an engine on `device` takes the operator's CUDA entry. Throws if the operator cannot run there at all.
bool runs_on_gpu(const SmeltOperator& op, const ir::Node& node, Device device);

}  // namespace smelt::runtime

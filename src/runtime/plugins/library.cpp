#include "runtime/plugins/library.hpp"

#include <dlfcn.h>

#include <span>

#include "base/fail.hpp"
#include "reference/control_flow.hpp"
#include "smelt/plugin.h"

namespace smelt::runtime {
namespace {

const SmeltPlugin& open_library(const std::filesystem::path& path) {
  const std::string name = path.string();
  // With a slash in the name, the loader takes this very file and searches nowhere.
  void* library = dlopen((std::filesystem::path(".") / path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail(ErrorKind::File, "cannot load the plugin '{}': {}", name, dlerror());  // NOLINT(*-mt-unsafe)
  auto* entry = reinterpret_cast<decltype(&smelt_plugin)>(dlsym(library, "smelt_plugin"));
  const SmeltPlugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr) {
    fail(ErrorKind::File, "'{}' is not a Smelt plugin: it must define smelt_plugin(), as smelt/plugin.h describes",
         name);
  }
  if (plugin->version == 0 || plugin->version > SMELT_PLUGIN_VERSION) {
    fail(ErrorKind::File,
         "the plugin '{}' is for version {} of the interface, and this Smelt has version {}: build it again", name,
         plugin->version, SMELT_PLUGIN_VERSION);
  }
  return *plugin;
}

bool is_complete(const SmeltOperator* op) {
  return op != nullptr && op->domain != nullptr && op->name != nullptr && op->describe_outputs != nullptr &&
         (op->run_cpu != nullptr || op->run_cuda != nullptr);
}

}  // namespace

Plugins load_plugins(const std::vector<std::filesystem::path>& libraries) {
  Plugins plugins;
  for (const std::filesystem::path& path : libraries) {
    const SmeltPlugin& plugin = open_library(path);
    for (const SmeltOperator* op : std::span(plugin.operators, plugin.operator_count)) {
      if (!is_complete(op)) {
        fail(ErrorKind::File, "an operator of the plugin '{}' lacks its domain, name, describe_outputs or a way to run",
             path.string());
      }
      const std::string name = fmt::format("{}{}{}", op->domain, *op->domain != 0 ? "." : "", op->name);
      if (plugins.emplace(name, op).first->second != op) {
        fail(ErrorKind::Usage, "the plugin '{}' defines {} a second time: name only one library for it", path.string(),
             name);
      }
    }
  }
  return plugins;
}

const SmeltOperator* find_plugin_operator(const Plugins& plugins, const ir::Node& node) {
  const auto* call = node.as<ir::HostCall>();
  if (call == nullptr || !call->function.starts_with(kPluginPrefix)) return nullptr;
  const std::string name = call->function.substr(kPluginPrefix.size());
  const auto found = plugins.find(name);
  if (found == plugins.end()) {
    fail(ErrorKind::Usage,
         "{} is the custom operator {}: name the plugin that defines it, as when the engine was built",
         reference::describe(node), name);
  }
  return found->second;
}

bool runs_on_gpu(const SmeltOperator& op, const ir::Node& node, Device device) {
  if (device.is_cpu() && op.run_cpu == nullptr) {
    fail(ErrorKind::Unsupported, "{}: its plugin runs only on a GPU; choose the device cuda",
         reference::describe(node));
  }
  return !device.is_cpu() && op.run_cuda != nullptr;
}

}  // namespace smelt::runtime

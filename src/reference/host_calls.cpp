#include "reference/host_calls.hpp"

#include <map>

namespace smelt::reference {

HostFunction find_host_function(std::string_view name) {
  static const std::map<std::string_view, HostFunction> kFunctions = {};
  const auto found = kFunctions.find(name);
  return found == kFunctions.end() ? nullptr : found->second;
}

}  // namespace smelt::reference

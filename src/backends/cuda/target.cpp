#include "backends/cuda/target.hpp"

#include <charconv>
#include <sstream>

#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

int typical_multiprocessors(int capability) {
  switch (capability) {
    case 72:
    case 87: return 8;
    case 80: return 108;
    case 90: return 132;
    case 100: return 148;
    default: return 48;
  }
}

}  // namespace

Target target_named(std::string_view arch) {
  int capability = 0;
  if (arch.starts_with("sm_")) {
    const std::string_view digits = arch.substr(3, arch.size() - (arch.ends_with('a') ? 4 : 3));
    if (std::from_chars(digits.begin(), digits.end(), capability).ptr != digits.end()) capability = 0;
  }
  if (capability < 50 || capability > 999) {
    fail(ErrorKind::Usage, "unknown architecture '{}': write it as sm_87 (Jetson Orin), sm_90 (H100) or the like",
         arch);
  }
  // A Jetson's driver is often too old for conditional nodes, and cannot be updated by itself.
  return {capability, typical_multiprocessors(capability),
          capability == 90 ? Target::Family::Hopper : Target::Family::Plain, capability != 72 && capability != 87};
}

std::string serialize(const Target& target) {
  return fmt::format("{} {} {} {:d}", target.capability, target.multiprocessors, target.family_name(),
                     target.has_conditionals);
}

std::optional<Target> deserialize_target(const std::string& text) {
  std::istringstream fields(text);
  Target target;
  std::string family;
  if (!(fields >> target.capability >> target.multiprocessors >> family) || target.multiprocessors < 1) return {};
  fields >> target.has_conditionals;
  if (family == "hopper" && target.capability == 90) target.family = Target::Family::Hopper;
  return target;
}

}  // namespace smelt::backends::cuda

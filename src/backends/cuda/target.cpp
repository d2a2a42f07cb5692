#include "backends/cuda/target.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "base/any_locale.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

namespace smelt::backends::cuda {
namespace {

int typical_multiprocessors(int capability) {
  switch (capability) {
    case 53: return 1;
    case 62: return 2;
    case 72:
    case 87: return 8;
    case 80: return 108;
    case 90: return 132;
    case 100: return 148;
    case 110: return 20;
    default: return 48;
  }
}

// A Jetson's driver comes with its JetPack, and cannot be updated by itself.
int jetson_driver(int capability) {
  return capability == 87 ? 12 : capability == 72 || capability == 62 || capability == 53 ? 11 : 0;
}

Target::Family best_family(int capability) {
  if (capability == 90) return Target::Family::Hopper;
  return capability >= 80 ? Target::Family::Ampere : capability == 75 ? Target::Family::Turing : Target::Family::Plain;
}

constexpr std::array<std::string_view, 4> kFamilyNames{"plain", "turing", "ampere", "hopper"};

}  // namespace

std::string_view Target::family_name() const { return kFamilyNames.at(static_cast<std::size_t>(family)); }

int Target::shared_bytes() const {
  if (capability < 80) return 64 * 1024;
  if (capability == 80 || capability == 87) return 164 * 1024;
  return (capability >= 90 && capability < 120 ? 228 : 100) * 1024;
}

bool Target::multiplies(DType factor) const {
  switch (factor) {
    case DType::F16:
    case DType::I8:
    case DType::U8: return family >= Family::Turing;
    case DType::F32:
    case DType::BF16: return family >= Family::Ampere;
    case DType::F8E4M3FN: return family >= Family::Ampere && capability >= 89;
    default: return false;
  }
}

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
  const int driver = jetson_driver(capability);
  return {capability, typical_multiprocessors(capability), best_family(capability), driver == 0, driver};
}

std::vector<Target> targets_named(std::string_view list) {
  std::vector<Target> targets;
  for (std::size_t start = 0; !list.empty() && start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    const Target target = target_named(trimmed(list.substr(start, end - start)));
    if (std::ranges::count(targets, target.capability, &Target::capability) == 0) targets.push_back(target);
    start = end + 1;
  }
  return targets;
}

std::string serialize(const Target& target) {
  return fmt::format("{} {} {} {:d}", target.capability, target.multiprocessors, target.family_name(),
                     target.has_conditionals);
}

std::optional<Target> deserialize_target(const std::string& text) {
  auto fields = with_plain_numbers(std::istringstream(text));
  Target target;
  std::string family;
  if (!(fields >> target.capability >> target.multiprocessors >> family) || target.multiprocessors < 1) return {};
  fields >> target.has_conditionals;
  const auto named = static_cast<Target::Family>(std::ranges::find(kFamilyNames, family) - kFamilyNames.begin());
  target.driver = jetson_driver(target.capability);
  target.family = std::min(named, best_family(target.capability));
  return target;
}

}  // namespace smelt::backends::cuda

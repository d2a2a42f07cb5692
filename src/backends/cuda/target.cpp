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

constexpr unsigned kAmpere = kMmaSync | kMmaWide | kAsyncCopy;
constexpr unsigned kAda = kAmpere | kMmaFp8;
constexpr unsigned kBlackwell = kAda | kDependentLaunch;
constexpr unsigned kHopper = kBlackwell | kWgmma;
constexpr int kKiB = 1024;

// A typical GPU of each architecture, in rising order. One that is not listed takes after the last before it that is no
// Jetson. A Jetson's driver comes with its JetPack, and cannot be updated by itself.
// clang-format off
constexpr std::array<Target, 13> kTargets{{
  // capability, features, multiprocessors, shared memory, L2, bytes a cycle, driver
  {50,  0,          48,  64 * kKiB,  2e6,   200},
  {53,  0,          1,   64 * kKiB,  2.6e5, 28,  11},  // Jetson Nano
  {62,  0,          2,   64 * kKiB,  5e5,   46,  11},  // TX2
  {72,  0,          8,   64 * kKiB,  5e5,   100, 11},  // Xavier
  {75,  kMmaSync,   48,  64 * kKiB,  4e6,   250},
  {80,  kAmpere,    108, 164 * kKiB, 4e7,   1100},
  {86,  kAmpere,    48,  100 * kKiB, 4e6,   270},
  {87,  kAmpere,    8,   164 * kKiB, 2e6,   100, 12},  // Orin
  {89,  kAda,       48,  100 * kKiB, 3.6e7, 200},
  {90,  kHopper,    132, 228 * kKiB, 5e7,   2740},
  {100, kBlackwell, 148, 228 * kKiB, 1.2e8, 4000},
  {110, kBlackwell, 20,  228 * kKiB, 3.2e7, 170},  // Thor
  {120, kBlackwell, 48,  100 * kKiB, 4.8e7, 270},
}};
// clang-format on

struct Family {
  std::string_view name;
  unsigned needs;
  unsigned does_without;
};

// The fastest first.
constexpr std::array<Family, 4> kFamilies{{{"hopper", kWgmma, 0},
                                           {"ampere", kAmpere, kWgmma},
                                           {"turing", kMmaSync, (kWgmma | kAda) ^ kMmaSync},
                                           {"plain", 0, kWgmma | kAda}}};

Target typical_target(int capability) {
  Target target = kTargets.front();
  for (const Target& row : kTargets) {
    if (row.capability == capability || (row.capability < capability && row.driver == 0)) target = row;
  }
  if (target.capability != capability) target.features &= ~unsigned{kWgmma};  // No later GPU has it.
  target.capability = capability;
  target.has_conditionals = target.driver == 0;
  return target;
}

}  // namespace

std::string_view Target::family_name() const {
  return std::ranges::find_if(kFamilies,
                              [&](const Family& family) { return (features & family.needs) == family.needs; })
      ->name;
}

void Target::limit_to_family(std::string_view family) {
  const auto* found = std::ranges::find(kFamilies, family, &Family::name);
  if (found != kFamilies.end()) features &= ~found->does_without;
}

bool Target::multiplies(DType factor) const {
  switch (factor) {
    case DType::F16:
    case DType::I8:
    case DType::U8: return has(kMmaSync);
    case DType::F32:
    case DType::BF16: return has(kMmaWide);
    case DType::F8E4M3FN: return has(kMmaFp8);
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
  return typical_target(capability);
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
  int capability = 0;
  int multiprocessors = 0;
  std::string family;
  if (!(fields >> capability >> multiprocessors >> family) || multiprocessors < 1) return {};
  Target target = typical_target(capability);
  target.multiprocessors = multiprocessors;
  target.has_conditionals = false;
  fields >> target.has_conditionals;
  target.limit_to_family(family);
  return target;
}

}  // namespace smelt::backends::cuda

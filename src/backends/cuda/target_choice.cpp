#include "backends/cuda/target_choice.hpp"

#include <algorithm>
#include <charconv>

#include "backends/devices.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr const char* kTargetArtifact = "target";
constexpr const char* kVersionArtifact = "cuda";

std::optional<Target> saved_target(const Artifacts& artifacts) {
  const auto found = artifacts.find(kTargetArtifact);
  return found != artifacts.end() ? deserialize_target(found->second) : std::nullopt;
}

}  // namespace

Target choose_target(const Settings& settings, const std::optional<Target>& present) {
  const std::vector<Target> named = targets_named(settings.options.arch);
  if (std::optional<Target> saved = saved_target(settings.artifacts)) {
    if (present && present->capability == saved->capability) {
      saved->has_conditionals &= present->has_conditionals;
      saved->driver = present->driver;
      return *saved;
    }
    // With an architecture, the artifacts are the engine cache's, made with that very option.
    return present && named.empty() ? *present : *saved;
  }
  if (named.empty()) {
    if (!present) fail(ErrorKind::Device, "cannot use a GPU: {}", cuda_obstacle(0, false).value_or(""));
    return *present;
  }
  const Target* nearest = nullptr;
  for (const Target& target : named) {
    const bool can_run_here = present && target.capability <= present->capability;
    if (can_run_here && (nearest == nullptr || target.capability > nearest->capability)) nearest = &target;
  }
  if (!present || nearest == nullptr) return named.front();
  Target own = *present;
  own.limit_to_family(nearest->family_name());
  return own;
}

void record_target(Artifacts& artifacts, const Target& target, int cuda_version) {
  artifacts[kTargetArtifact] = serialize(target);
  artifacts[kVersionArtifact] = std::to_string(cuda_version);
}

int recorded_cuda_version(const Artifacts& artifacts) {
  int version = 0;
  if (const auto found = artifacts.find(kVersionArtifact); found != artifacts.end()) {
    std::from_chars(found->second.data(), found->second.data() + found->second.size(), version);
  }
  return version;
}

// Machine code loads on every driver of its compiler's major version.
std::string oldest_driver(int cuda_version) { return fmt::format("{}.0", std::max(cuda_version, kOldestDriver)); }

}  // namespace smelt::backends::cuda

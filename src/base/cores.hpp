#pragma once

namespace smelt {

/// The CPUs that the affinity mask and the container's quota let this process use.
int usable_cores();

}  // namespace smelt

// Temporary: it reports that there is no GPU, until the CUDA back end replaces it.
#include "backends/backend.hpp"
#include "base/fail.hpp"

namespace smelt::backends {
namespace {
constexpr const char* kObstacle = "this build has no CUDA back end";
}

std::unique_ptr<Backend> make_cuda_backend(const Settings&, int) { fail(ErrorKind::Device, "{}", kObstacle); }
std::optional<std::string> cuda_obstacle(int, bool) { return kObstacle; }
std::vector<Finding> diagnose_cuda() { return {{"CUDA", false, kObstacle}}; }

}  // namespace smelt::backends

#include "backends/cpu/onednn/onednn.hpp"

namespace smelt::backends::cpu {

std::unique_ptr<Kernel> make_onednn_kernel(const Site& /*site*/, const AnchorProblem& /*problem*/) { return nullptr; }

std::unique_ptr<Kernel> make_onednn_integer_kernel(const Site& /*site*/, const AnchorProblem& /*problem*/,
                                                   bool /*may_round*/) {
  return nullptr;
}

Finding diagnose_onednn() { return {"oneDNN", false, "not in this build; configure with -DSMELT_ONEDNN=ON to use it"}; }

}  // namespace smelt::backends::cpu

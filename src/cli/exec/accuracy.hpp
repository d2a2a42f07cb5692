#pragma once

#include <string>
#include <vector>

#include "cli/exec/tensors.hpp"

namespace smelt::cli::exec {

/// Holds outputs against the files of --loadRefOutputs.
class AccuracyCheck {
 public:
  /// Throws if the flags do not add up to a check, or to none.
  AccuracyCheck(const CommandLine& flags, Log& log);

  /// Logs the loss of each output that the group has a file for, and throws if any is beyond the threshold.
  void judge(int group, const std::vector<tools::NamedTensor>& outputs) const;

 private:
  double loss_of(const Tensor& actual, const Tensor& expected) const;

  const CommandLine& flags_;
  Log& log_;
  std::string algorithm_;
  double threshold_;
  double absolute_;
  double relative_;
};

}  // namespace smelt::cli::exec

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "smelt/tensor.hpp"

namespace smelt::tools {

/// Reads a label on each line that is not blank, or any form of `parse_json_labels` from a .json file.
std::vector<std::string> read_labels(const std::filesystem::path& path);

/// The number of classes in scores shaped C, NxC or NxCx1x1; 0 for any other tensor.
std::int64_t class_count(const Tensor& scores);

struct RankedClass {
  std::int64_t index = 0;
  double probability = 0;
};

/// The best `count` classes of each sample. Scores that are not yet probabilities go through softmax.
std::vector<std::vector<RankedClass>> top_classes(const Tensor& scores, std::int64_t count);

}  // namespace smelt::tools

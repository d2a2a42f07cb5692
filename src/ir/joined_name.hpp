#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace smelt::ir {

/// One of the tensors that lie side by side along a value's last axis.
struct JoinedPart {
  std::string name;  ///< The `ValueInfo::name` that it had alone.
  std::int64_t columns = 0;
};

/// The `ValueInfo::name` of a value that holds them all. No ONNX tensor has that name.
std::string joined_name_of(const std::vector<JoinedPart>& parts);
/// Empty for any other name.
std::vector<JoinedPart> parts_named(const std::string& value_name);

}  // namespace smelt::ir

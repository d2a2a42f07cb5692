#pragma once

#include <vector>

#include "cli/exec/shape_flags.hpp"
#include "tools/feeds.hpp"

namespace smelt::cli::exec {

/// The inputs of one --refPair: those that its --loadInputs names, and generated values for the others.
Feeds make_inputs(const CommandLine& flags, int group, const Engine& engine, const InputSizes& tuned, Log& log);

/// Reads raw elements, or an .npy file, for `port`. `likely` is the shape if the file is of that size.
Tensor read_tensor(std::string_view flag, const std::string& file, const Port& port, const std::optional<Dims>& likely,
                   Log& log);

/// The tensors among a run's outputs, under their names.
std::vector<tools::NamedTensor> named_outputs(const Engine& engine, const std::vector<Value>& values);

void dump_outputs(const std::vector<tools::NamedTensor>& outputs, const Log& log);
/// Writes into the current folder. `role` is "input" or "output".
void dump_raw(const std::vector<tools::NamedTensor>& tensors, std::string_view role, Log& log);

/// An element in as few digits as give it back exactly. Bools are 0 and 1.
std::string element_text(const Tensor& tensor, std::int64_t index);
/// Such as "1x1000"; empty for a scalar.
std::string dimensions_text(const Dims& shape);

}  // namespace smelt::cli::exec

#pragma once

#include <string>

#include "tools/compare/comparison.hpp"

namespace smelt::cli {

void print_comparison(const std::string& model, const Engine& engine, const tools::Comparison& comparison);
/// Scripts rely on its keys: add new ones, and change none.
void print_comparison_json(const std::string& model, const Engine& engine, const tools::Comparison& comparison);

}  // namespace smelt::cli

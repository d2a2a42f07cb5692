#pragma once

#include <vector>

#include "cli/model.hpp"

// What `--json` prints. Scripts rely on these keys: add new ones, and change none.
namespace smelt::cli {

void print_engine_json(const Engine& engine);
void print_benchmark_json(const OpenModel& model, const Feeds& feeds, const tools::Benchmark& result);
void print_profile_json(const Engine& engine, const Feeds& feeds, const std::vector<KernelTime>& kernels,
                        double total_ms);
void print_findings_json(const std::vector<Finding>& findings);

}  // namespace smelt::cli

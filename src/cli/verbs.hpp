#pragma once

#include "cli/arguments.hpp"

namespace smelt::cli {

// Each does all that can fail before it prints a result.
void build_verb(const Arguments& arguments);
void run_verb(const Arguments& arguments);
void bench_verb(const Arguments& arguments);
void profile_verb(const Arguments& arguments);
/// Throws, after its report, if the engine is beyond tolerance.
void compare_verb(const Arguments& arguments);
void inspect_verb(const Arguments& arguments);
void cache_list_verb(const Arguments& arguments);
void cache_clear_verb(const Arguments& arguments);
void doctor_verb(const Arguments& arguments);

}  // namespace smelt::cli

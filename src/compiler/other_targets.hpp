#pragma once

#include "compiler/engine_impl.hpp"
#include "io/engine/engine_file.hpp"

// The kernels that an engine carries for GPUs other than the one that it runs on.
namespace smelt::compiler {

/// Compiles for each GPU that `arch` names and that the engine's own back end is not for.
void compile_other_targets(Engine::Impl& engine);
/// Brings the kernels that suit `device` to the front, if the record has any, and keeps all the GPUs' others.
void select_target(io::BuildRecord& record, Device device);
void describe_other_targets(const Engine::Impl& engine, Description& description);

}  // namespace smelt::compiler

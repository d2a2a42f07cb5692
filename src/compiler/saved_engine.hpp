#pragma once

#include <memory>

#include "compiler/engine_impl.hpp"
#include "io/engine/engine_file.hpp"

// What passes between an engine and its file. Saving and loading share these with the engine cache.
namespace smelt::compiler {

io::BuildRecord record_of(const Engine::Impl& engine);
/// `options` has what the caller chose for loading, and the file gives the rest.
std::shared_ptr<Engine::Impl> restore_engine(io::EngineFile file, BuildOptions options, Device device);

}  // namespace smelt::compiler

#pragma once

#include <memory>

#include "runtime/engine_impl.hpp"
#include "runtime/file/engine_file.hpp"

// What passes between an engine and its file. Saving and loading share these with the engine cache.
namespace smelt::runtime {

BuildRecord record_of(const Engine::Impl& engine);
/// `options` has what the caller chose for loading, and the file gives the rest.
std::shared_ptr<Engine::Impl> restore_engine(EngineFile file, BuildOptions options, Device device);

}  // namespace smelt::runtime

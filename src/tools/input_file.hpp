#pragma once

#include <filesystem>
#include <vector>

#include "tools/image_input.hpp"
#include "tools/json_files.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

/// Reads an .npy, .npz, JSON, image or raw file. Each array comes back in its input's type and with a shape that
/// the input takes. Errors name the file.
std::vector<InputArray> read_input_file(const std::filesystem::path& path, const PortFinder& find_port,
                                        const ImageOptions& image, const Notify& notify);

}  // namespace smelt::tools

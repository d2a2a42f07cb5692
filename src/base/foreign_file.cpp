#include "base/foreign_file.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/text.hpp"

namespace smelt {
namespace {

using namespace std::string_view_literals;

constexpr ForeignFile kPlan{"a TensorRT plan",
                            "only TensorRT can run it, so use the ONNX model that it was built from"};
constexpr ForeignFile kPickle{"a PyTorch checkpoint or another pickle", "export the model with torch.onnx.export"};
constexpr std::string_view kExport = "export the model to ONNX";

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  ForeignFile file;
};

constexpr std::array kSignatures{
    Signature{0, "version https://git-lfs", {"a Git LFS pointer", "fetch the file itself with 'git lfs pull'", true}},
    Signature{0, "/annex/objects/", {"a git-annex pointer", "fetch the file itself with 'git annex get'", true}},
    Signature{0, "ptrt", kPlan},
    Signature{0, "ftrt", kPlan},
    Signature{0, "PK\x03\x04", {"a PyTorch checkpoint or another zip archive", "use torch.onnx.export, or unpack it"}},
    Signature{0, "\x80\x02", kPickle},
    Signature{0, "\x80\x03", kPickle},
    Signature{0, "\x80\x04", kPickle},
    Signature{0, "\x80\x05", kPickle},
    Signature{0, "\x1f\x8b\x08", {"a gzip archive", "unpack it"}},
    Signature{257, "ustar", {"a tar archive", "unpack it"}},
    Signature{0, "\x89HDF", {"an HDF5 file, as Keras saves", kExport}},
    Signature{0, "GGUF", {"a GGUF file", kExport}},
    Signature{4, "TFL3", {"a TensorFlow Lite model", kExport}},
    Signature{4, "ORTM", {"in ONNX Runtime's own format (.ort)", "use the ONNX model that it was converted from"}},
    Signature{8, "{\"", {"a safetensors file of weights", kExport}},
    Signature{0, "\x93NUMPY", {"a NumPy array", "give it as an input, after the model"}},
    Signature{0, "\x89PNG", {"a PNG image", "give it as an input, after the model"}},
    Signature{0, "\xff\xd8\xff", {"a JPEG image", "give it as an input, after the model"}},
};

// Ultralytics puts a length and that much JSON before the plan.
bool is_wrapped_plan(std::string_view content) {
  constexpr std::size_t kLongestWrapper = std::size_t{1} << 20U;
  const std::string_view start = content.substr(0, kLongestWrapper);
  return start.size() > 4 && start[4] == '{' &&
         (start.find("}ptrt") != start.npos || start.find("}ftrt") != start.npos);
}

bool is_web_page(std::string_view start) {
  std::string text(trimmed(decode_text(start)));
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return std::ranges::any_of(std::array{"<!"sv, "<html"sv, "<head"sv, "<body"sv, "<?xml"sv},
                             [&](std::string_view tag) { return text.starts_with(tag); });
}

}  // namespace

std::optional<ForeignFile> recognise_foreign(std::string_view content) {
  constexpr std::size_t kStartBytes = 1024;
  const std::string_view start = content.substr(0, kStartBytes);
  if (start.empty()) return ForeignFile{"empty", "export, copy or download it again", true};
  if (is_wrapped_plan(content)) return kPlan;
  for (const Signature& signature : kSignatures) {
    if (start.substr(std::min(signature.offset, start.size())).starts_with(signature.bytes)) return signature.file;
  }
  if (is_web_page(start)) return ForeignFile{"a web page (HTML)", "download the file itself, not its page", true};
  if (trimmed(start).starts_with('{')) return ForeignFile{"JSON text", "look beside it for the .onnx file"};
  return std::nullopt;
}

}  // namespace smelt

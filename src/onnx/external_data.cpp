#include "onnx/external_data.hpp"

#include <algorithm>
#include <optional>

#include "base/fail.hpp"
#include "base/parse_number.hpp"
#include "base/storage/foreign_file.hpp"
#include "base/text.hpp"

namespace smelt::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

std::optional<std::size_t> number_at(const std::map<std::string, std::string>& entries, const std::string& key) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return std::nullopt;
  const std::string& text = entry->second;
  const std::optional<std::size_t> number = number_in<std::size_t>(text);
  if (!number) fail(ErrorKind::Model, "its external data has the {} '{}', which is not a byte count", key, text);
  return number;
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  if (model_path_.empty()) {
    fail(ErrorKind::File, "its data is in the file '{}', which a model given as bytes cannot reach: give its path",
         location);
  }
  if (location.find('\0') != std::string::npos) fail(ErrorKind::Model, "its external data has no valid file name");
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder = fs::absolute(model_path_).parent_path();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail(ErrorKind::Model, "its external data '{}' is outside the model's folder: move it there", location);
  }
  std::error_code error;
  fs::path real = fs::canonical(folder / relative, error);
  if (error) {
    fail(ErrorKind::File, "cannot read its external data '{}': {}. Keep that file beside the model",
         (folder / relative).string(), error.message());
  }
  // In a Hugging Face cache the model and its data are both links into one folder of blobs.
  if (!is_inside(real, fs::canonical(folder)) && !is_inside(real, fs::canonical(model_path_).parent_path())) {
    fail(ErrorKind::Model, "its external data '{}' links to a file outside the model's folder: copy it there",
         location);
  }
  return real;
}

SharedBytes ExternalData::read(const std::map<std::string, std::string>& entries, std::size_t wanted) {
  const auto location = entries.find("location");
  if (location == entries.end()) fail(ErrorKind::Model, "its external data has no location");
  auto file = files_.find(location->second);
  if (file == files_.end()) file = files_.emplace(location->second, map_file(resolve(location->second))).first;
  const auto& [owner, bytes] = file->second;
  const std::size_t offset = number_at(entries, "offset").value_or(0);
  const std::size_t length = number_at(entries, "length").value_or(wanted);
  const bool is_short = offset > bytes.size() || length > bytes.size() - offset;
  // Weights may start with any bytes, but a pointer's are unmistakable, and it may be longer than a small tensor.
  if (const auto other =
          is_short || as_text(bytes).starts_with("version https:") ? recognise_foreign(as_text(bytes)) : std::nullopt;
      other && other->is_failed_download) {
    fail(ErrorKind::File, "its external data '{}' is {}: {}", location->second, other->what, other->remedy);
  }
  if (is_short) {
    fail(ErrorKind::File, "'{}' is cut short: it has {} bytes, but {} are needed from offset {}. Fetch it again",
         location->second, bytes.size(), length, offset);
  }
  return {owner, bytes.subspan(offset, length)};
}

}  // namespace smelt::onnx

#include <algorithm>

#include "base/cache_folder.hpp"
#include "base/fail.hpp"
#include "compiler/cache/entry.hpp"
#include "smelt/cache.hpp"

namespace smelt {
namespace {

CacheFolder folder_at(const std::filesystem::path& named) {
  std::optional<CacheFolder> folder = CacheFolder::at(named);
  if (!folder) fail(ErrorKind::File, "there is no cache folder, as HOME is not set: set SMELT_CACHE_DIR");
  return *std::move(folder);
}

CachedEngine describe(const CacheFolder::File& file) {
  CachedEngine engine{.file = file.path, .bytes = file.bytes};
  engine.last_used = std::chrono::file_clock::to_sys(file.last_used);
  try {
    compiler::EntryLabel label = compiler::read_entry(peek_at_file(file.path), file.path).label;
    engine.model = label.model.empty() ? "(no name)" : std::move(label.model);
    engine.target = std::move(label.target);
    engine.precision = std::move(label.precision);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a damaged entry is listed with no model
  }
  return engine;
}

}  // namespace

CacheContents list_cache(const std::filesystem::path& folder) {
  const CacheFolder cache = folder_at(folder);
  CacheContents contents{.folder = cache.root(), .limit_bytes = cache.limit()};
  for (const CacheFolder::File& file : cache.files()) {
    contents.total_bytes += file.bytes;
    if (file.kind == CacheFolder::Kind::Engine) contents.engines.push_back(describe(file));
    if (file.kind == CacheFolder::Kind::Timings) contents.timing_bytes += file.bytes;
    if (file.kind == CacheFolder::Kind::Kernel) {
      ++contents.kernel_count;
      contents.kernel_bytes += file.bytes;
    }
  }
  std::ranges::reverse(contents.engines);
  return contents;
}

CacheContents clear_cache(const std::filesystem::path& folder) {
  CacheContents contents = list_cache(folder);
  folder_at(folder).clear();
  return contents;
}

}  // namespace smelt

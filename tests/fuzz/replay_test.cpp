// What the fuzzers start from must be accepted, and what they once found must do no harm.
#include <gtest/gtest.h>

#include <filesystem>

#include "base/file.hpp"
#include "base/text.hpp"
#include "fuzz/targets.hpp"

namespace smelt::fuzz {
namespace {

namespace fs = std::filesystem;

struct Target {
  const char* name;
  bool (*read)(std::string_view);
};

class Replay : public testing::TestWithParam<Target> {
 protected:
  static std::vector<fs::path> files_in(const char* kind) {
    std::error_code absent;
    return {fs::directory_iterator(fs::path(SMELT_FUZZ_FOLDER) / kind / GetParam().name, absent), {}};
  }

  static bool read(const fs::path& file) { return GetParam().read(as_text(map_file(file).bytes)); }
};

TEST_P(Replay, SeedsAreAcceptedAndTheirFirstBytesRefused) {
  const std::vector<fs::path> seeds = files_in("seeds");
  EXPECT_FALSE(seeds.empty());
  for (const fs::path& seed : seeds) {
    EXPECT_TRUE(read(seed)) << seed;
    EXPECT_FALSE(GetParam().read(as_text(map_file(seed).bytes).substr(0, 2))) << seed;
  }
}

TEST_P(Replay, FindingsStayMended) {
  for (const fs::path& finding : files_in("findings")) EXPECT_NO_THROW(read(finding)) << finding;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay,
                         testing::Values(Target{"onnx", onnx}, Target{"engine", engine}, Target{"npy", npy},
                                         Target{"shape", shape}, Target{"calibration", calibration}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace smelt::fuzz

// Keeps every test program out of the user's cache folder, and has it verify the graph after each pass.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace smelt::testing {
namespace {

class PrivateCache : public ::testing::Environment {
 public:
  void SetUp() override {
    setenv("SMELT_CACHE_DIR", folder_.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    setenv("SMELT_VERIFY_PASSES", "1", 1);          // NOLINT(concurrency-mt-unsafe)
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

 private:
  std::filesystem::path folder_ = ::testing::TempDir() + "smelt-cache-" + std::to_string(getpid());
};

// NOLINTNEXTLINE(*-owning-memory): the framework deletes it
[[maybe_unused]] const auto* const kRegistered = ::testing::AddGlobalTestEnvironment(new PrivateCache);

}  // namespace
}  // namespace smelt::testing

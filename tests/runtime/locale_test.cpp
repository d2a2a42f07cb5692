// A program that uses Smelt may have set any locale.
#include <gtest/gtest.h>
#include <unistd.h>

#include <locale>

#include "backends/cuda/tuning/timing_cache.hpp"

namespace smelt {
namespace {

class DecimalComma : public std::numpunct<char> {
 protected:
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

TEST(Locale, TimingsAreReadAsTheyWereWritten) {
  using backends::cuda::TimingCache;
  const std::filesystem::path file = testing::TempDir() + "smelt-timings-" + std::to_string(getpid());
  // NOLINTNEXTLINE(*-owning-memory): the locale deletes it
  const std::locale previous = std::locale::global(std::locale(std::locale::classic(), new DecimalComma));
  TimingCache written(file);
  written.add("key", {"problem", {{"tactic", 1234.5}}});
  written.save();
  const TimingCache read(file);
  std::locale::global(previous);
  std::filesystem::remove(file);
  ASSERT_NE(read.find("key"), nullptr);
  EXPECT_EQ(read.find("key")->timings.at(0).microseconds, 1234.5);
}

}  // namespace
}  // namespace smelt

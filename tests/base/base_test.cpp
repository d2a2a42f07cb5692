#include <array>
#include <cmath>
#include <filesystem>
#include <limits>

#include "base/file.hpp"
#include "base/small_float.hpp"
#include "support/tensors.hpp"

namespace smelt::testing {
namespace {

TEST(SmallFloat, MatchesKnownEncodings) {
  struct Case {
    DType dtype;
    std::uint16_t bits;
    double value;
  };
  const std::vector<Case> cases{
      {DType::F16, 0x3C00, 1},      {DType::F16, 0x7BFF, 65504},     {DType::F16, 0x0001, 0x1p-24},
      {DType::BF16, 0xC040, -3},    {DType::BF16, 0x0001, 0x1p-133}, {DType::F8E4M3FN, 0x7E, 448},
      {DType::F8E4M3FN, 1, 0x1p-9}, {DType::F8E4M3FNUZ, 0x7F, 240},  {DType::F8E5M2, 0x7B, 57344},
      {DType::F8E5M2FNUZ, 0x40, 1}, {DType::F4E2M1, 0xF, -6},        {DType::F4E2M1, 1, 0.5},
      {DType::F8E8M0, 0, 0x1p-127}, {DType::F8E8M0, 130, 8},
  };
  for (const Case& known : cases) {
    EXPECT_EQ(decode_small_float(known.dtype, known.bits), known.value) << name_of(known.dtype);
    EXPECT_EQ(encode_small_float(known.dtype, known.value), known.bits) << name_of(known.dtype);
  }
}

TEST(SmallFloat, EveryNumberSurvivesARoundTrip) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F8E4M3FN, DType::F8E4M3FNUZ, DType::F8E5M2,
                            DType::F8E5M2FNUZ, DType::F4E2M1, DType::F8E8M0}) {
    for (int bits = 0; bits < 1 << bits_of(dtype); ++bits) {
      const float value = decode_small_float(dtype, static_cast<std::uint16_t>(bits));
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_small_float(dtype, value), bits) << name_of(dtype);
    }
  }
}

TEST(SmallFloat, RoundsTiesToEvenAndOverflowsByFormat) {
  const auto rounded = [](DType dtype, double value) {
    return decode_small_float(dtype, encode_small_float(dtype, value));
  };
  EXPECT_EQ(rounded(DType::F16, 2049), 2048);
  EXPECT_EQ(rounded(DType::F16, 2051), 2052);
  EXPECT_EQ(rounded(DType::F16, 65520), std::numeric_limits<float>::infinity());
  EXPECT_EQ(rounded(DType::F8E4M3FN, 464), 448);
  EXPECT_TRUE(std::isnan(rounded(DType::F8E4M3FN, 465)));
  EXPECT_EQ(rounded(DType::F4E2M1, 100), 6);
  EXPECT_EQ(encode_small_float(DType::F8E4M3FNUZ, -0.0), 0);
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_TRUE(fails_with(ErrorKind::Input, "negative", [] { element_count({2, -1}); }));
  EXPECT_TRUE(fails_with(ErrorKind::Input, "too large", [] { element_count({1LL << 40, 1LL << 40}); }));
  EXPECT_EQ(element_count({1LL << 40, 1LL << 40, 0}), 0);
}

TEST(File, AWriteReplacesTheFileAndLeavesAMappingIntact) {
  const std::filesystem::path folder = std::filesystem::path(::testing::TempDir()) / "smelt_file_test";
  std::filesystem::create_directories(folder);
  const auto write = [&](std::string_view head, std::string_view tail) {
    write_file_atomically(folder / "data", std::array{std::as_bytes(std::span(head)), std::as_bytes(std::span(tail))});
  };
  const auto text = [](const SharedBytes& file) {
    return std::string(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  };
  write("ab", "cd");
  const SharedBytes before = map_file(folder / "data");
  write("", "");
  EXPECT_EQ(text(before), "abcd");
  EXPECT_TRUE(map_file(folder / "data").bytes.empty());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_TRUE(fails_with(ErrorKind::File, "absent", [&] { map_file(folder / "absent"); }));
  EXPECT_TRUE(fails_with(ErrorKind::File, "smelt_file_test", [&] { map_file(folder); }));
  std::filesystem::remove_all(folder);
  EXPECT_TRUE(fails_with(ErrorKind::File, "data", [&] { write("ab", "cd"); }));
}

}  // namespace
}  // namespace smelt::testing

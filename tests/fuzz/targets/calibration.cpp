#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "compiler/quantize/calibration/calibration_file.hpp"
#include "fuzz/targets.hpp"
#include "ir/builder.hpp"

namespace smelt::fuzz {
namespace {

/// Two products in a row: x, h and y.
ir::Graph small_model() {
  constexpr std::int64_t kWidth = 32;
  const Tensor weights(DType::F32, {kWidth, kWidth});
  std::ranges::fill(weights.elements<float>(), 0.5F);
  ir::Graph graph;
  ir::Builder builder(graph);
  ir::ValueId value = builder.input({DType::F32, {2, kWidth}});
  graph.values.back().name = "x";
  for (const char* name : {"h", "y"}) {
    value = builder.matmul(value, builder.constant(weights));
    graph.values.back().name = name;
  }
  graph.outputs = {value};
  return graph;
}

}  // namespace

bool calibration(std::string_view content) {
  static const ir::Graph kGraph = small_model();
  static const quantize::Products kProducts = quantize::quantizable_products(kGraph);
  static const std::string kFingerprint = quantize::fingerprint(kGraph);
  // A file names its model by a hash, which no fuzzer would find.
  std::string text(content);
  if (const std::size_t at = text.find("MODEL"); at != std::string::npos) text.replace(at, 5, kFingerprint);
  const Descriptor file(memfd_create("calibration", MFD_CLOEXEC));
  ensure(write_all(file, std::array{std::as_bytes(std::span(text))}), "a file in memory can be written");
  return is_accepted([&] {
    quantize::load_calibration(fmt::format("/proc/self/fd/{}", file.number()), kGraph, kProducts,
                               [] { return kGraph; });
  });
}

}  // namespace smelt::fuzz

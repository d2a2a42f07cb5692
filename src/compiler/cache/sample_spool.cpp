#include "compiler/cache/sample_spool.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/stop.hpp"
#include "base/storage/nameless_file.hpp"

namespace smelt::compiler {
namespace {

constexpr std::size_t kMostBytesInMemory = std::size_t{256} << 20U;
// A process may have only so many mappings.
constexpr std::size_t kLeastSpooledBytes = std::size_t{256} << 10U;

}  // namespace

void SampleSpool::add(const Feeds& feeds) {
  check_stop();
  key_.add(feeds.size());
  for (auto& [name, value] : samples_.emplace_back(feeds)) {
    key_.add(name).add(value.index());
    if (auto* tensor = std::get_if<Tensor>(&value)) *tensor = keep(*tensor);
    if (auto* sequence = std::get_if<Sequence>(&value)) {
      key_.add(sequence->size());
      for (Tensor& tensor : *sequence) tensor = keep(tensor);
    }
  }
}

void SampleSpool::replay(const CalibrationOptions::Take& take) {
  for (Feeds& feeds : samples_) take(std::exchange(feeds, {}));
  samples_.clear();
}

Tensor SampleSpool::keep(const Tensor& tensor) {
  if (!tensor.device().is_cpu()) {
    fail(ErrorKind::Usage, "a calibration sample is on {}: give the samples on the host", to_string(tensor.device()));
  }
  key_.add(tensor.dtype()).add(std::as_bytes(std::span(tensor.shape())));
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.elements<const std::string>()) key_.add(text);
    return tensor.clone();
  }
  const std::span bytes(static_cast<const std::byte*>(tensor.data()), tensor.byte_count());
  key_.add(bytes);
  if (bytes.size() >= kLeastSpooledBytes && bytes_in_memory_ + bytes.size() > kMostBytesInMemory) {
    if (std::optional<Tensor> mapped = copy_to_nameless_file(tensor)) return *std::move(mapped);
  }
  bytes_in_memory_ += bytes.size();
  return tensor.clone();
}

}  // namespace smelt::compiler

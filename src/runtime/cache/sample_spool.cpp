#include "runtime/cache/sample_spool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fail.hpp"
#include "base/stop.hpp"

namespace smelt::runtime {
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
  file_ = Descriptor();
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
    if (std::shared_ptr<void> mapped = move_to_file(bytes)) return {tensor.dtype(), tensor.shape(), std::move(mapped)};
  }
  bytes_in_memory_ += bytes.size();
  return tensor.clone();
}

std::shared_ptr<void> SampleSpool::move_to_file(std::span<const std::byte> bytes) {
  if (!file_.is_open()) file_ = Descriptor(open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file_.is_open()) return nullptr;
  const off_t page = sysconf(_SC_PAGESIZE);
  const off_t start = (lseek(file_.number(), 0, SEEK_END) + page - 1) / page * page;
  if (lseek(file_.number(), start, SEEK_SET) != start || !write_all(file_, {&bytes, 1})) return nullptr;
  void* memory = mmap(nullptr, bytes.size(), PROT_READ, MAP_PRIVATE, file_.number(), start);
  if (memory == MAP_FAILED) return nullptr;
  return {memory, [size = bytes.size()](void* mapped) { munmap(mapped, size); }};
}

}  // namespace smelt::runtime

#pragma once

#include <mutex>

#include "common.hpp"
#include "smelt/decoder.hpp"

namespace smelt::python {

/// What `smelt.Decoder` stands on. Threads take turns.
class BoundDecoder {
 public:
  /// `listener` is called with each notice of a generation.
  BoundDecoder(Decoder decoder, nb::object listener) : decoder_(std::move(decoder)), listener_(std::move(listener)) {}

  const Decoder& decoder() const { return decoder_; }
  /// Returns the generation's number.
  std::uint64_t start(std::vector<Tokens> prompts, GenerateOptions options);
  /// Empty at the end.
  Tokens next(std::uint64_t generation);

 private:
  void without_gil(const std::function<void()>& work);

  std::mutex turn_;
  std::vector<std::string> notices_;
  Decoder decoder_;
  nb::object listener_;
  std::uint64_t generation_ = 0;
};

void define_decoder(nb::module_& module);

}  // namespace smelt::python

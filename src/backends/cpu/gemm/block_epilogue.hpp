#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/gemm/dequantization.hpp"
#include "backends/cpu/quantized/quantization.hpp"

namespace smelt::backends::cpu {

/// Runs an anchor's epilogue, whatever its arithmetic, on one block of I32 sums while that is in the cache. The tile
/// interpreter does what is neither a dequantisation nor a quantisation.
class BlockEpilogue {
 public:
  using Block = Blocks::Block;

  /// Nothing unless the output, and all that the epilogue reads, are matrices after the first `batch_rank` axes. Sums
  /// that are planar have a row for each channel.
  static std::optional<BlockEpilogue> of(const Site& site, const ir::Node& anchor, std::size_t batch_rank,
                                         bool is_planar);
  /// Stores the sums as they are.
  static std::optional<BlockEpilogue> storing(const ir::Node& anchor, const View& output, std::size_t batch_rank,
                                              bool is_planar);

  /// Makes ready for blocks of this size, whose sums have rows that are `step` apart.
  void prepare(const Site& site, const Block& block, std::int64_t step);
  /// What `start` leaves for all the blocks of a run, as the memory's staged bytes.
  std::int64_t staged_bytes() const;
  std::int64_t scratch_bytes() const { return static_cast<std::int64_t>(scratch_bytes_); }
  void start(const Memory& memory) const;
  /// It may change the sums.
  void run(const Memory& memory, const Block& block, Rows<std::int32_t> sums) const;

 private:
  struct Operand {
    MatrixView matrices;
    std::int64_t column_step;

    std::byte* corner(const Memory& memory, const Block& block) const;
  };

  bool add_operand(View view, bool is_image, std::size_t batch_rank);
  Quantizer* quantizer(const Memory& memory) const;

  const ir::Node* anchor_ = nullptr;
  bool is_planar_ = false;
  std::optional<Dequantization> dequantization_;
  std::optional<Quantization> quantization_;
  ir::Body body_;                  ///< What is left for the interpreter, if anything.
  std::vector<Operand> operands_;  ///< The output, then one for each load.
  std::map<std::pair<std::int64_t, std::int64_t>, std::unique_ptr<Kernel>> kernels_;  ///< By rows and columns.
  std::size_t scratch_bytes_ = 0;
};

}  // namespace smelt::backends::cpu

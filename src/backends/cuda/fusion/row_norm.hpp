#pragma once

#include <optional>
#include <vector>

#include "ir/body_builder.hpp"

namespace smelt::backends::cuda {

/// A Map of 16-bit floats that is (x - mean) * factor * gain + offset, or the same with no mean. The factor is the
/// inverse of something that follows from the moments of x's last axis, and the gains and offsets are constants along
/// it.
class RowNorm {
 public:
  static std::optional<RowNorm> of(const ir::Graph& graph, const ir::Node& node);

  ir::ValueId source() const { return source_; }
  /// No more than a reshape.
  const ir::Index& source_index() const { return body_[own_load_].index; }
  std::int64_t length() const { return std::ssize(gains_); }
  const std::vector<float>& gains() const { return gains_; }
  const std::vector<float>& offsets() const { return offsets_; }

  bool is_centred() const { return is_centred_; }
  /// In the epilogue of a product that reads the moments.
  ir::Scalar factor(ir::BodyBuilder& builder) const;

 private:
  bool find_loads(const ir::Graph& graph, const ir::Node& node);
  bool follows_from_moments(int id) const;
  bool take_vector(bool scales, const std::vector<float>& values);
  bool is_mean(int id) const;
  bool is_inverse(int id) const;
  bool take_step(const ir::Graph& graph, const ir::Node& node, const ir::Instruction& step, int so_far);
  /// What a sum of squares is taken about: an instruction, or -1 for 0.
  std::optional<int> origin_of_squares(int reduction) const;
  ir::Scalar of_row(ir::BodyBuilder& builder, int id) const;

  ir::Body body_;
  ir::ValueId source_ = -1;
  int own_load_ = -1;
  int inner_load_ = -1;
  bool is_centred_ = false;
  int factor_ = -1;
  bool divides_ = false;  ///< By that instruction, rather than multiplies.
  std::vector<float> gains_;
  std::vector<float> offsets_;
};

}  // namespace smelt::backends::cuda

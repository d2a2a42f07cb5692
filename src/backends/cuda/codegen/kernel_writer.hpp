#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "backends/cuda/codegen/lowering.hpp"
#include "backends/cuda/codegen/open_sizes.hpp"

namespace smelt::backends::cuda {

/// A tensor as one kernel reaches it.
struct Operand {
  Address base;
  DType dtype = DType::F32;
  ir::Shape strides{};
  ir::Expr element_count{};  ///< Of the whole buffer.
  std::string pointer{};     ///< The text of a pointer that takes the place of `base`, such as one into shared memory.
};

/// The device's name for an element type, and for the register that holds it.
std::string_view element_name(DType dtype);
std::string_view register_name(DType dtype);
/// Likewise for what sums products of this type.
inline std::string_view sum_name(DType factor) { return is_float(factor) ? "float" : "i32"; }

/// Definitions of the named constants that a template takes from its `Problem`.
std::string constants(std::initializer_list<std::pair<const char*, std::int64_t>> named);
std::string flags(std::initializer_list<std::pair<const char*, bool>> named);
/// Likewise for a function, and for one that takes only the arguments and returns `value`.
std::string member(std::string_view signature, std::string_view body);
std::string getter(std::string_view type, std::string_view name, std::string_view value);

/// Collects a kernel's arguments and source. In the source they are members of `const Args& a`, and `I` is the type
/// of indices. A kernel that stores floats makes a `Watch` with `a.watch()`, which reports their overflow as it ends.
class KernelWriter {
 public:
  /// One that is `open` marks its sizes, for `share_source`.
  KernelWriter(const Lowering& lowering, std::string name, bool is_open = false);

  const Lowering& lowering() const { return *lowering_; }
  bool is_open() const { return is_open_; }
  /// Makes the kernel that of a further node too, whose hooks are written from now on.
  void go_on_to(const Lowering& next);
  Operand operand(const schedule::Layout& layout) const;
  Operand operand(ir::ValueId value) const { return operand(lowering_->schedule.layout(value)); }
  /// A constant in a form of this kernel's choosing.
  Operand repacked(ir::ValueId value, DType dtype, const ir::Shape& strides, const ir::Expr& element_count,
                   std::optional<int> interleaved_axis = {}) const;

  // Each returns the text that names the argument.
  std::string pointer(const Operand& operand);
  std::string tensor_map(TensorMapSpec spec);
  /// An i64, or a literal if it is constant.
  std::string scalar(const ir::Expr& value);
  /// Likewise for what `plain_div` divides by, as a `type`.
  std::string divisor(const ir::Expr& value, std::string_view type);
  /// The definition of a constant for which any smaller one would be right too, or of a flag that may be false.
  std::string at_most(const char* name, std::int64_t value) const;
  /// A float that is never a literal.
  std::string real(float value);
  /// A statement that fails the run with `message`.
  std::string fault(const std::string& message);
  /// A pointer to the node's own tickets: words that are zeros between its launches.
  std::string tickets();
  /// Whether the values that are stored in this output must be shown to the `Watch`.
  bool watches(ir::ValueId output) const { return output == watched_; }
  /// Makes a watch for the result of a node that the kernel computes on its way. Empty if that needs none.
  std::string watch_of(const ir::Node& node);
  /// The member that makes the watch of the node whose hooks are being written.
  std::string watch_hook();
  /// States bytes that the kernel may touch, beyond the elements of its node's inputs and outputs.
  void note_access(schedule::Access access) { kernel_.further_accesses.push_back(std::move(access)); }
  /// Its F32 factors are therefore TF32.
  void multiplies_on_tensor_cores();
  /// Notes a value that `I` must be able to hold.
  void note_range(const ir::Expr& value);

  /// Adds a definition ahead of the kernel's body.
  void define(const std::string& text) { definitions_ += text; }
  /// A function that tells the GPU which tensor maps it will need.
  std::string prefetch_maps_hook() const;

  struct Launch {
    ir::Expr blocks;
    int threads = 0;
    int shared_bytes = 0;
    int resident_blocks = 0;  ///< How many blocks the registers must leave room for, if it matters.
    int cluster = 1;
    bool is_cooperative = false;
    bool takes_newer_arguments = false;
  };
  Kernel finish(std::string_view header, const std::string& body, const Launch& launch, std::string detail);

 private:
  void find_watched();
  std::string define_watch();
  std::string watch_arguments(ir::ValueId narrowed);
  std::string add_scalar(const ir::Expr& value);

  const Lowering* lowering_;
  Kernel kernel_;
  std::vector<std::string> pointer_types_;
  std::string definitions_;
  ir::ValueId watched_ = -1;
  bool always_wide_ = false;
  bool is_open_;
};

/// Adds `count` to the arguments in a finished source, which has `first` so far.
void declare_further_scalars(std::string& source, std::size_t first, std::size_t count);

/// Such as "float16[1, 64, s0]".
std::string describe(const ir::Graph& graph, ir::ValueId value);

}  // namespace smelt::backends::cuda

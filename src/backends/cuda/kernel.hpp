#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/shape.hpp"
#include "schedule/access.hpp"
#include "smelt/description.hpp"

// A launch, described with no reference to a device or to one input shape.
namespace smelt::backends::cuda {

struct Address {
  enum class Space : std::uint8_t { Buffer, Weight, Fault, Tickets };
  Space space = Space::Buffer;
  int id = 0;  ///< The schedule's buffer, or the entry in the weight table.
  ir::Expr byte_offset{};

  bool operator==(const Address&) const = default;
};

/// What the TMA is told about a tensor of four axes, or of five for windows in three, innermost first.
struct TensorMapSpec {
  /// Walks a convolution's windows, along all but the first and last axis, instead of a box.
  struct Windows {
    ir::Shape first_corner;
    ir::Shape counts;
    Dims strides;
  };

  Address base;
  DType dtype = DType::F16;  ///< F32 is rounded to TF32 on its way.
  ir::Shape sizes{};
  ir::Shape strides{};  ///< From axis 1 on, in elements.
  int box_columns = 0;  ///< Also sets the swizzle: 32, 64 or 128 bytes.
  int box_rows = 0;
  int box_layers = 1;
  std::optional<Windows> windows{};
};

/// The kernel's one parameter holds the maps, the pointers, the scalars, its step's direction, the handle of the
/// conditional node that it steers and the address of newer arguments, in that order.
struct Kernel {
  KernelInfo info;
  std::string source;
  std::string key;  ///< Names the compiled code.
  std::vector<TensorMapSpec> maps;
  std::vector<Address> pointers;
  std::vector<ir::Expr> scalars;
  /// The bytes that it may touch, beyond the elements of its node's inputs and outputs.
  std::vector<schedule::Access> further_accesses;
  /// Weights that it reads once, and that the L2 cache should give up before anything else.
  struct Stream {
    Address start{};
    std::size_t bytes = 0;
  } stream;
  ir::Expr blocks;  ///< With none, nothing is launched.
  int threads = 0;
  int shared_bytes = 0;
  /// Its blocks wait for each other, so they must all run at once. It is launched with no more than the GPU holds.
  bool is_cooperative = false;
  /// It can take its arguments from the device's memory, where a decoder's new length costs no patch of the graph.
  bool takes_newer_arguments = false;
  /// If one of these reaches `kNarrowIndexLimit`, the entry with 64-bit indices runs. Empty if there is one entry.
  std::vector<ir::Expr> index_ranges;
  /// Predicted cycles, where there are alternatives to choose from.
  std::function<double(const ir::Bindings&)> cost;
};

inline constexpr std::int64_t kNarrowIndexLimit = std::int64_t{1} << 30;
inline constexpr const char* kEntryName = "smelt_kernel";
inline constexpr const char* kWideEntryName = "smelt_kernel_wide";

class CudaProgram;

/// A branch or a loop body, and where its inputs and outputs lie in the program around it.
struct Region {
  const CudaProgram* program = nullptr;
  std::vector<Address> inputs;
  std::vector<Address> outputs;
};

/// One launch, by whichever alternative costs least at the shape in hand.
struct Step {
  int node = 0;  ///< In the schedule. The steps of one node run in order.
  std::vector<Kernel> alternatives;
  bool backwards = false;  ///< Whether its blocks take their work from last to first.
  std::string tuned{};     ///< The tactic that timings chose, if any did.
  ir::Expr runs = 1;  ///< 0 at the shapes at which a shortcut does its work, or at which it is one that does not apply.
  bool is_shortcut = false;
  /// Of an If or a Loop, for which the launch makes the first decision.
  std::vector<Region> regions{};
  std::optional<Kernel> advance{};  ///< Ends each iteration of a Loop.
  Address decision{};               ///< Its first byte says whether the first region runs next.

  bool runs_at(const ir::Bindings& symbols) const { return ir::evaluate(runs, symbols) != 0; }
  const Kernel& choose(const ir::Bindings& symbols) const {
    const Kernel* best = &alternatives.front();
    for (const Kernel& other : alternatives) {
      if (&other != best && other.cost(symbols) < best->cost(symbols)) best = &other;
    }
    return *best;
  }
};

}  // namespace smelt::backends::cuda

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/body.hpp"
#include "ir/shape.hpp"
#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt::ir {

/// A position in `Graph::values`.
using ValueId = int;

struct Type {
  /// Engine files store these numbers. Only ranked tensors reach a back end; the rest stay with the runtime.
  enum class Kind : std::uint8_t { Tensor = 0, UnrankedTensor = 1, Sequence = 2, Optional = 3 };

  DType dtype = DType::F32;
  Shape shape{};
  Kind kind = Kind::Tensor;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

/// How an 8-bit tensor stands for real numbers: (element - zero point) * scale. There is one of each for the whole
/// tensor, or for each place along `axis`.
struct Quantization {
  int axis = 0;
  std::vector<float> scales;
  std::vector<float> zero_points;
};

/// An F32 tensor that a back end chose to store in 16 bits, and must therefore watch for overflow.
struct Narrowing {
  std::string tensor;             ///< Such as "the result of Conv '/stem'". It is the same in each compilation.
  std::vector<std::string> pins;  ///< The names of the ONNX nodes to pin, for it to stay F32.
};

struct Blend;          // in ir/blend.hpp
struct JoinedTensors;  // in ir/joined_tensors.hpp

struct ValueInfo {
  Type type;
  std::optional<Tensor> constant{};  ///< On the host, and never written to. No node produces a constant.
  std::string name{};                ///< The ONNX tensor that it holds, where that is known. Nothing depends on it.
  std::shared_ptr<const Quantization> quantization{};  ///< Of the named tensor, if the value holds it in 8 bits.
  std::shared_ptr<const JoinedTensors> joined{};       ///< In place of a name, if it holds several side by side.
  std::shared_ptr<const Narrowing> narrowing{};
  std::shared_ptr<const Blend> blend{};  ///< What the constant really is. Only a back end's last passes make one.
};

struct Node;

/// A model's main graph, a branch or a loop body. It sees outer values only through its inputs, but shares the
/// model's symbols. An output may be an input or a constant, and may repeat.
struct Graph {
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;  ///< Producers come before their users.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Symbols that take their value, on each entry, from an input dimension that is that symbol alone.
  std::vector<int> defines;
  /// In a segment, each symbol's likeliest value: from the shapes that the build was given, or else a guess. Only speed
  /// may depend on them.
  Bindings hints{};

  std::int64_t likely(const Expr& size) const { return evaluate(size, hints); }
  const Type& type(ValueId id) const { return values[static_cast<std::size_t>(id)].type; }
  const Shape& shape(ValueId id) const { return type(id).shape; }
  DType dtype(ValueId id) const { return type(id).dtype; }
  /// Null unless the value is a constant. Adding a value invalidates the pointer, as it does the references above.
  const Tensor* constant(ValueId id) const;
  ValueId add_value(Type type);
  ValueId add_constant(Tensor tensor);
};

/// out[i...] = body(i...), cast to the output's type. Coordinates count through the output's axes, then `reduced`.
/// Only reductions may turn what depends on reduced coordinates into a result. One may use another's result, so a
/// softmax or a norm is one Map.
struct Map {
  /// What the body is known to be, for passes that match larger patterns. Engine files store these numbers.
  enum class Role : std::uint8_t { Plain = 0, SoftmaxOfLastAxis = 1 };

  Body body;
  Shape reduced{};
  Role role = Role::Plain;
  /// Instructions whose values go to the outputs after the first, which have its shape. Only a back end's last pass
  /// adds any.
  std::vector<int> side_results{};
};

/// Joins its inputs along `axis`. Layout assignment turns it into strided writes, so back ends never see it.
struct Concat {
  int axis = 0;
};

/// What MatMul and Conv share. Their inputs are the two factors, the bias if there is one, then the epilogue's.
struct Anchor {
  bool has_bias = false;  ///< A vector over the output's channels or columns.
  Body epilogue{};        ///< Over the output's coordinates. Only a back end's own passes add one.

  int own_input_count() const { return has_bias ? 3 : 2; }
};

/// [batch..., M, K] times [K, N] or [batch..., K, N]. The factors share the register type of the sum.
struct MatMul : Anchor {
  /// Lets the epilogue see the sums of two neighbouring columns at once.
  enum class Pairing : std::uint8_t {
    None,
    Gated,    ///< Each pair makes one result, so the output has N / 2 columns. The even column's sum is its own.
    Crossed,  ///< Each column of a pair makes a result.
  };

  // Only a back end's last passes set these. Moments are F32 [rows, parts, 2]: the sum and the sum of squares of parts
  // of each row. A second output holds those of the result.
  Pairing pairing = Pairing::None;
  bool reads_moments = false;   ///< Its last input holds them.
  bool norms_residual = false;  ///< They are those of a tensor that its epilogue adds, and not of its left factor.
};

/// What a weight of a rewritten filter stands for. That matters only beside an infinity or a NaN.
enum class WeightKind : std::uint8_t {
  Filler,  ///< A zero that the model does not have. It takes no part in the sum.
  Plain,
  Mixed,  ///< A sum of weights that are not all of one sign, so that an infinite input gives a NaN.
};

/// x is [N, C, spatial...] and the weights are as in ONNX. The output's shape implies the padding at the far ends.
/// Input position = output position * stride + tap * dilation - pad; if transposed, input and output swap.
struct Conv : Anchor {
  Dims strides{};
  Dims dilations{};
  Shape pads{};  ///< At the near end of each spatial axis.
  std::int64_t groups = 1;
  bool transposed = false;
  /// U8, in the weights' shape, unless all are plain. Only a back end's own passes set it.
  std::optional<Tensor> weight_kinds{};
};

/// softmax(scale * q k^T + mask) v, with q [B, H, S, D], k [B, H, T, D], v [B, H, T, E] and the output [B, H, S, E].
/// k and v may have a divisor of H as their heads, each serving a run. Only a back end's own passes make one.
struct Attention {
  /// From the Accumulator q k^T to the softmax's argument, over [B, H, S, T]. Its operands follow q, k and v.
  Body score;
  bool zero_masked_rows = false;  ///< A row of nothing but -inf gives 0.
  bool zero_nan_rows = false;     ///< So does a row that holds NaN or +inf.
  double result_scale = 1;        ///< An 8-bit result is multiplied by this, rounded and saturated.
};

/// An inclusive running fold along the last axis.
struct PrefixScan {
  Op combiner = Op::Add;  ///< Add or Mul.
};

/// (data, positions, updates): a copy of data in which each update is written at, or combined into, its row-major
/// position. Positions are I64 in the updates' shape; those outside the data are skipped. Of plain writes to one
/// position, the last wins.
struct Scatter {
  std::optional<Op> combiner{};  ///< Add, Mul, Min or Max.
};

/// (cache, rows, spans): the cache of a decoder, with rows written along `axis`, which is not the first. The I64 spans
/// [B, 2] give each sequence's first place and its count of rows. The result may be longer than the cache, which then
/// counts as padded with zeros. With spans [B, 3], zeros follow the rows.
///
/// The result may lie in the cache's own memory. Only the rows are written then, and zeros only up to the place in the
/// third column, so that the cost does not follow the capacity.
struct Update {
  enum Input : std::uint8_t { kCache, kRows, kSpans };

  int axis = 1;
  bool wraps = false;  ///< Rows that would pass the end go on at the start. Else they are dropped.
};

/// The I64 indices that sort the last axis, stably, or as many of the first of them as the output holds. NaN is the
/// largest value.
struct Sort {
  bool descending = false;
};

/// Greedy suppression in G groups: (boxes F32 [G, N, 4] as low y, low x, high y, high x, best first; candidates I64
/// [G], the number of leading boxes that take part; threshold F32 []; limit I64 []) gives kept, Bool [G, N]. A box is
/// dropped if its intersection over union with a kept one exceeds the threshold, or once `limit` are kept.
struct Nms {};

/// The steps of a recurrent layer, in F32, for T places, B sequences, D directions, G gates and a fixed H units. It
/// takes the input's share of each gate with its biases [T, B, D, G * H], the recurrent weights [D, G * H, H], a bias
/// for a GRU's last recurrent product [D, H], the S first states [S, B, D, H] and, optionally, I64 lengths [B] of at
/// most T. It gives [T + S, B, D, H]: the hidden state at each place, 0 past a sequence's end, and then the last
/// states.
struct Recurrence {
  /// The gates are in ONNX's order, and the GRU resets after its product. Engine files store these numbers.
  enum class Cell : std::uint8_t { Tanh = 0, Relu = 1, Gru = 2, Lstm = 3 };
  enum Input : std::uint8_t { kProjected, kWeights, kBias, kInitial, kLengths };

  Cell cell = Cell::Tanh;
  bool starts_reversed = false;  ///< Whether the first direction runs from each sequence's end. A second always does.

  int gate_count() const { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
  int state_count() const { return cell == Cell::Lstm ? 2 : 1; }
};

/// The first K bins [..., K, 2] of the discrete Fourier transform of [..., N, 1 or 2], in F32 or F64 and unscaled. The
/// last axis holds the real and any imaginary part.
struct Fourier {
  bool inverse = false;  ///< The exponent is positive.
};

/// The determinants [...] of square matrices [..., N, N], in F32 or F64.
struct Determinant {};

/// (condition, captures...) with a one-element Bool condition. Both branches take the captures as their inputs.
struct If {
  Graph then_branch;
  Graph else_branch;
};

/// (trip limit I64 [], condition Bool [], carried..., captures...) gives (carried..., stacked...).
/// The body takes (iteration I64 [], condition, carried..., captures...) and gives (condition, carried..., scanned...).
/// Each scanned value is stacked along a new first axis; with no iteration, its sizes that the node defines are 0.
struct Loop {
  Graph body;
  int carried_count = 0;
};

/// Binds the node's `defines`, in order, to the elements of its one integer or Bool input. It has no output.
struct ReadScalars {};

/// Fails the run unless `condition >= 0`. In `message`, each `{}` stands for the next of `shown`.
struct Require {
  Expr condition;
  std::string message;
  std::vector<Expr> shown{};
};

using Attribute = std::variant<std::int64_t, double, std::string, Dims, std::vector<double>, std::vector<std::string>>;

/// A named function that runs on the host, for strings, sequences and optionals.
struct HostCall {
  std::string function;
  std::map<std::string, Attribute> attributes{};
  std::vector<Expr> sizes{};  ///< Evaluated and passed to the function.
};

using Primitive = std::variant<Map, Concat, MatMul, Conv, Attention, PrefixScan, Scatter, Sort, Nms, If, Loop,
                               ReadScalars, Require, HostCall, Recurrence, Fourier, Update, Determinant>;

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  /// Symbols that get their value here: from an output dimension that is that symbol alone, or as ReadScalars says.
  std::vector<int> defines{};
  /// The ONNX nodes that it stands for, such as "Conv '/stem/Conv'".
  std::vector<std::string> origins{};

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <class P>
  P* as() {
    return std::get_if<P>(&primitive);
  }
  /// Null unless it is a MatMul or a Conv.
  const Anchor* anchor() const;
  Anchor* anchor();
  /// A Map's body, an anchor's epilogue or an attention's score; null for other primitives.
  const Body* body() const;
  Body* body();
  /// The graphs of an If or a Loop.
  std::vector<const Graph*> regions() const;
  std::vector<Graph*> regions();
};

/// Such as "conv" or "map".
std::string_view name_of(const Primitive& primitive);

struct Model {
  Graph graph;
  std::vector<std::string> symbol_names;  ///< By id. Empty for a symbol that the ONNX model does not name.
  std::vector<Port> inputs;               ///< One for each of `graph.inputs`.
  std::vector<Port> outputs;
  std::map<std::string, Tensor> defaults;  ///< For inputs that need not be fed.
  Metadata metadata;
};

}  // namespace smelt::ir

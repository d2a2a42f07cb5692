#include "passes/fusion/split_norms.hpp"

#include <algorithm>

#include "ir/pattern.hpp"
#include "passes/analysis/estimate.hpp"
#include "passes/analysis/indices.hpp"
#include "passes/analysis/invert.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/fusion/strip_moments.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::Shape;
using ir::ValueId;

// A shorter row stays in one block's registers.
constexpr double kLongRow = 1 << 15;
// A smaller tensor is done before two more kernels could start.
constexpr double kFewestElements = 1 << 15;
constexpr double kFewestElementsOfSmallNorm = 1 << 12;
// A shorter part is not worth its statistics.
constexpr std::int64_t kShortestPart = 48;
constexpr double kPartsOfWorker = 128;
// One block joins a row's strips. With more of them, that takes longer than a pass over the tensor.
constexpr double kLongestRowOfStrips = 1 << 16;

Index joined(Index first, const Index& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Scalar median(Scalar a, Scalar b, Scalar c) { return max(min(a, b), min(max(a, b), c)); }

/// The sum of squared deviations of `term` from `centre`, as instructions of a body.
struct Spread {
  int reduction = -1;
  int term = -1;
  int centre = -1;
};

/// What a row's reductions come to.
struct Totals {
  Scalar sum;
  std::function<Scalar(Scalar centre)> spread;
};

// The tensor's axes that tell rows apart are its *channels*, and the rest its *pixels*.
class NormSplitter {
 public:
  NormSplitter(const ir::Graph& graph, const ir::Node& node, bool by_channel = false)
      : graph_(graph),
        node_(node),
        by_channel_(by_channel),
        body_(*node.body()),
        type_(graph_.type(node.outputs.front())),
        reduced_(node.as<ir::Map>()->reduced),
        masks_(ir::coord_masks(body_, type_.rank())) {}

  bool analyse() { return find_spread() && find_axes() && find_channels_of_row() && find_statistics(); }

  bool pays(const std::set<ValueId>& convolved, bool even_if_small) const {
    const Shape pixels = pixel_shape();
    // A convolution stores its channels innermost.
    const bool is_scattered = ir::product(channels_of_row_) != 1 ||
                              std::ssize(pixels) - std::ranges::count(pixels, Expr(1)) > 1 ||
                              (convolved.contains(source()) && is_channel_[1]);
    const bool is_large = even_if_small ? count_when_long(source_) >= kFewestElementsOfSmallNorm
                                        : likely_count(graph_, source_) >= kFewestElements;
    return (is_scattered || likely_count(graph_, reduced_) >= kLongRow) && is_large &&
           count_when_long(pixels) >= kShortestPart;
  }

  ValueId split(ir::Builder& builder, std::int64_t workers, const std::set<ValueId>& measurable) {
    choose_parts(workers);
    const ValueId statistics =
        suits_strips(measurable) ? join_strips(builder) : join_parts(builder, measure_parts(builder));
    return builder.map(type_.dtype, type_.shape, [&](ir::BodyBuilder& b, const Index& at) {
      // They are kept for each channel, so that neighbouring channels' load as one vector.
      const Index own = at_coords(body_[own_load_].index, at);
      const Index place = place_of(chosen(own, true), Index(pixel_shape().size()));
      Index index(place.begin(), place.begin() + type_.rank());
      for (std::size_t axis = 0; axis < reduced_.size(); ++axis)
        index.push_back(place[type_.shape.size() + axis] / runs_[axis]);
      ir::Body rest = body_;
      for (std::size_t i = 0; i < statistics_.size(); ++i) {
        rest.instructions[static_cast<std::size_t>(statistics_[i])] = {
            .op = Op::Load,
            .type = DType::F32,
            .index = joined({static_cast<std::int64_t>(i)}, index),
            .operand = static_cast<int>(node_.inputs.size())};
      }
      std::vector<ValueId> operands = node_.inputs;
      operands.push_back(statistics);
      return b.splice(rest, operands, joined(at, Index(reduced_.size())));
    });
  }

 private:
  ValueId source() const { return node_.inputs[static_cast<std::size_t>(body_[own_load_].operand)]; }
  std::uint64_t mask_of(int id) const { return masks_[static_cast<std::size_t>(id)]; }
  bool is_in_loop(int id) const { return mask_of(id) >> type_.rank() != 0; }

  // The body's only reductions must be the spread of one term, and that term's sum.
  bool find_spread() {
    using namespace ir::pattern;
    int deviation = -1;
    for (int id = 0; id <= body_.result(); ++id) {
      const bool is_square = op(Op::ReduceSum, op(Op::Mul, any(deviation), same(deviation)))(body_, id) ||
                             op(Op::ReduceSum, op(Op::Pow, any(deviation), constant(2)))(body_, id);
      Spread found{id};
      if (is_square && op(Op::Sub, any(found.term), any(found.centre))(body_, deviation)) spread_ = found;
    }
    if (spread_.reduction < 0 || body_[spread_.term].type != DType::F32 || is_in_loop(spread_.centre) ||
        !body_.messages.empty())
      return false;
    for (int id = 0; id <= body_.result(); ++id) {
      if (!ir::is_reduction(body_[id].op)) continue;
      row_mask_ |= mask_of(id);
      if (id < spread_.term || (id != spread_.reduction && !op(Op::ReduceSum, same(spread_.term))(body_, id)))
        return false;
    }
    return true;
  }

  // Finds a tensor whose elements are the terms one for one, and that the body also reads outside its loop.
  bool find_axes() {
    rows_ = type_.shape;
    for (std::size_t axis = 0; axis < rows_.size(); ++axis) {
      if ((row_mask_ >> axis & 1U) == 0) rows_[axis] = 1;
    }
    for (int id = 0; id <= spread_.term; ++id) {
      const ir::Instruction& load = body_[id];
      if (load.op != Op::Load || !is_in_loop(id) || !ir::dependencies_of(load).empty()) continue;
      source_ = graph_.shape(node_.inputs[static_cast<std::size_t>(load.operand)]);
      const std::optional<Index> inverse = invert(load.index, joined(rows_, reduced_), source_);
      if (!inverse) continue;
      inverse_ = *inverse;
      is_channel_.clear();
      for (const Expr& position : load.index) is_channel_.push_back((position.coord_mask() & row_mask_) != 0);

      if (by_channel_ && source_.size() > 2 && count_when_long({source_.begin() + 2, source_.end()}) >= kShortestPart &&
          std::count(is_channel_.begin() + 2, is_channel_.end(), true) == 0)
        is_channel_[1] = true;
      channel_index_ = chosen(load.index, true);
      for (own_load_ = body_.result(); own_load_ >= 0; --own_load_) {
        if (is_own_load(load)) return true;
      }
    }
    return false;
  }

  // Whether `own_load_` reads an element of the output's own row.
  bool is_own_load(const ir::Instruction& inner) const {
    const ir::Instruction& load = body_[own_load_];
    if (load.op != Op::Load || load.operand != inner.operand || is_in_loop(own_load_) ||
        !ir::dependencies_of(load).empty())
      return false;
    const Index place = place_of(chosen(load.index, true), Index(pixel_shape().size()));
    return std::ranges::equal(std::span(place).first(rows_.size()), ir::coords_of(rows_));
  }

  Index chosen(const Index& all, bool channels) const {
    Index some;
    for (std::size_t axis = 0; axis < all.size(); ++axis) {
      if (is_channel_[axis] == channels) some.push_back(all[axis]);
    }
    return some;
  }

  Shape pixel_shape() const { return chosen(source_, false); }

  // The body's coordinates, rows and then reduced, at which its loop reads this element.
  Index place_of(const Index& channel, const Index& pixel) const {
    Index index;
    auto next_channel = channel.begin();
    auto next_pixel = pixel.begin();
    for (const bool is_channel : is_channel_) index.push_back(is_channel ? *next_channel++ : *next_pixel++);
    return at_coords(inverse_, index);
  }

  // Along each reduced axis, finds the run of places that lie in one channel.
  bool find_channels_of_row() {
    const Expr pixels = ir::product(pixel_shape());
    const Index coords = ir::coords_of(joined(rows_, reduced_));
    const int spare = static_cast<int>(coords.size());
    for (std::size_t axis = 0; axis < reduced_.size(); ++axis) {
      for (const Expr& run : {reduced_[axis], pixels, Expr(1)}) {
        const std::optional<Expr> count = ir::divide_exactly(reduced_[axis], run);
        if (!count) continue;
        Index split = coords;
        split[rows_.size() + axis] = (*count == 1 ? Expr(0) : Expr::coord(spare + 1, *count)) * run +
                                     (run == 1 ? Expr(0) : Expr::coord(spare, run));
        const auto moves_in_run = [&](const Expr& position) { return (position.coord_mask() >> spare & 1U) != 0; };
        if (std::ranges::any_of(at_coords(channel_index_, split), moves_in_run)) continue;
        runs_.push_back(run);
        channels_of_row_.push_back(*count);
        break;
      }
    }
    return ir::product(runs_) == pixels;
  }

  // What the rest of the body needs of the reductions, such as the mean and the inverse deviation.
  bool find_statistics() {
    std::vector<bool> is_statistic;
    for (int id = 0; id <= body_.result(); ++id) {
      const std::vector<int> sources = ir::dependencies_of(body_[id]);
      const auto is_one = [&](int source) -> bool { return is_statistic[static_cast<std::size_t>(source)]; };
      const bool is_of_row = (mask_of(id) & ~row_mask_) == 0;
      is_statistic.push_back(is_of_row && (ir::is_reduction(body_[id].op) || std::ranges::any_of(sources, is_one)));
      for (const int source : sources) {
        if (is_of_row || is_in_loop(id) || !is_one(source) || std::ranges::count(statistics_, source) > 0) continue;
        statistics_.push_back(source);
      }
    }
    return !statistics_.empty() &&
           std::ranges::all_of(statistics_, [&](int id) { return body_[id].type == DType::F32; });
  }

  void choose_parts(std::int64_t workers) {
    const Expr pixels = ir::product(pixel_shape());
    const double wanted = static_cast<double>(workers) * kPartsOfWorker / likely_count(graph_, chosen(source_, true));
    const auto likely = static_cast<std::int64_t>(likely_count(graph_, pixel_shape()));
    part_ = std::max(static_cast<std::int64_t>(static_cast<double>(likely) / std::max(wanted, 1.0)), kShortestPart);
    // Whole parts need no guard.
    for (std::int64_t length = part_; pixels.is_constant() && length < 2 * part_; ++length) {
      if (likely % length != 0) continue;
      part_ = length;
      break;
    }
  }

  Scalar length_of(ir::BodyBuilder& b, const Expr& part) const {
    return cast(b.index(min(part_, ir::product(pixel_shape()) - part * part_)), DType::F32);
  }

  // [2, parts, channels...]: each part's mean, and its sum of squared deviations. The terms are taken relative to a
  // typical one, so that one loop gives both and little cancels. The median of three is no outlier.
  ValueId measure_parts(ir::Builder& builder) const {
    const Expr pixels = ir::product(pixel_shape());
    ir::Body term = body_;
    term.instructions.resize(static_cast<std::size_t>(spread_.term) + 1);
    const Shape shape = joined({2, ir::ceil_div(pixels, part_)}, chosen(source_, true));
    return builder.reduce(DType::F32, shape, {part_}, [&](ir::BodyBuilder& b, const Index& at, const Index& within) {
      const auto term_at = [&](const Expr& pixel) {
        return b.splice(term, node_.inputs, place_of({at.begin() + 2, at.end()}, ir::unflatten(pixel, pixel_shape())));
      };
      const Expr pixel = at[1] * part_ + within[0];
      const auto sample = [&](std::int64_t place) { return term_at(min(at[1] * part_ + place, pixels - 1)); };
      const Scalar typical = median(sample(0), sample(part_ / 3), sample(part_ - part_ / 3 - 1));
      const Scalar shifted =
          select(b.in_range(pixel, pixels), term_at(min(pixel, pixels - 1)) - typical, like(typical, 0));

      const Scalar sum = apply(Op::ReduceSum, shifted);
      const Scalar squares = apply(Op::ReduceSum, shifted * shifted);
      const Scalar mean = sum / length_of(b, at[1]);
      return select(b.non_negative(at[0] - 1), max(squares - sum * mean, like(sum, 0)), typical + mean);
    });
  }

  // The body's coordinates at which its loop starts on the row's channel `nth`.
  Index start_of_channel(Index row, const Index& nth) const {
    for (std::size_t axis = 0; axis < runs_.size(); ++axis) row.push_back(nth[axis] * runs_[axis]);
    return row;
  }

  // [statistics, rows..., channels of a row...], where `add_up(builder, row, term)` reduces `table` over `summed`.
  ValueId add_statistics(ir::Builder& builder, ValueId table, const Shape& summed, auto add_up) const {
    const Shape shape = joined(joined({std::ssize(statistics_)}, rows_), channels_of_row_);
    return builder.reduce(DType::F32, shape, summed, [&](ir::BodyBuilder& b, const Index& at, const Index& term) {
      const Index row(at.begin() + 1, at.begin() + 1 + type_.rank());
      const Totals totals = add_up(b, row, term);
      // Each reduction becomes a load, which the hook then replaces.
      ir::Body body = body_;
      std::vector<ValueId> operands = node_.inputs;
      operands.push_back(table);
      for (int id = 0; id <= body.result(); ++id) {
        if (!ir::is_reduction(body[id].op)) continue;
        body.instructions[static_cast<std::size_t>(id)] = {
            .op = Op::Load, .type = DType::F32, .index = {id}, .operand = static_cast<int>(node_.inputs.size())};
      }
      ir::BodyBuilder::LoadHook hook;
      const auto value_of = [&](int id) {
        ir::Body start = body;
        start.instructions.resize(static_cast<std::size_t>(id) + 1);
        return b.splice(start, operands, joined(row, Index(reduced_.size())), std::nullopt, hook);
      };
      hook = [&](ValueId read, const Index& id, std::optional<Scalar>) -> std::optional<Scalar> {
        if (read != table) return std::nullopt;
        return id[0] == spread_.reduction ? totals.spread(value_of(spread_.centre)) : totals.sum;
      };
      Scalar result = value_of(statistics_.front());
      for (std::int64_t i = 1; i < std::ssize(statistics_); ++i) {
        result = select(b.non_negative(at[0] - i), value_of(statistics_[static_cast<std::size_t>(i)]), result);
      }
      return result;
    });
  }

  ValueId join_parts(ir::Builder& builder, ValueId parts) const {
    const auto add_up = [&](ir::BodyBuilder& b, const Index& row, const Index& term) {
      const Index channel = at_coords(channel_index_, start_of_channel(row, {term.begin() + 1, term.end()}));
      const Scalar mean = b.load(parts, joined({0, term[0]}, channel));
      const Scalar spread = b.load(parts, joined({1, term[0]}, channel));
      const Scalar length = length_of(b, term[0]);
      return Totals{apply(Op::ReduceSum, mean * length), [=](Scalar centre) {
                      return apply(Op::ReduceSum, spread + (mean - centre) * (mean - centre) * length);
                    }};
    };
    return add_statistics(builder, parts, joined({builder.shape(parts)[1]}, channels_of_row_), add_up);
  }

  // The image and the first channel of a row.
  Index start_of_row(const Index& row) const {
    const Index start = at_coords(channel_index_, joined(row, Index(reduced_.size())));
    return {is_channel_[0] ? start.front() : 0, start.back()};
  }

  // Whether a row is a run of whole channels of an image that its producer can measure.
  bool suits_strips(const std::set<ValueId>& measurable) const {
    const ir::Instruction& term = body_[spread_.term];
    const Expr width = ir::product(channels_of_row_);
    if (!measurable.contains(source()) || term.op != Op::Load || term.operand != body_[own_load_].operand ||
        !ir::static_dims(pixel_shape()) || !width.is_constant() || (!is_channel_[0] && source_[0] != 1) ||
        !is_channel_[1] || std::count(is_channel_.begin() + 2, is_channel_.end(), true) > 0 ||
        likely_count(graph_, reduced_) > kLongestRowOfStrips) {
      return false;
    }
    const Index row = ir::coords_of(rows_);
    const Expr nth = ir::coords_of({width}, type_.rank()).front();
    const Index channel = at_coords(channel_index_, start_of_channel(row, ir::unflatten(nth, channels_of_row_)));
    const Index start = start_of_row(row);
    return (!is_channel_[0] || channel.front() == start[0]) && channel.back() == start[1] + nth &&
           ir::is_multiple(start[1], width);
  }

  // The terms have 16 bits, so their own rounding outweighs what cancels here.
  ValueId join_strips(ir::Builder& builder) const {
    const Expr width = ir::product(channels_of_row_);
    const std::int64_t together = ir::is_multiple(width, 2) && ir::is_multiple(source_[1], 2) ? 2 : 1;
    const ValueId table = add_strip_moments(builder, source(), together);
    const Shape of_row{width / together, builder.shape(table)[2], 2};
    const auto add_up = [&](ir::BodyBuilder& b, const Index& row, const Index& term) {
      const Index start = start_of_row(row);
      const Index place = ir::unflatten(term[0], of_row);
      const Scalar moment = b.load(table, {start[0], start[1] / together + place[0], place[1], place[2]});
      const Scalar is_square = b.non_negative(place[2] - 1);
      const Scalar sum = apply(Op::ReduceSum, select(is_square, like(moment, 0), moment));
      const Scalar squares = apply(Op::ReduceSum, select(is_square, moment, like(moment, 0)));
      const Scalar length = cast(b.index(ir::product(reduced_)), DType::F32);
      return Totals{sum,
                    [=](Scalar centre) { return max(squares - centre * (sum + sum - length * centre), like(sum, 0)); }};
    };
    return add_statistics(builder, table, {ir::product(of_row)}, add_up);
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  bool by_channel_;
  const ir::Body& body_;
  ir::Type type_;
  Shape reduced_;
  std::vector<std::uint64_t> masks_;

  Spread spread_;
  std::uint64_t row_mask_ = 0;
  Shape rows_;    // the output's shape, with 1 on the axes that lie within a row
  Shape source_;  // of the tensor
  Index inverse_;
  std::vector<bool> is_channel_;
  Index channel_index_;
  int own_load_ = -1;
  Shape runs_;
  Shape channels_of_row_;
  std::vector<int> statistics_;
  std::int64_t part_ = 0;
};

}  // namespace

std::set<ValueId> find_norms_to_split(const ir::Graph& graph, const NormSplitting& how) {
  std::set<ValueId> convolved;
  std::set<ValueId> norms;
  for (const ir::Node& node : graph.nodes) {
    if (node.as<ir::Conv>() != nullptr) convolved.insert(node.outputs.front());
    if (node.as<ir::Map>() == nullptr) continue;
    if (NormSplitter splitter(graph, node); splitter.analyse() && splitter.pays(convolved, how.splits_small_norms))
      norms.insert(node.outputs.front());
  }
  return norms;
}

void split_norms(ir::Graph& graph, const NormSplitting& how, const std::set<ValueId>& measurable) {
  const std::set<ValueId> norms = find_norms_to_split(graph, how);
  if (norms.empty()) return;
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ValueId> {
    if (node.as<ir::Map>() == nullptr || !norms.contains(node.outputs.front())) return std::nullopt;
    if (NormSplitter splitter(graph, node, how.by_channel); splitter.analyse())
      return splitter.split(builder, how.workers, measurable);
    NormSplitter splitter(graph, node);
    splitter.analyse();
    return splitter.split(builder, how.workers, measurable);
  });
  inline_maps(graph, Inlining::All);
}

}  // namespace smelt::passes

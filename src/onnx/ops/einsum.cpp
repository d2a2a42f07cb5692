// Einsum, as a chain of matrix products.
#include <algorithm>
#include <map>

#include "base/any_locale.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// One character an axis. The axes under an ellipsis get control characters, numbered from the last.
using Labels = std::string;
constexpr int kMostEllipsisAxes = 31;

struct Operand {
  ValueId value;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// The labels of `labels` for which `wanted` holds, each once.
Labels those(const Labels& labels, const std::function<bool(char)>& wanted) {
  Labels chosen;
  for (const char label : labels) {
    if (wanted(label) && !has(chosen, label)) chosen += label;
  }
  return chosen;
}

Labels ellipsis_labels(int count) {
  Labels labels;
  for (int i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

Labels expanded(const Context& c, std::string term, int ellipsis_rank) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term,
                           [](char letter) { return ascii_lower(letter) >= 'a' && ascii_lower(letter) <= 'z'; }) ||
      ellipsis_rank > kMostEllipsisAxes) {
    c.reject("its equation '{}' is malformed", c.string_attribute("equation"));
  }
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_rank));
}

class Contraction {
 public:
  explicit Contraction(Context& c) : c_(c) {
    std::string equation = c.string_attribute("equation");
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    read_operands(equation.substr(0, arrow) + ",");
    Labels all;
    for (const Operand& operand : operands_) all += operand.labels;
    const auto ellipsis_rank = static_cast<int>(those(all, [](char label) { return label < 'A'; }).size());
    if (arrow != std::string::npos) {
      output_ = expanded(c, equation.substr(arrow + 2), ellipsis_rank);
    } else {
      output_ = those(all, [&](char label) { return label >= 'A' && std::ranges::count(all, label) == 1; });
      std::ranges::sort(output_);
      output_.insert(0, ellipsis_labels(ellipsis_rank));
    }
    if (those(output_, [&](char label) { return has(all, label); }) != output_) {
      c.reject("the output of its equation '{}' repeats a label or has one that no input has", equation);
    }
  }

  ValueId result() {
    Operand total = operands_.front();
    for (std::size_t i = 1; i < operands_.size(); ++i) {
      Labels needed = output_;
      for (std::size_t later = i + 1; later < operands_.size(); ++later) needed += operands_[later].labels;
      total = multiply(total, operands_[i], needed);
    }
    return arrange(total, output_);
  }

 private:
  void read_operands(std::string terms) {
    if (std::ranges::count(terms, ',') != c_.input_count()) c_.reject("its equation must have one term for each input");
    c_.expect_same_dtype(c_.inputs());
    for (const ValueId value : c_.inputs()) {
      const std::string term = terms.substr(0, terms.find(','));
      terms.erase(0, term.size() + 1);
      const Labels labels = expanded(c_, term, c_.rank(value) + 3 - static_cast<int>(term.size()));
      c_.expect_rank(value, static_cast<int>(labels.size()), fmt::format("the input for '{}'", term));
      operands_.push_back({value, labels});
      const Shape shape = c_.shape(value);
      for (std::size_t i = 0; i < labels.size(); ++i) {
        Expr& size = sizes_.emplace(labels[i], 1).first->second;
        size = c_.broadcast_shapes({size}, {shape[i]}).front();
      }
    }
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  Index index_of(const Operand& operand, const Labels& labels, const Index& coords) const {
    Index index;
    for (const char label : operand.labels) index.push_back(coords[labels.find(label)]);
    return broadcast_index(index, shape_of(operand.labels), c_.shape(operand.value));
  }

  // The operand over `labels`: diagonals are taken, sizes of 1 stretched and its other labels summed.
  ValueId arrange(const Operand& operand, const Labels& labels) {
    const Labels summed = those(operand.labels, [&](char label) { return !has(labels, label); });
    if (summed.empty()) {
      return c_.move(operand.value, shape_of(labels), [&](const Index& at) { return index_of(operand, labels, at); });
    }
    return c_.reduce(c_.dtype(operand.value), shape_of(labels), shape_of(summed),
                     [&](BodyBuilder& b, const Index& at, const Index& reduced) {
                       return sum(b.load(operand.value, index_of(operand, labels + summed, joined(at, reduced))));
                     });
  }

  Operand multiply(const Operand& a, const Operand& b, const Labels& needed) {
    const Labels batch = those(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
    const Labels depth = those(a.labels, [&](char label) { return has(b.labels, label) && !has(needed, label); });
    const Labels rows = those(a.labels, [&](char label) { return !has(b.labels, label) && has(needed, label); });
    const Labels columns = those(b.labels, [&](char label) { return !has(a.labels, label) && has(needed, label); });
    const auto matrices = [&](const Operand& operand, const Labels& first, const Labels& second) {
      const Shape shape = joined(shape_of(batch), {product(shape_of(first)), product(shape_of(second))});
      return c_.reshape(arrange(operand, batch + first + second), shape);
    };
    const ValueId left = matrices(a, rows, depth);
    const ValueId right = matrices(b, depth, columns);
    const ValueId result =
        depth.empty() ? c_.elementwise(c_.dtype(left), {left, right}, [](const Scalars& x) { return x[0] * x[1]; })
                      : c_.matmul(left, right);
    const Labels labels = batch + rows + columns;
    return {c_.reshape(result, shape_of(labels)), labels};
  }

  Context& c_;
  std::vector<Operand> operands_;
  Labels output_;
  std::map<char, Expr> sizes_;
};

}  // namespace

void add_einsum_ops(Registry& ops) {
  ops.add("Einsum", [](Context& c) { return Contraction(c).result(); });
}

}  // namespace smelt::onnx

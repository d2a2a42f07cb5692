// Counts the n-grams of a pool in each row of words or numbers.
#include <algorithm>
#include <unordered_map>

#include "reference/host/host_calls.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

/// The pool's n-grams, as a tree whose edges are items.
template <class Item>
class NgramTree {
 public:
  /// `starts[n - 1]` is where the n-grams start in `pool`. `columns` has one entry for each n-gram.
  NgramTree(const std::vector<Item>& pool, const Dims& starts, const Dims& columns) : nodes_(1) {
    std::size_t count = 0;
    for (std::size_t n = 1; n <= starts.size(); ++n) {
      const std::size_t end = n < starts.size() ? static_cast<std::size_t>(starts[n]) : pool.size();
      for (auto first = static_cast<std::size_t>(starts[n - 1]); first + n <= end; first += n) {
        std::size_t node = 0;
        for (std::size_t i = first; i < first + n; ++i) {
          node = nodes_[node].children.try_emplace(pool.at(i), nodes_.size()).first->second;
          if (node == nodes_.size()) nodes_.emplace_back();
        }
        nodes_[node].column = columns.at(count++);
      }
    }
  }

  /// Counts the n-grams of `shortest` to `longest` items that take every `step`th item from the start of `items`.
  void count(std::span<const Item> items, std::size_t step, std::size_t shortest, std::size_t longest,
             std::span<float> counts) const {
    const Node* node = nodes_.data();
    for (std::size_t n = 1; n <= longest && (n - 1) * step < items.size(); ++n) {
      const auto child = node->children.find(items[(n - 1) * step]);
      if (child == node->children.end()) return;
      node = &nodes_[child->second];
      if (n >= shortest && node->column >= 0 && node->column < std::ssize(counts)) {
        counts[static_cast<std::size_t>(node->column)] += 1;
      }
    }
  }

 private:
  struct Node {
    std::unordered_map<Item, std::size_t> children;
    std::int64_t column = -1;
  };
  std::vector<Node> nodes_;
};

template <class Item>
Tensor count_rows(const HostArguments& a, const Tensor& input) {
  const auto number = [&](const std::string& name) {
    return static_cast<std::size_t>(a.attribute<std::int64_t>(name));
  };
  const NgramTree<Item> tree(a.attribute<std::vector<Item>>("pool"), a.attribute<Dims>("starts"),
                             a.attribute<Dims>("columns"));
  const std::size_t shortest = number("shortest");
  const std::size_t longest = number("longest");
  const std::size_t most_skipped = number("most_skipped");
  const std::size_t width = number("width");
  Dims shape = input.shape();
  const auto length = static_cast<std::size_t>(shape.at(shape.size() - 1));
  shape.back() = static_cast<std::int64_t>(width);
  Tensor result(DType::F32, shape);
  std::ranges::fill(result.elements<float>(), 0.0F);
  for (std::size_t row = 0; row * width < result.elements<float>().size(); ++row) {
    const auto items = input.elements<const Item>().subspan(row * length, length);
    for (std::size_t skipped = 0; skipped <= std::min(most_skipped, length); ++skipped) {
      // A single item has no gaps, so it counts once.
      const std::size_t least = skipped == 0 ? shortest : std::max<std::size_t>(shortest, 2);
      for (std::size_t first = 0; first < length; ++first) {
        tree.count(items.subspan(first), skipped + 1, least, longest,
                   result.elements<float>().subspan(row * width, width));
      }
    }
  }
  return result;
}

std::vector<Value> count_ngrams(const HostArguments& a) {
  if (a.tensor(0).dtype() == DType::String) return {count_rows<std::string>(a, a.tensor(0))};
  return {count_rows<std::int64_t>(a, converted(a.tensor(0), DType::I64))};
}

}  // namespace

void add_ngram_functions(HostFunctions& functions) {
  functions["count_ngrams"] = {count_ngrams, "n-grams are looked up in a table on the host"};
}

}  // namespace smelt::reference

#include "compiler/quantize/placement.hpp"

#include <algorithm>
#include <set>

#include "compiler/quantize/patterns.hpp"
#include "ir/analysis.hpp"

namespace smelt::quantize {
namespace {

using ir::ValueId;

class Placer {
 public:
  Placer(const ir::Graph& graph, const Products& products, bool narrows_residuals)
      : graph_(graph), uses_(graph), products_(products.begin(), products.end()), narrows_(narrows_residuals) {}

  Placement run() {
    if (narrows_) find_shortcuts();
    // Readers come first, so that each tensor knows how it is wanted.
    for (auto next = graph_.nodes.rbegin(); next != graph_.nodes.rend(); ++next) {
      for (const ValueId output : next->outputs) visit(output);
    }
    for (const ValueId input : graph_.inputs) visit(input);
    std::map<int, int> numbers;
    std::vector<Group> groups;
    for (auto& entry : placement_.sites) {
      const auto [number, is_new] = numbers.try_emplace(entry.second.group, groups.size());
      if (is_new) groups.push_back(std::move(group(entry.second.group)));
      entry.second.group = number->second;
    }
    return {std::move(placement_.sites), std::move(groups)};
  }

 private:
  const ir::Node& node(int position) const { return node_at(graph_, position); }
  Group& group(int number) { return placement_.groups[static_cast<std::size_t>(number)]; }

  /// Of two convolutions that are added, the deeper takes the sum as its epilogue, and the other's result is stored.
  void find_shortcuts() {
    std::vector<int> depths(graph_.values.size());
    const auto depth = [&](ValueId value) -> int& { return depths[static_cast<std::size_t>(value)]; };
    const auto is_convolved = [&](ValueId value) {
      const int producer = uses_.producer(value);
      return products_.contains(producer) && node(producer).as<ir::Conv>() != nullptr && uses_.sole_user(value) >= 0;
    };
    for (const ir::Node& next : graph_.nodes) {
      for (const ValueId output : next.outputs) {
        for (const ValueId input : next.inputs) depth(output) = std::max(depth(output), depth(input) + 1);
      }
      if (is_sum(graph_, next) && std::ranges::all_of(next.inputs, is_convolved)) {
        shortcuts_.insert(std::ranges::min(next.inputs, {}, depth));
      }
    }
  }

  const Site* selection_by(int user) const {
    if (node(user).outputs.size() != 1) return nullptr;
    const auto found = placement_.sites.find(node(user).outputs[0]);
    return found != placement_.sites.end() && found->second.is_selected ? &found->second : nullptr;
  }

  void merge(int from, int into) {
    if (from == into) return;
    std::ranges::copy(group(from).measured, std::back_inserter(group(into).measured));
    group(into).is_by_channel &= group(from).is_by_channel;
    for (auto& entry : placement_.sites) {
      if (entry.second.group == from) entry.second.group = into;
    }
  }

  void visit(ValueId value) {
    std::vector<int> multipliers;
    std::vector<int> selectors;
    std::vector<int> others;
    for (const int user : uses_.users(value)) {
      (products_.contains(user) ? multipliers : selection_by(user) != nullptr ? selectors : others).push_back(user);
    }
    const int producer = uses_.producer(value);
    const bool may_drop_float = producer >= 0 && !uses_.is_output(value);
    const bool is_shortcut = shortcuts_.contains(value);
    const bool is_measured = is_shortcut || !multipliers.empty();
    if (!is_measured && (selectors.empty() || !others.empty() || !may_drop_float)) return;

    Site site{.group = static_cast<int>(placement_.groups.size())};
    placement_.groups.emplace_back();
    if (is_measured) group(site.group).measured = {value};
    if (!multipliers.empty() && node(multipliers[0]).as<ir::MatMul>() != nullptr) {
      group(site.group).axis = channel_axis(graph_, node(multipliers[0]));
      group(site.group).takes_offsets = true;
    } else {
      for (const int selector : selectors) {
        merge(selection_by(selector)->group, site.group);
      }
      const auto dequantizes = [&](int user) { return narrows_ && node(user).as<ir::Map>() != nullptr; };
      site.has_no_float = may_drop_float && std::ranges::all_of(others, dequantizes);
      group(site.group).takes_offsets = is_shortcut;
      site.is_selected = site.has_no_float && only_selects(graph_, node(producer));
    }
    placement_.sites[value] = site;
    if (site.is_selected) group(site.group).is_by_channel &= keeps_channels(graph_, node(producer));
  }

  const ir::Graph& graph_;
  ir::UseIndex uses_;
  std::set<int> products_;
  bool narrows_;
  std::set<ValueId> shortcuts_;
  Placement placement_;
};

}  // namespace

Placement place(const ir::Graph& graph, const Products& products, bool narrows_residuals) {
  return Placer(graph, products, narrows_residuals).run();
}

}  // namespace smelt::quantize

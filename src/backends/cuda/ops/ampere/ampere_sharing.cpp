#include "backends/cuda/ops/ampere/ampere_sharing.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/chain_link.hpp"
#include "backends/cuda/ops/ampere/ampere_rules.hpp"

namespace smelt::backends::cuda {
namespace {

// Shares of a product's time. The first is for the arithmetic on sizes that are no longer constants. The second is for
// each stage more or less than it would choose, which the cost model takes to be nearly free.
constexpr double kLossToArguments = 0.03;
constexpr double kLossToOtherStages = 0.02;

// Products that are alike in all their sizes, and so compile once anyway.
using Layer = std::vector<const Lowering*>;
// The cycles that each layer loses with a tactic. They are at most the price, for which it can have its own kernel.
using Losses = std::vector<double>;
using Offers = std::map<std::string, Losses>;
using Chosen = std::vector<const Offers::value_type*>;

// Each list has the layers that could share a kernel if they had the same tactic.
std::map<std::string, std::vector<Layer>> layers_by_kind(std::span<const Lowering> products) {
  // Writing a kernel adds forms of its weights, which none may come to use.
  Compilation scratch = products.front().compilation;
  std::map<std::string, std::vector<Layer>> kinds;
  std::map<std::string, std::size_t> positions;
  for (const Lowering& product : products) {
    const Kernel outline = AmpereGemm({scratch, product.schedule, product.node}).outline();
    std::vector<Layer>& layers = kinds[without_marked_numbers(outline.source)];
    const auto [known, is_new] = positions.try_emplace(outline.source + ir::to_string(outline.scalars), layers.size());
    if (is_new) layers.emplace_back();
    layers[known->second].push_back(&product);
  }
  return kinds;
}

// Calls visit(gemm, tile, loss) for each tactic that is expected to lose fewer cycles than `limit`.
void for_each_tactic(const Lowering& product, double limit, auto visit) {
  const auto cycles = [&](const AmpereGemm& gemm, const AmpereTile& tile) {
    return calibrated_ampere_cycles(gemm.cycles(tile, product.compilation.hints.front()));
  };
  std::multimap<double, AmpereChoice> by_time;
  for (const AmpereChoice& choice : ampere_choices(product)) by_time.emplace(cycles(*choice.gemm, choice.tile), choice);
  const double least = by_time.begin()->first;
  for (const auto& [own, choice] : by_time) {
    if (own - least >= limit) break;
    for (const AmpereGemm& gemm : choice.gemm->with_any_stages(choice.tile)) {
      const int other_stages = std::abs(gemm.stages(choice.tile) - choice.gemm->stages(choice.tile));
      const double factor = 1 + kLossToArguments + other_stages * kLossToOtherStages;
      const double loss = std::max(own, cycles(gemm, choice.tile)) * factor - least;
      if (loss < limit) visit(gemm, choice.tile, loss);
    }
  }
}

Offers offers_for(std::span<const Layer> layers, double price) {
  Offers offers;
  for (std::size_t nth = 0; nth < layers.size(); ++nth) {
    const auto count = static_cast<double>(layers[nth].size());
    const auto note = [&](const AmpereGemm& gemm, const AmpereTile& tile, double loss) {
      offers.try_emplace(gemm.whole_tactic(tile), layers.size(), price).first->second[nth] = loss * count;
    };
    for_each_tactic(*layers[nth].front(), price / count, note);
  }
  return offers;
}

// This is facility location. A local search adds, drops or exchanges one tactic at a time.
Chosen choose_among(const Offers& offers, std::size_t layers, double price) {
  Chosen best;
  double least = HUGE_VAL;
  const auto consider = [&](const Chosen& tactics) {
    double cost = price * static_cast<double>(tactics.size());
    for (std::size_t nth = 0; nth < layers; ++nth) {
      double loss = price;
      for (const auto* tactic : tactics) loss = std::min(loss, tactic->second[nth]);
      cost += loss;
    }
    if (cost >= least) return;
    least = cost;
    best = tactics;
  };
  for (Chosen start;; start = best) {
    for (std::ptrdiff_t dropped = 0; dropped <= std::ssize(start); ++dropped) {
      Chosen tactics = start;
      if (dropped < std::ssize(start)) tactics.erase(tactics.begin() + dropped);
      consider(tactics);
      tactics.emplace_back();
      for (const auto& added : offers) {
        tactics.back() = &added;
        consider(tactics);
      }
    }
    if (best == start) return best;
  }
}

}  // namespace

std::map<const ir::Node*, Kernel> shared_product_kernels(std::span<const Lowering> products, double price) {
  std::map<const ir::Node*, Kernel> kernels;
  if (products.empty()) return kernels;
  struct Alike {
    std::vector<const ir::Node*> nodes;
    std::vector<Kernel> kernels;
  };
  std::map<std::string, Alike> by_source;
  for (const auto& [kind, layers] : layers_by_kind(products)) {
    const Offers offers = layers.size() > 1 ? offers_for(layers, price) : Offers{};
    const Chosen chosen = choose_among(offers, layers.size(), price);
    for (std::size_t nth = 0; nth < layers.size() && !chosen.empty(); ++nth) {
      const auto* offer = std::ranges::min(chosen, {}, [&](const auto* tactic) { return tactic->second[nth]; });
      if (offer->second[nth] >= price) continue;
      for (const Lowering* product : layers[nth]) {
        for_each_tactic(*product, price, [&](const AmpereGemm& gemm, const AmpereTile& tile, double) {
          if (gemm.whole_tactic(tile) != offer->first) return;
          Kernel kernel = gemm.open_kernel(tile);
          Alike& alike = by_source[without_marked_numbers(kernel.source)];
          alike.nodes.push_back(&product->node);
          alike.kernels.push_back(std::move(kernel));
        });
      }
    }
  }
  const auto differ = [](const Kernel& a, const Kernel& b) { return a.source != b.source || a.scalars != b.scalars; };
  for (auto& [source, alike] : by_source) {
    // A layer that is left alone may as well have its best tactic.
    if (std::ranges::adjacent_find(alike.kernels, differ) == alike.kernels.end()) continue;
    share_source(alike.kernels);
    for (std::size_t i = 0; i < alike.nodes.size(); ++i) kernels[alike.nodes[i]] = std::move(alike.kernels[i]);
  }
  return kernels;
}

}  // namespace smelt::backends::cuda

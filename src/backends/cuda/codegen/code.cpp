#include "backends/cuda/codegen/code.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "ir/magnitude.hpp"
#include "ir/polynomial.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

bool is_uniform(const Expr& expr) { return expr.coord_mask() == 0 && !expr.has_refs(); }

std::int64_t divisor_in(const ir::Term& term) {
  const ir::Atom& last = *term.factors.back();
  return last.kind == ir::AtomKind::Div ? last.b.constant() : 0;
}

int position_in(std::vector<std::string>& names, const std::string& name) {
  const auto position = std::ranges::find(names, name) - names.begin();
  if (position == std::ssize(names)) names.push_back(name);
  return static_cast<int>(position);
}

}  // namespace

void Code::open(const std::string& header) {
  line(header + " {");
  scopes_.emplace_back();
}

void Code::close() {
  line("}");
  scopes_.pop_back();
}

std::string Code::let(std::string_view type, const std::string& expression) {
  const std::string key = std::string(type) + " " + expression;
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.names.find(key); found != scope.names.end()) return found->second;
  }
  std::string name = fresh_name();
  line(fmt::format("const {} {} = {};", type, name, expression));
  scopes_.back().names.emplace(key, name);
  return name;
}

Expr Code::coordinate(const std::string& name, const Expr& extent) {
  return Expr::coord(position_in(coordinates_, name), extent);
}

Expr Code::reference(const std::string& name) { return Expr::ref(position_in(references_, name)); }

// The host computes whatever is the same for all threads.
std::string Code::uniform(const Expr& value, bool wide) {
  if (!wide) writer_.note_range(value);
  return value.is_constant() || wide ? writer_.scalar(value) : "I(" + writer_.scalar(value) + ")";
}

std::string Code::atom(const ir::Atom& atom, bool wide) {
  const auto id = static_cast<std::size_t>(atom.id);
  if (atom.kind == ir::AtomKind::Ref) return references_[id];
  if (atom.kind == ir::AtomKind::Coord) return fmt::format("{}({})", wide ? "i64" : "I", coordinates_[id]);
  const char* function = atom.kind == ir::AtomKind::Min ? "min_of" : "max_of";
  const bool is_plain_div = atom.kind == ir::AtomKind::Div && atom.bounds.low >= 0 && atom.b.bounds().low >= 0;
  if (atom.kind == ir::AtomKind::Div) function = is_plain_div ? "plain_div" : "floor_div";
  if (!wide) writer_.note_range(atom.a);
  if (!wide) writer_.note_range(atom.b);
  const std::string a = index(atom.a, wide);
  const char* type = wide ? "i64" : "I";
  const std::string b = is_plain_div && atom.b.is_constant() ? writer_.divisor(atom.b, type)
                                                             : fmt::format("{}({})", type, index(atom.b, wide));
  return let(type, fmt::format("{}({}({}), {})", function, type, a, b));
}

std::string Code::index(const Expr& expr, bool wide) {
  wide |= expr.has_refs();
  if (is_uniform(expr)) return uniform(expr, wide);
  for (const Scope& scope : scopes_) {
    const auto found = scope.narrow_indices.find(expr);
    if (!wide && found != scope.narrow_indices.end()) return found->second;
  }
  // Terms that differ only in their uniform factors share one multiplication.
  std::vector<std::pair<std::string, Expr>> products;
  Expr rest = expr.constant();
  // Their own order goes by a hash of the sizes, which would keep open kernels apart.
  std::vector<ir::Term> terms(expr.terms().begin(), expr.terms().end());
  if (writer_.is_open()) std::ranges::stable_sort(terms, {}, divisor_in);
  for (const ir::Term& term : terms) {
    std::string varying;
    Expr factor = term.coefficient;
    for (const ir::AtomPtr& part : term.factors) {
      if (const Expr alone = ir::to_expr(part); is_uniform(alone)) {
        factor *= alone;
      } else {
        varying += (varying.empty() ? "" : " * ") + atom(*part, wide);
      }
    }
    auto found = std::ranges::find(products, varying, &std::pair<std::string, Expr>::first);
    if (!varying.empty() && found == products.end()) found = products.emplace(found, varying, 0);
    (varying.empty() ? rest : found->second) += factor;
  }
  // The terms of an irregular index may pass 32 bits though their sum does not, and only unsigned numbers may wrap.
  const bool is_small = expr.bounds().low > -kNarrowIndexLimit && expr.bounds().high < kNarrowIndexLimit;
  const std::string lead = wide || is_small || !ir::is_irregular(expr) ? "" : "1u * ";
  std::string sum;
  for (const auto& [varying, factor] : products) {
    sum += (sum.empty() ? "" : " + ") + lead + (factor == 1 ? varying : varying + " * " + uniform(factor, wide));
  }
  const char* type = wide ? "i64" : "I";
  std::string name = let(type, sum);
  if (rest != 0) name = let(type, lead + name + " + " + uniform(rest, wide));
  if (!wide) scopes_.back().narrow_indices.emplace(expr, name);
  return name;
}

std::string Code::non_negative(const Expr& expr) {
  if (ir::provably_non_negative(expr)) return "true";
  if (ir::provably_non_negative(-1 - expr)) return "false";
  // Dividing by the common factor makes the test the same for all the lanes of a vector.
  std::int64_t common = 0;
  for (const ir::Term& term : expr.terms()) common = std::gcd(common, term.coefficient);
  const Expr tested = expr / std::max<std::int64_t>(common, 1);
  if (!tested.has_refs()) writer_.note_range(tested);
  return let("bool", index(tested) + " >= 0");
}

}  // namespace smelt::backends::cuda

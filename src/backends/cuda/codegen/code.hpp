#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/cuda/codegen/kernel_writer.hpp"

namespace smelt::backends::cuda {

/// The statements of one device function, in which no expression is computed twice.
class Code {
 public:
  explicit Code(KernelWriter& writer) : writer_(writer), scopes_(1) {}

  KernelWriter& writer() const { return writer_; }
  void line(const std::string& statement) { text_ += statement + "\n"; }
  /// Starts a block, such as a loop.
  void open(const std::string& header);
  void close();
  /// A constant that holds `expression`.
  std::string let(std::string_view type, const std::string& expression);
  std::string fresh_name() { return "v" + std::to_string(next_name_++); }
  const std::string& text() const { return text_; }
  /// The statements as a `member`, which returns `result`.
  std::string function(std::string_view signature, const std::string& result = "") const {
    return member(signature, text_ + "return " + result + ";\n");
  }

  /// Lets index expressions use the variable `name`, which lies in [0, extent).
  ir::Expr coordinate(const std::string& name, const ir::Expr& extent);
  /// Likewise for an i64 of any value.
  ir::Expr reference(const std::string& name);
  /// Computed as `I`, or as i64 if it is `wide` or holds a reference.
  std::string index(const ir::Expr& expr, bool wide = false);
  /// "true", "false" or a name.
  std::string non_negative(const ir::Expr& expr);

 private:
  std::string atom(const ir::Atom& atom, bool wide);
  std::string uniform(const ir::Expr& value, bool wide);

  struct Scope {
    std::unordered_map<std::string, std::string> names;
    std::unordered_map<ir::Expr, std::string, ir::ExprHash> narrow_indices;
  };

  KernelWriter& writer_;
  std::string text_;
  std::vector<Scope> scopes_;
  std::vector<std::string> coordinates_;
  std::vector<std::string> references_;
  int next_name_ = 0;
};

}  // namespace smelt::backends::cuda

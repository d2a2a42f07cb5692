#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "onnx/context.hpp"

// Nothing in a node is ignored: a lowering reads each attribute and input, or dismisses it, or the node is refused.
namespace smelt::onnx {

/// What has been read of a node. Contexts add to the innermost one that lives.
class Usage {
 public:
  explicit Usage(const Context& c);
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage();

  void note_attribute(const std::string& name) { attributes_.insert(name); }
  /// The name tells the node's own inputs from those of the operators that it is lowered through.
  void note_input(int position, const std::string& name) { inputs_.emplace(position, name); }
  /// Fails, naming the first attribute or input that is left.
  void expect_all_read() const;

 private:
  const Context& c_;
  Usage* outer_;
  std::set<std::string> attributes_;
  std::set<std::pair<int, std::string>> inputs_;
};

/// For attributes and inputs that cannot affect this node's result.
void dismiss(const Context& c, std::initializer_list<std::string_view> attributes);
void dismiss_inputs(const Context& c, std::initializer_list<int> positions);

}  // namespace smelt::onnx

#include "onnx/ops/recurrence.hpp"

#include "onnx/regions.hpp"

namespace smelt::onnx {
namespace {

// Each unrolled step has kernels of its own to compile.
constexpr std::int64_t kLongestUnrolled = 8;

}  // namespace

ValueId Step::take(ValueId value) const { return &c == &outer ? value : capture(c, outer, value); }

Values recur(Context& c, const Expr& length, const Values& initial, const std::function<Values(const Step&)>& step) {
  const std::int64_t count = length.as_constant().value_or(0);
  if (count == 0 || count > kLongestUnrolled) {
    return add_loop(c, c.scalar(length), std::nullopt, initial, [&](Context& inner, const Values& arguments) {
      Values results = step({inner, c, arguments[0], {arguments.begin() + 2, arguments.end()}});
      results.insert(results.begin(), arguments[1]);
      return results;
    });
  }
  Values state = initial;
  Values slices;
  for (std::int64_t time = 0; time < count; ++time) {
    state = step({c, c, c.scalar(time), state});
    slices.push_back(c.reshape(state.back(), joined({1}, c.shape(state.back()))));
    state.pop_back();
  }
  state.push_back(c.concat(slices, 0));
  return state;
}

}  // namespace smelt::onnx

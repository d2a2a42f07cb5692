#include <algorithm>
#include <numeric>
#include <random>

#include "backends/harness.hpp"

namespace smelt::backends {
namespace {

using ir::BodyBuilder;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::ValueId;

// Each chain is several kernels, which a GPU must compile. `--gtest_random_seed` picks other graphs.
class RandomGraphs : public BackendTest {
 protected:
  int chain_count() const { return GetParam() == Target::Cuda ? 10 : 100; }
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  std::int64_t one_of(const Dims& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  int axis_of(ValueId x) { return static_cast<int>(between(0, build.rank(x) - 1)); }
  std::int64_t size_of(ValueId x, int axis) { return build.shape(x)[axis].constant(); }

  ValueId source() {
    ir::Shape shape;
    for (std::int64_t rank = between(1, 4); std::ssize(shape) < rank;) {
      const std::int64_t size = one_of({1, 2, 3, 4, 5, 8, 16, 17, 32, 48, 70, 600, 1100});
      shape.emplace_back(ir::product(shape).constant() * size <= 12'000 ? size : 2);
    }
    return random(shape);
  }

  ValueId moved(ValueId x) {
    const int axis = axis_of(x);
    const std::int64_t size = size_of(x, axis);
    ir::Shape shape = build.shape(x);
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, engine_);
    switch (between(0, 4)) {
      case 0: return build.transpose(x, order);
      case 1: return build.slice(x, axis, size / 3, (size + 2) / 3, between(1, 2));
      case 2: return build.concat({x, each(build.slice(x, axis, 0, 1), [](Scalar a) { return -a; })}, axis);
      case 3: std::ranges::shuffle(shape, engine_); return build.reshape(x, shape);
      default: shape[axis] = size * 2; break;
    }
    return build.move(x, shape, [&](Index at) {
      at[axis] = at[axis] / 2;
      return at;
    });
  }

  ValueId reduced(ValueId x) {
    const int axis = axis_of(x);
    const ir::Shape from = build.shape(x);
    ir::Shape shape = from;
    const bool is_window = between(0, 2) == 0;
    if (!is_window && between(0, 1) == 0) shape[axis] = 1;
    const ir::Expr count = is_window ? 3 : from[axis];
    const Op op = between(0, 1) == 0 ? Op::ReduceSum : Op::ReduceMax;
    return build.reduce(DType::F32, shape, {count}, [&](BodyBuilder& b, const Index& at, const Index& k) {
      Index index = at;
      index[axis] = is_window ? at[axis] + k[0] - 1 : k[0];
      const Scalar total = apply(op, b.load(x, index, b.inside(index, from)));
      return b.load(x, at) - (op == Op::ReduceSum ? total / static_cast<double>(count.constant()) : total);
    });
  }

  ValueId computed(ValueId x) {
    ir::Shape shape = build.shape(x);
    switch (between(0, 3)) {
      case 0: return each(x, [](Scalar a) { return a * apply(Op::Sigmoid, a); });
      case 1: return build.softmax(x, axis_of(x));
      case 2: shape[axis_of(x)] = 1; return sum_of(x, random(shape));
      default: break;
    }
    if (shape.size() < 2 || shape.back().constant() > 100) return x;
    return each(build.matmul(x, weights({shape.back().constant(), between(1, 40)})), [](Scalar a) { return a * 0.1; });
  }

  ValueId convolution() {
    const bool is_3x3 = between(0, 2) == 0;
    ir::Conv conv{{true}};
    conv.groups = is_3x3 ? 1 : one_of({1, 1, 1, 2, 8});
    conv.transposed = !is_3x3 && between(0, 3) == 0;
    const std::int64_t inputs = is_3x3 ? one_of({16, 32}) : one_of({1, 3, 8});
    const std::int64_t outputs = is_3x3 ? between(16, 40) : one_of({1, 5, 16});
    ir::Shape image{between(1, 2), inputs * conv.groups};
    ir::Shape result{image[0], outputs * conv.groups};
    Dims filters = conv.transposed ? Dims{inputs * conv.groups, outputs} : Dims{outputs * conv.groups, inputs};
    for (std::int64_t axes = is_3x3 ? 2 : between(1, 2); axes > 0; --axes) {
      filters.push_back(is_3x3 ? 3 : between(1, 4));
      conv.strides.push_back(is_3x3 ? 1 : between(1, 3));
      conv.dilations.push_back(is_3x3 ? 1 : between(1, 2));
      conv.pads.emplace_back(between(0, 2));
      const std::int64_t narrow = between(is_3x3 ? 8 : 1, 15);
      const std::int64_t span = (narrow - 1) * conv.strides.back() + (filters.back() - 1) * conv.dilations.back() + 1;
      const std::int64_t wide = std::max<std::int64_t>(1, span - conv.pads.back().constant() - between(-1, 2));
      image.emplace_back(conv.transposed ? narrow : wide);
      result.emplace_back(conv.transposed ? wide : narrow);
    }
    return build.add(conv, {random(image), weights(filters), weights({outputs * conv.groups})}, {DType::F32, result});
  }

 private:
  std::mt19937 engine_{static_cast<unsigned>(GTEST_FLAG_GET(random_seed))};
};

INSTANTIATE_TEST_SUITE_P(, RandomGraphs, testing::Values(Target::Cpu, Target::Cuda), target_name);

TEST_P(RandomGraphs, ChainsOfMaps) {
  for (int chain = 0; chain < chain_count(); ++chain) {
    ValueId x = reduced(source());
    for (std::int64_t steps = between(0, 4); steps > 0; --steps) {
      const std::int64_t kind = between(0, 3);
      x = kind == 0 ? reduced(x) : kind == 1 ? computed(x) : moved(x);
    }
    expect("chain " + std::to_string(chain), x, kSum);
  }
  check();
}

TEST_P(RandomGraphs, Convolutions) {
  for (int chain = 0; chain < chain_count(); ++chain) {
    const ValueId x = convolution();
    expect("convolution " + std::to_string(chain), between(0, 1) == 0 ? moved(x) : sum_of(x, random(build.shape(x))),
           kSum);
  }
  check();
}

}  // namespace
}  // namespace smelt::backends

#include "schedule/access.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "ir/builder.hpp"
#include "schedule/dependencies.hpp"
#include "smelt/error.hpp"

namespace smelt::schedule {
namespace {

std::set<std::int64_t> bytes_of(const Access& access) {
  std::set<std::int64_t> bytes;
  for (std::int64_t i = 0; i < access.counts[0].constant(); ++i) {
    for (std::int64_t j = 0; j < access.counts[1].constant(); ++j) {
      const std::int64_t start = (access.start + access.strides[0] * i + access.strides[1] * j).constant();
      for (std::int64_t byte = 0; byte < access.run.constant(); ++byte) bytes.insert(start + byte);
    }
  }
  return bytes;
}

TEST(Access, WhatIsProvedDisjointIs) {
  std::mt19937 random(1);
  const auto upto = [&](unsigned most) { return static_cast<std::int64_t>(random() % (most + 1)); };
  const auto any = [&] {
    return Access{0, true, upto(40), 1 + upto(5), {1 + upto(3), upto(3)}, {8 * upto(4), 2 * upto(8)}};
  };
  int interleaved = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Access a = any();
    const Access b = any();
    if (!are_disjoint(a, b)) continue;
    const std::set<std::int64_t> first = bytes_of(a);
    const std::set<std::int64_t> second = bytes_of(b);
    for (const std::int64_t byte : second) ASSERT_FALSE(first.contains(byte)) << trial;
    if (!first.empty() && !second.empty())
      interleaved += *first.rbegin() > *second.begin() && *second.rbegin() > *first.begin();
  }
  EXPECT_GT(interleaved, 100);
}

// Two kernels write 2 and 6 channels of pixels whose number is free, and a third reads them all.
class Pieces : public ::testing::Test {
 protected:
  Pieces() {
    ir::Graph graph;
    ir::Builder builder(graph);
    const auto negated = [&](ir::ValueId x) {
      return builder.map(DType::F32, builder.shape(x),
                         [&](ir::BodyBuilder& b, const ir::Index& at) { return -b.load(x, at); });
    };
    const auto piece = [&](std::int64_t channels) {
      return negated(builder.input({DType::F32, {ir::Expr::symbol(0), channels}}));
    };
    graph.outputs = {negated(builder.concat({piece(2), piece(6)}, 1))};
    schedule_ = assign_layouts(std::move(graph), {});
    for (const ir::Node& node : schedule_.graph.nodes) stated_.push_back(accesses_of(schedule_, node));
  }

  Dependencies order() const {
    return find_dependencies(schedule_, plan_memory(schedule_, {5}), find_clashes(schedule_, stated_), {0, 1, 2});
  }

  Schedule schedule_;
  std::vector<std::vector<Access>> stated_;
};

TEST_F(Pieces, AreWrittenSideBySide) { EXPECT_EQ(order(), (Dependencies{{}, {}, {1, 0}})); }

TEST_F(Pieces, AStoreOfWholeUnitsIntoTheNeighbourFailsTheBuild) {
  Access spill = stated_[0].back();
  spill.counts[1] = 4;
  stated_[0].push_back(spill);
  EXPECT_THROW(order(), Error);
}

TEST_F(Pieces, AKernelThatReadsMoreIsWaitedFor) {
  stated_[0].push_back(stated_[2].front());
  EXPECT_EQ(order(), (Dependencies{{}, {0}, {1}}));
}

}  // namespace
}  // namespace smelt::schedule

// What the tools read from /proc and /sys, on a tree of files made here.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "tools/timing/gpu_status.hpp"
#include "tools/timing/room.hpp"

namespace smelt::tools {
namespace {

namespace fs = std::filesystem;

class SystemFiles : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const fs::path& file, const char* text) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  const fs::path root = fs::path(testing::TempDir()) / ("smelt-system-" + std::to_string(getpid()));
};

TEST_F(SystemFiles, TheTightestControlGroupDecidesTheRoom) {
  write("proc/meminfo", "MemTotal:  9000 kB\nMemAvailable:    8000 kB\n");
  EXPECT_EQ(host_room(root).bytes, 8000U * 1024);

  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  write("sys/fs/cgroup/outer/memory.max", "5000\n");
  write("sys/fs/cgroup/outer/memory.current", "3000\n");
  write("sys/fs/cgroup/outer/memory.stat", "active_file 70\ninactive_file 500\n");
  EXPECT_EQ(host_room(root).bytes, 2570U);
  EXPECT_EQ(host_room(root).source, "the control group's limit");
}

TEST_F(SystemFiles, AContainerSeesItsOldStyleGroupAtTheTop) {
  write("proc/self/cgroup", "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4100\n");
  EXPECT_EQ(host_room(root).bytes, 0U);
}

TEST_F(SystemFiles, AJetsonTellsItsPowerModeAndClock) {
  GpuStatus status{.name = "Orin"};
  read_jetson(root, status);
  EXPECT_NE(to_string(status).find("unknown"), std::string::npos);

  write("var/lib/nvpmodel/status", "pmode:0001 fmode:quiet");
  write("etc/nvpmodel.conf",
        "# < POWER_MODEL ID=1 NAME=old >\n< POWER_MODEL ID=1 NAME=15W >\n< POWER_MODEL ID=2 NAME=30W >\n");
  write("sys/class/devfreq/15340000.vic/cur_freq", "1000000\n");
  write("sys/class/devfreq/17000000.gpu/max_freq", "612000000\n");
  for (const char* hertz : {"612000000", "306000000"}) {
    write("sys/class/devfreq/17000000.gpu/cur_freq", hertz);
    read_jetson(root, status);
  }
  EXPECT_EQ(to_string(status), "Orin, mode 15W, clock 306 to 612 of 612 MHz");
}

}  // namespace
}  // namespace smelt::tools

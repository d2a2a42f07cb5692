#include <map>
#include <vector>

#include "backends/cpu/map/tile_program.hpp"
#include "backends/cpu/simd/simd.hpp"

namespace smelt::backends::cpu {
namespace {

struct Placed {
  const Step* step;
  const std::vector<Step>* level;
  std::int64_t columns;
};

void list_steps(const TileProgram& program, const Nest& nest, std::vector<Placed>& steps) {
  for (const std::vector<Step>& level : nest.levels) {
    for (const Step& step : level) {
      if (step.kind == Step::Kind::Reduce) {
        list_steps(program, program.nests[step.operand], steps);
      } else {
        steps.push_back({&step, &level, nest.columns.count});
      }
    }
  }
}

struct Life {
  const std::vector<Step>* level = nullptr;
  const Step* last_reader = nullptr;
  bool outlives_level = false;  ///< An inner loop reads it again and again.
  std::int64_t bytes = 0;
  std::int64_t lane_bytes = 0;
};

std::vector<Life> lives_of(const std::vector<Placed>& steps, std::int64_t rows) {
  std::vector<Life> lives;
  for (const auto& [step, level, columns] : steps) {
    for (const int arg : step->args) {
      if (arg == kNoRegister) continue;
      lives[arg].last_reader = step;
      lives[arg].outlives_level |= lives[arg].level != level;
    }
    if (step->result == kNoRegister) continue;
    if (step->result >= std::ssize(lives)) lives.resize(step->result + 1);
    Life& life = lives[step->result];
    if (life.level != nullptr) continue;
    const std::int64_t lanes = step->span == Span::One ? 1 : rows * (step->span == Span::Tile ? columns : 1);
    life = {.level = level,
            .bytes = round_up(lanes, kVectorLanes) * lane_bytes(step->type),
            .lane_bytes = lane_bytes(step->type)};
  }
  return lives;
}

}  // namespace

void place_registers(TileProgram& program) {
  std::vector<Placed> steps;
  list_steps(program, program.nests[0], steps);
  std::vector<Life> lives = lives_of(steps, program.rows.count);
  program.offsets.assign(lives.size(), -1);
  std::map<std::int64_t, std::vector<std::int64_t>> free_by_size;

  const auto release_args = [&](const Step& step) {
    for (const int arg : step.args) {
      if (arg == kNoRegister || lives[arg].outlives_level || lives[arg].last_reader != &step) continue;
      free_by_size[lives[arg].bytes].push_back(program.offsets[arg]);
      lives[arg].last_reader = nullptr;
    }
  };
  for (const Placed& placed : steps) {
    const Step& step = *placed.step;
    // A result may overwrite an argument lane by lane. A wider lane would overwrite the next before it is read.
    const auto is_narrower = [&](int arg) {
      return arg != kNoRegister && lives[arg].lane_bytes < lane_bytes(step.type);
    };
    const bool in_place = step.kind == Step::Kind::Compute && !ir::is_reduction(step.signature.op) &&
                          std::ranges::none_of(step.args, is_narrower);
    if (in_place) release_args(step);
    if (step.result != kNoRegister && program.offsets[step.result] < 0) {
      const std::int64_t bytes = lives[step.result].bytes;
      std::vector<std::int64_t>& free = free_by_size[bytes];
      if (free.empty()) {
        free.push_back(program.register_bytes);
        program.register_bytes += bytes;
      }
      program.offsets[step.result] = free.back();
      free.pop_back();
    }
    release_args(step);
  }
}

}  // namespace smelt::backends::cpu

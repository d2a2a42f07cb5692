#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/gemm/blocks.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/packed_weights.hpp"
#include "backends/cpu/threads.hpp"
#include "passes/analysis/exact_weights.hpp"

// F(4x4, 3x3): each 4x4 tile of the output comes from 36 products of transformed pixels and filters, not from 144.
namespace smelt::backends::cpu {
namespace {

constexpr std::int64_t kSide = 4;
constexpr std::int64_t kWindow = 6;
// With fewer tiles the fourfold weights cost more to fetch than is saved; with fewer channels the transforms do.
constexpr std::int64_t kFewestTiles = 12;
constexpr std::int64_t kFewestChannels = 16;
constexpr std::int64_t kMostBlockTiles = 96;
// An output's rounding error follows the largest pixel of its tile. So the tile may have only this many times the
// energy of the output's own window, which keeps that error near 4e-5 of the output at worst.
constexpr float kMostContrast = 64 * 64;

/// One bit for each output of a tile.
using Outputs = std::bitset<kSide * kSide>;

// The filter's polynomial at each point, divided by the product of that point's distances to the others.
std::array<double, kWindow> filter_to_points(double g0, double g1, double g2) {
  constexpr double kNear = kWinogradNear;
  constexpr double kFar = kWinogradFar;
  const auto at = [&](double x, double other) {
    return (g0 + x * (g1 + x * g2)) * (0.5 / (x * x * (x * x - other * other)));
  };
  return {g0 * (1 / (kNear * kNear * kFar * kFar)),
          at(kNear, kFar),
          at(-kNear, kFar),
          at(kFar, kNear),
          at(-kFar, kNear),
          g2};
}

// Writes point i to `to[i * step]`.
void transform_filter(const float* filter, std::int64_t row_step, std::int64_t column_step, float* to,
                      std::int64_t step) {
  std::array<std::array<double, kWindow>, 3> half{};
  for (auto& row : half) {
    row = filter_to_points(filter[0], filter[column_step], filter[2 * column_step]);
    filter += row_step;
  }
  for (std::int64_t x = 0; x < kWindow; ++x) {
    const std::array column = filter_to_points(half[0][x], half[1][x], half[2][x]);
    for (std::int64_t y = 0; y < kWindow; ++y) to[(y * kWindow + x) * step] = static_cast<float>(column[y]);
  }
}

// One matrix of panels for each point.
Tensor pack_filters(const Site& site, const View& filters) {
  const MatrixKernels& kernels = matrix_kernels();
  const std::int64_t inputs = filters.dims[1];
  const std::int64_t padded = round_up(filters.dims[0], kernels.lanes);
  const Tensor packed(DType::F32, {kWinogradPoints, padded, inputs});
  const auto* source = filters.data<const float>({site.constants});
  parallel_ranges(threads_to_pack(site.threads, packed.element_count()), ceil_div(padded, kernels.panel_columns),
                  [&](int, std::int64_t begin, std::int64_t end) {
                    // Written in place, the points would all fall in one set of the cache.
                    std::vector<float> staged(kWinogradPoints * kernels.panel_columns);
                    for (std::int64_t panel = begin; panel < end; ++panel) {
                      const std::int64_t first = panel * kernels.panel_columns;
                      const std::int64_t width = std::min(kernels.panel_columns, padded - first);
                      std::ranges::fill(staged, 0.F);
                      for (std::int64_t input = 0; input < inputs; ++input) {
                        for (std::int64_t i = 0; i < std::min(width, filters.dims[0] - first); ++i) {
                          transform_filter(source + (first + i) * filters.strides[0] + input * filters.strides[1],
                                           filters.strides[2], filters.strides[3], &staged[i], width);
                        }
                        for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
                          std::copy_n(
                              &staged[point * width], width,
                              static_cast<float*>(packed.data()) + (point * padded + first) * inputs + input * width);
                        }
                      }
                    }
                  });
  return packed;
}

// The energy of each input channel's weights, as a share of the greatest. A strong channel with weak weights adds
// little to the outputs, and must not hide a bright pixel in another.
Tensor importances_of(const Site& site, const View& filters) {
  const auto* source = filters.data<const float>({site.constants});
  std::vector<double> energies(filters.dims[1]);
  for (std::int64_t output = 0; output < filters.dims[0]; ++output) {
    for (std::int64_t input = 0; input < filters.dims[1]; ++input) {
      const float* filter = source + output * filters.strides[0] + input * filters.strides[1];
      double energy = 0;
#pragma GCC unroll 9
      for (std::int64_t tap = 0; tap < 9; ++tap) {
        const double weight = filter[tap / 3 * filters.strides[2] + tap % 3 * filters.strides[3]];
        energy += weight * weight;
      }
      energies[input] += energy;
    }
  }
  const Tensor shares(DType::F32, {filters.dims[1]});
  std::ranges::transform(energies, shares.elements<float>().begin(), [greatest = std::ranges::max(energies)](double x) {
    return static_cast<float>(x / greatest);
  });
  return shares;
}

std::int64_t tile_count(const View& output) {
  return output.dims[0] * ceil_div(output.dims[2], kSide) * ceil_div(output.dims[3], kSide);
}

// Small filters stay in the cache beside a short block; large ones must serve many tiles for each fetch.
std::int64_t block_tiles(const View& filters) {
  const std::int64_t pairs = filters.dims[0] * filters.dims[1];
  return pairs <= 32 * 32 ? kMostBlockTiles / 4 : pairs <= 128 * 128 ? kMostBlockTiles / 2 : kMostBlockTiles;
}

class WinogradKernel : public Kernel {
 public:
  WinogradKernel(const Site& site, const AnchorProblem& problem, Destination destination,
                 std::unique_ptr<Kernel> direct)
      : problem_(problem),
        destination_(std::move(destination)),
        direct_(std::move(direct)),
        inputs_(problem.input.dims[1]),
        blocks_(1, tile_count(problem.output), destination_.columns(), inputs_ * kWinogradPoints,
                block_tiles(problem.weights), site.threads),
        filters_(
            site.packed_weights.get(problem.weights, "winograd", [&] { return pack_filters(site, problem.weights); })),
        importances_(site.packed_weights.get(problem.weights, "importances",
                                             [&] { return importances_of(site, problem.weights); })),
        zeros_(inputs_) {
    for (std::int64_t i = 0; i < kWinogradPoints; ++i) {
      offsets_[i] = i / kWindow * problem.input.strides[2] + i % kWindow * problem.input.strides[3];
    }
  }

  void run(const Memory& memory) const override {
    std::atomic<bool> is_accurate = true;
    const auto run_blocks = [&](int thread, std::int64_t begin, std::int64_t end) {
      float* scratch = static_cast<float*>(static_cast<void*>(memory.scratch)) + thread * scratch_floats();
      for (std::int64_t i = begin; i < end && is_accurate; ++i) {
        if (!run_block(memory, blocks_[i], scratch)) is_accurate = false;
      }
    };
    parallel_ranges(blocks_.threads(), blocks_.count(), run_blocks);
    // The transforms spread a NaN, an infinity or the rounding error of a huge pixel over a whole tile.
    if (!is_accurate) direct_->run(memory);
  }

  std::size_t scratch_bytes() const override {
    return std::max<std::size_t>(blocks_.threads() * scratch_floats() * sizeof(float), direct_->scratch_bytes());
  }
  std::string tactic() const override { return "Winograd"; }

 private:
  struct Corner {
    std::int64_t image;
    std::int64_t y;
    std::int64_t x;
  };

  // An odd number of cache lines apart, the points' matrices fall in different sets.
  std::int64_t point_step() const {
    return round_up(blocks_.most_rows() * std::max(inputs_, blocks_.most_columns()), 32) + 16;
  }
  std::int64_t scratch_floats() const {
    return (kWinogradPoints + 1) * point_step() + kSide * kSide * blocks_.most_columns();
  }

  Corner corner_of(std::int64_t tile) const {
    const std::int64_t down = ceil_div(problem_.output.dims[2], kSide);
    const std::int64_t across = ceil_div(problem_.output.dims[3], kSide);
    return {tile / across / down, tile / across % down * kSide, tile % across * kSide};
  }

  WinogradTile tile_at(const Memory& memory, const Corner& corner) const {
    const View& input = problem_.input;
    const std::int64_t top = corner.y - problem_.pads[0];
    const std::int64_t left = corner.x - problem_.pads[1];
    const std::int64_t first = corner.image * input.strides[0] + top * input.strides[2] + left * input.strides[3];
    const bool is_inside = top >= 0 && top + kWindow <= input.dims[2] && left >= 0 && left + kWindow <= input.dims[3];
    const float* image = input.data<float>(memory);
    WinogradTile tile;  // NOLINT(*-member-init): all of it is written below
    tile.importances = static_cast<const float*>(importances_.data());
    tile.next = kSide * input.strides[3];
    if (is_inside) {
#pragma omp simd
      for (std::int64_t i = 0; i < kWinogradPoints; ++i) tile.pixels[i] = image + (first + offsets_[i]);
      return tile;
    }
    for (std::int64_t y = top, i = 0; y < top + kWindow; ++y) {
      for (std::int64_t x = left; x < left + kWindow; ++x, ++i) {
        const bool is_pixel = y >= 0 && y < input.dims[2] && x >= 0 && x < input.dims[3];
        tile.pixels[i] = is_pixel ? image + (first + offsets_[i]) : zeros_.data();
      }
    }
    return tile;
  }

  // The outputs whose windows hold only zeros. Nothing if the tile's `total` energy drowns another window, or one of
  // the rims that it shares with its neighbours: a bright spot in the middle reaches every window, if only with its
  // edge.
  std::optional<Outputs> blank_outputs(const WinogradTile& tile, float total, const Corner& corner) const {
    if (!std::isfinite(total)) return std::nullopt;
    const auto energy_at = [&](std::int64_t i) { return kernels_.energy(tile.pixels[i], tile.importances, inputs_); };
    const std::int64_t height = std::min(kSide, problem_.output.dims[2] - corner.y);
    const std::int64_t width = std::min(kSide, problem_.output.dims[3] - corner.x);
    // Every window and rim holds one of four pixels, which nearly always settle it.
    const std::array samples{kWindow + 1, kWindow + width, height * kWindow + 1, height * kWindow + width};
    Outputs blank;
    if (std::ranges::all_of(samples, [&](std::int64_t i) { return energy_at(i) * kMostContrast >= total; }))
      return blank;

    std::array<float, kWinogradPoints> energies{};
    for (std::int64_t i = 0; i < kWinogradPoints; ++i) energies[i] = energy_at(i);
    const auto energy_in = [&](std::int64_t top, std::int64_t left, std::int64_t rows, std::int64_t columns) {
      float sum = 0;
      for (std::int64_t y = top; y < top + rows; ++y) {
        for (std::int64_t x = left; x < left + columns; ++x) sum += energies[y * kWindow + x];
      }
      return sum;
    };
    const auto is_drowned = [&](float energy) { return energy > 0 && energy * kMostContrast < total; };
    const std::array rims{energy_in(0, 0, 2, width + 2), energy_in(height, 0, 2, width + 2),
                          energy_in(0, 0, height + 2, 2), energy_in(0, width, height + 2, 2)};
    if (std::ranges::any_of(rims, is_drowned)) return std::nullopt;
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t x = 0; x < width; ++x) {
        const float window = energy_in(y, x, 3, 3);
        if (is_drowned(window)) return std::nullopt;
        blank[y * kSide + x] = window == 0;
      }
    }
    return blank;
  }

  void finish_tile(const Corner& corner, Rows<const float> pixels, std::int64_t columns, const Finish& finish) const {
    const std::int64_t height = problem_.output.dims[2];
    const std::int64_t width = problem_.output.dims[3];
    for (std::int64_t i = 0; i < std::min(kSide, height - corner.y); ++i) {
      kernels_.finish(pixels.from(i * kSide, 0), std::min(kSide, width - corner.x), columns,
                      finish.from((corner.image * height + corner.y + i) * width + corner.x, 0));
    }
  }

  bool run_block(const Memory& memory, const Blocks::Block& block, float* scratch) const {
    const std::int64_t outputs = round_up(block.columns, kernels_.lanes);
    // A point's products take the place of the samples of the point before, which are still in the cache.
    const Rows<float> products{scratch, point_step()};
    const Rows<float> samples = products.from(1, 0);
    float* pixels = samples.at(kWinogradPoints, 0);
    std::array<Outputs, kMostBlockTiles> blanks{};
    for (std::int64_t i = 0; i < block.rows; ++i) {
      const Corner corner = corner_of(block.row + i);
      const WinogradTile tile = tile_at(memory, corner);
      const float energy = kernels_.winograd_input(tile, inputs_, samples.from(0, i * inputs_));
      const std::optional<Outputs> blank = blank_outputs(tile, energy, corner);
      if (!blank) return false;
      blanks.at(i) = *blank;
    }
    const bool reuses_filters = tile_count(problem_.output) > kMostBlockTiles;
    const auto panels_of = [&](std::int64_t point) {
      return static_cast<const float*>(filters_.data()) + (point * filters_.shape()[1] + block.column) * inputs_;
    };
    for (std::int64_t point = 0; point < kWinogradPoints; ++point) {
      kernels_.multiply({.left = {samples.at(point, 0), inputs_},
                         .panels = panels_of(point),
                         .rows = block.rows,
                         .depth = inputs_,
                         .columns = outputs,
                         .next_left = samples.at(point + 1, 0),
                         .next_panels = panels_of((point + 1) % kWinogradPoints),
                         .reuses_panels = reuses_filters},
                        {{products.at(point, 0), outputs}});
    }
    const Finish finish = destination_.finish(memory).from(0, block.column);
    for (std::int64_t i = 0; i < block.rows; ++i) {
      if (!kernels_.winograd_output({products.at(0, i * outputs), products.step}, outputs, {pixels, outputs}))
        return false;
      for (std::int64_t output = 0; blanks[i].any() && output < kSide * kSide; ++output) {
        if (blanks[i][output]) std::fill_n(pixels + output * outputs, outputs, 0.F);
      }
      finish_tile(corner_of(block.row + i), {pixels, outputs}, block.columns, finish);
    }
    return true;
  }

  const MatrixKernels& kernels_ = matrix_kernels();
  AnchorProblem problem_;
  Destination destination_;
  std::unique_ptr<Kernel> direct_;
  std::int64_t inputs_;
  Blocks blocks_;
  Tensor filters_;
  Tensor importances_;
  std::vector<float> zeros_;
  std::array<std::int64_t, kWinogradPoints> offsets_{};  ///< Of a tile's pixels from its first.
};

bool has_exact_filters(const Site& site, const View& filters) {
  const Tensor* tensor = site.schedule.graph.constant(site.schedule.buffers[filters.buffer].source);
  return passes::has_exact_weights(*tensor);
}

bool gains(const Site& site, const AnchorProblem& problem) {
  const Dims& filters = problem.weights.dims;
  const Dims ones{1, 1};
  if (problem.conv == nullptr || problem.conv->strides != ones || problem.conv->dilations != ones) return false;
  const std::int64_t tiles = tile_count(problem.output);
  const std::int64_t pixels = element_count(problem.output.dims) / filters[0];
  return filters[2] == 3 && filters[3] == 3 && site.is_constant(problem.weights) && tiles >= kFewestTiles &&
         pixels >= tiles * kSide * kSide / 2 && std::min(filters[0], filters[1]) >= kFewestChannels &&
         filters[1] % matrix_kernels().lanes == 0 && !has_exact_filters(site, problem.weights);
}

}  // namespace

std::unique_ptr<Kernel> make_winograd_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  std::optional<Destination> destination = gains(site, problem) ? Destination::of(problem, ops) : std::nullopt;
  if (!destination) return nullptr;
  return std::make_unique<WinogradKernel>(site, problem, std::move(*destination),
                                          make_gemm_kernel(site, problem, ops, /*keeps_panels=*/false));
}

}  // namespace smelt::backends::cpu

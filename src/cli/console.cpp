#include "cli/console.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "tools/text.hpp"

namespace smelt::cli {
namespace {

using tools::printable;

constexpr std::string_view kEraseLine = "\r\x1b[K";
std::atomic<bool> progress_is_shown = false;

void write(std::FILE* stream, std::string_view text) { std::fwrite(text.data(), 1, text.size(), stream); }

std::size_t width_of(std::string_view cell) { return tools::code_points(printable(cell)).size(); }

}  // namespace

void print(std::string_view line) { write(stdout, printable(line) + '\n'); }

void print_table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), width_of(row[i]));
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += "  " + (alignment[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    print(line.erase(line.find_last_not_of(' ') + 1));
  }
}

void notice(std::string_view text) {
  clear_progress();
  write(stderr, "smelt: " + printable(text) + '\n');
}

void report_error(std::string_view message) {
  clear_progress();
  std::string text = "smelt: error: ";
  while (!message.empty()) {
    const std::string_view line = message.substr(0, message.find('\n'));
    text += printable(line) + '\n';
    message.remove_prefix(std::min(line.size() + 1, message.size()));
  }
  write(stderr, text);
}

void show_progress(const Progress& progress) {
  const char* const terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return;
  const std::string count = progress.total > 0 ? fmt::format(" {}/{}", progress.done, progress.total) : "";
  write(stderr, fmt::format("{}{}{}...", kEraseLine, printable(progress.stage), count));
  progress_is_shown = true;
}

void clear_progress() {
  if (progress_is_shown.exchange(false)) write(stderr, kEraseLine);
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

}  // namespace smelt::cli

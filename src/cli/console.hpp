#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "smelt/options.hpp"

// All output goes through here, which escapes whatever a terminal would obey: names come from untrusted models.
namespace smelt::cli {

/// Writes one line to standard output.
void print(std::string_view line = {});
/// Writes each line of `text`.
void print_lines(std::string_view text);

using Row = std::vector<std::string>;
/// Prints indented, aligned columns. `alignment` has 'l' or 'r' for each.
void print_table(const std::vector<Row>& rows, std::string_view alignment);

/// Writes one line to standard error.
void notice(std::string_view text);
/// Writes a message of any number of lines to standard error.
void report_error(std::string_view message);

/// Redraws the status line, if standard error is a terminal.
void show_progress(const Progress& progress);
void clear_progress();

}  // namespace smelt::cli

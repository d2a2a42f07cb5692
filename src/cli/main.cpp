#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/fail.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/exec/exec.hpp"

int main(int argc, char** argv) {
  using namespace smelt;
  const std::vector<std::string> words(argv, argv + argc);
  // A link that takes trtexec's place needs no change to a script at all.
  const std::string name = words.empty() ? "" : std::filesystem::path(words[0]).filename().string();
  if (name == "smeltexec" || name == "trtexec") return cli::exec::run(words, 1);
  if (words.size() > 1 && words[1] == "exec") return cli::exec::run(words, 2);
  try {
    const cli::Arguments arguments = cli::parse_arguments(argc, argv);
    if (arguments.verb != nullptr) arguments.verb(arguments);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      fail(ErrorKind::File, "cannot write to standard output: {}", std::strerror(errno));
    }
    return 0;
  } catch (const Error& error) {
    cli::report_error(error.what());
    return error.kind() == ErrorKind::Usage ? 2 : 1;
  } catch (const std::bad_alloc&) {
    cli::report_error("out of memory; try smaller shapes");
  } catch (const std::exception& error) {
    cli::report_error(error.what());
  }
  return 1;
}

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/fail.hpp"
#include "cli/arguments.hpp"
#include "cli/console.hpp"

int main(int argc, char** argv) {
  using namespace smelt;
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

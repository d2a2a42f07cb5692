#include "base/boundary.hpp"

#include <new>

#include "base/text.hpp"
#include "smelt/error.hpp"

namespace smelt {

void rethrow_for_caller() {
  try {
    throw;
  } catch (const Error& error) {
    std::string message;
    for (const std::string_view line : lines_of(error.what()))
      message += (message.empty() ? "" : "\n") + printable(line);
    if (message == error.what()) throw;
    throw Error(error.kind(), message);
  } catch (const std::bad_alloc&) {
    throw Error(ErrorKind::Memory, "out of host memory. Free some, or use smaller shapes");
  }
}

}  // namespace smelt

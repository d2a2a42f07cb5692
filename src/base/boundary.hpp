#pragma once

namespace smelt {

/// Call it in a handler, where work returns to the library's caller. An error goes on with escapes in place of whatever
/// a terminal would obey, as it may quote a model's names, and a failed allocation becomes one of the kind `Memory`.
[[noreturn]] void rethrow_for_caller();

}  // namespace smelt

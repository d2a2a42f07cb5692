# Takes about two fifths off a cold build. It is off by default, as ccache and clang-tidy do better without it.
set(common <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric> <ranges> <set>
  <sstream> <unordered_map> <fmt/format.h>)
target_precompile_headers(smelt PRIVATE ${common} src/base/fail.hpp src/ir/builder.hpp)
target_precompile_headers(smelt_tools PRIVATE ${common} include/smelt/engine.hpp)
target_precompile_headers(smelt_cli PRIVATE ${common} include/smelt/engine.hpp)
if(SMELT_BUILD_TESTS)
  get_target_property(programs cpp_tests MANUALLY_ADDED_DEPENDENCIES)
  foreach(program ${programs})
    target_precompile_headers(${program} PRIVATE ${common} <gtest/gtest.h>)
  endforeach()
endif()

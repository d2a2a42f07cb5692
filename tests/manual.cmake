# Copies each C++ example of docs/extending.md into a file of its own, for passes/manual_test.cpp.
set(page ${PROJECT_SOURCE_DIR}/docs/extending.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} rest)
set(number 0)
while(rest MATCHES "```cpp\n([^`]*)```(.*)")
  set(example "${CMAKE_MATCH_1}")
  set(rest "${CMAKE_MATCH_2}")
  file(CONFIGURE OUTPUT manual/extending_${number}.inc CONTENT "@example@" @ONLY)
  math(EXPR number "${number} + 1")
endwhile()
set_source_files_properties(
  passes/manual_test.cpp PROPERTIES COMPILE_OPTIONS "-I${CMAKE_CURRENT_BINARY_DIR}/manual;-idirafter${PROTOZERO_INCLUDE_DIR}")

find_package(nlohmann_json REQUIRED)
target_link_libraries(${layer} PRIVATE nlohmann_json::nlohmann_json)
smelt_layer_links(resolv) # glibc keeps base64 there
# Only this file gets the number, so that a new one does not rebuild the whole layer.
set_source_files_properties(
  engine.cpp TARGET_DIRECTORY ${layer} PROPERTIES COMPILE_DEFINITIONS SMELT_VERSION="${PROJECT_VERSION}")

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
# The engine cache's key changes with any file of the library, so that no build is given another's engines.
file(GLOB_RECURSE library_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h* ${PROJECT_SOURCE_DIR}/src/*.*)
list(FILTER library_files EXCLUDE REGEX "/src/(cli(/exec|/report)?|tools(/[a-z_]+)?)/[^/]*$")
list(JOIN library_files "\n" listed)
file(CONFIGURE OUTPUT ${generated}/library_files.txt CONTENT "@listed@\n" @ONLY)
add_custom_command(
  OUTPUT ${generated}/compiler_identity.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${generated}/compiler_identity.cpp -DSOURCE_LIST=${generated}/library_files.txt
          "-DTOOLCHAIN=${PROJECT_VERSION} ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/cache/compiler_identity.cmake
  DEPENDS ${library_files} ${generated}/library_files.txt
  VERBATIM)
add_library(smelt_identity OBJECT ${generated}/compiler_identity.cpp)
target_sources(smelt PRIVATE $<TARGET_OBJECTS:smelt_identity>)

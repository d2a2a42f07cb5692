find_program(SMELT_FLATC flatc REQUIRED)
find_path(SMELT_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/engine_generated.h
  COMMAND ${SMELT_FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/file/engine.fbs
  DEPENDS file/engine.fbs)
add_custom_target(smelt_engine_schema DEPENDS ${generated}/engine_generated.h)
add_dependencies(smelt smelt_engine_schema)

smelt_add_sources(smelt *.cpp cache/*.cpp file/*.cpp plugins/*.cpp)
target_link_libraries(smelt PRIVATE ${CMAKE_DL_LIBS})
# Only these files get the extra flags, so that a new version number does not rebuild the whole library.
set_source_files_properties(
  file/read.cpp file/write.cpp TARGET_DIRECTORY smelt
  PROPERTIES COMPILE_OPTIONS "-isystem${generated};-idirafter${SMELT_FLATBUFFERS_INCLUDE_DIR}")
set_source_files_properties(
  engine.cpp TARGET_DIRECTORY smelt PROPERTIES COMPILE_DEFINITIONS SMELT_VERSION="${PROJECT_VERSION}")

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

# NVTX is headers alone. They come with a CUDA toolkit or from PyPI.
find_path(SMELT_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${SMELT_nvrtc_DIR} PATHS $ENV{CUDA_HOME} /usr/local/cuda
          PATH_SUFFIXES include)
if(NOT SMELT_NVTX_DIR)
  message(FATAL_ERROR "nvtx3/nvToolsExt.h was not found. Install a CUDA toolkit, or run: pip install 'nvidia-nvtx==13.0.*'")
endif()
set_source_files_properties(nvtx.cpp TARGET_DIRECTORY smelt PROPERTIES COMPILE_OPTIONS -isystem${SMELT_NVTX_DIR})

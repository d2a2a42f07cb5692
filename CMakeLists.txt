cmake_minimum_required(VERSION 3.22)
project(smelt VERSION 0.1.0 LANGUAGES CXX)

option(SMELT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SMELT_PRECOMPILE "Precompile the common headers" OFF)
option(SMELT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${SMELT_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Each folder of src/ adds its sources, and what they need, to this one library.
add_library(smelt STATIC)
add_library(smelt::smelt ALIAS smelt)
target_include_directories(smelt PUBLIC include PRIVATE src)
target_compile_features(smelt PUBLIC cxx_std_20)
target_link_libraries(smelt PRIVATE fmt::fmt Threads::Threads)

function(smelt_add_sources target)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
endfunction()

foreach(folder base ir reference onnx passes adapt quantize backends/cpu backends/cuda runtime tools cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
    add_subdirectory(src/${folder})
  endif()
endforeach()

add_subdirectory(integrations)
add_subdirectory(python)

if(SMELT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(SMELT_PRECOMPILE)
  include(cmake/precompile.cmake)
endif()

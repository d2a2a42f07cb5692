option(SMELT_ONEDNN "Use oneDNN for grouped and transposed convolutions on the CPU" ON)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy REQUIRED)

# A target of its own keeps OpenMP's and Highway's flags from the rest of the library.
add_library(smelt_cpu OBJECT)
smelt_add_sources(smelt_cpu *.cpp gemm/*.cpp map/*.cpp simd/*.cpp)
target_include_directories(smelt_cpu PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Each Highway target is one more pass of the compiler, and the kernels need vectors of a fixed size, which SVE lacks.
target_compile_definitions(smelt_cpu PRIVATE "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
set(libraries fmt::fmt OpenMP::OpenMP_CXX hwy::hwy)

if(SMELT_ONEDNN)
  # oneDNN's own package file would demand OpenCL, for a GPU runtime that is not used.
  find_path(SMELT_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
  find_library(SMELT_ONEDNN_LIBRARY dnnl)
  if(NOT SMELT_ONEDNN_INCLUDE_DIR OR NOT SMELT_ONEDNN_LIBRARY)
    message(FATAL_ERROR "oneDNN was not found. Install libdnnl-dev, or configure with -DSMELT_ONEDNN=OFF.")
  endif()
  target_sources(smelt_cpu PRIVATE onednn/onednn.cpp)
  target_include_directories(smelt_cpu SYSTEM PRIVATE ${SMELT_ONEDNN_INCLUDE_DIR})
  list(APPEND libraries ${SMELT_ONEDNN_LIBRARY})
else()
  target_sources(smelt_cpu PRIVATE onednn/absent.cpp)
endif()

target_link_libraries(smelt_cpu PRIVATE ${libraries})
target_sources(smelt PRIVATE $<TARGET_OBJECTS:smelt_cpu>)
foreach(library ${libraries})
  target_link_libraries(smelt INTERFACE $<LINK_ONLY:${library}>)
endforeach()

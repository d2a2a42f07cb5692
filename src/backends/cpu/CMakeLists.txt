option(SMELT_ONEDNN "Use oneDNN for grouped and transposed convolutions on the CPU" ON)

find_package(hwy REQUIRED)

# Each Highway target is one more pass of the compiler, and the kernels need vectors of a fixed size, which SVE lacks.
target_compile_definitions(${layer} PRIVATE "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
smelt_layer_links(OpenMP::OpenMP_CXX hwy::hwy)

if(SMELT_ONEDNN)
  # oneDNN's own package file would demand OpenCL, for a GPU runtime that is not used.
  find_path(SMELT_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
  find_library(SMELT_ONEDNN_LIBRARY dnnl)
  if(NOT SMELT_ONEDNN_INCLUDE_DIR OR NOT SMELT_ONEDNN_LIBRARY)
    message(FATAL_ERROR "oneDNN was not found. Install libdnnl-dev, or configure with -DSMELT_ONEDNN=OFF.")
  endif()
  target_include_directories(${layer} SYSTEM PRIVATE ${SMELT_ONEDNN_INCLUDE_DIR})
  smelt_layer_links(${SMELT_ONEDNN_LIBRARY})
  set(left_out onednn/absent.cpp)
else()
  set(left_out onednn/onednn.cpp)
endif()
set_source_files_properties(${left_out} TARGET_DIRECTORY ${layer} PROPERTIES HEADER_FILE_ONLY ON)

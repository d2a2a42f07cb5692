# Libraries under NVIDIA's names, with which the tests drive the measuring tools' GPU paths on any machine,
# and one that fills a disk.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
include_directories(SYSTEM ${SMELT_cudaTypedefs_DIR} ${SMELT_NVTX_DIR})

add_library(stand_in_driver SHARED driver.cpp)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
add_library(stand_in_nvml SHARED nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
add_library(full_disk MODULE full_disk.cpp)
add_library(nvtx_recorder MODULE nvtx_recorder.cpp)

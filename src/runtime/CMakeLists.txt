smelt_layer_links(${CMAKE_DL_LIBS})

# NVTX is headers alone. They come with a CUDA toolkit or from PyPI.
find_path(SMELT_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${SMELT_nvrtc_DIR} PATHS $ENV{CUDA_HOME} /usr/local/cuda
          PATH_SUFFIXES include)
if(NOT SMELT_NVTX_DIR)
  message(FATAL_ERROR "nvtx3/nvToolsExt.h was not found. Install a CUDA toolkit, or run: pip install 'nvidia-nvtx==13.0.*'")
endif()
set_source_files_properties(nvtx.cpp TARGET_DIRECTORY ${layer} PROPERTIES COMPILE_OPTIONS -isystem${SMELT_NVTX_DIR})

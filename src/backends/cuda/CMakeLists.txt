# Only headers are needed: the driver and NVRTC are loaded at run time. They come from a toolkit or from PyPI.
find_package(Python QUIET COMPONENTS Interpreter)
set(python_include_dirs "")
if(Python_Interpreter_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys; print(';'.join(p + '/nvidia/cu13/include' for p in sys.path), end='')"
    OUTPUT_VARIABLE python_include_dirs)
endif()
foreach(header cudaTypedefs nvrtc)
  find_path(SMELT_${header}_DIR ${header}.h HINTS ${python_include_dirs} PATHS $ENV{CUDA_HOME} /usr/local/cuda
            PATH_SUFFIXES include)
  if(NOT SMELT_${header}_DIR)
    message(FATAL_ERROR "${header}.h was not found. Install a CUDA toolkit (12.6 or later), or run\n"
                        "  ${Python_EXECUTABLE} -m pip install 'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-nvrtc==13.0.*'")
  endif()
  target_include_directories(${layer}_headers SYSTEM INTERFACE ${SMELT_${header}_DIR})
endforeach()
smelt_layer_links(${CMAKE_DL_LIBS})
# A board plans a saved engine again. Were its cost models to round otherwise, it could want kernels that the file lacks.
target_compile_options(${layer} PRIVATE -ffp-contract=off)

# The device headers travel inside the library, as text for NVRTC.
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS *.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_headers})
set(embedded "")
foreach(path ${device_headers})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND embedded "{\"${name}\", R\"smelt(${text})smelt\"},\n")
endforeach()
configure_file(device_headers.cpp.in device_headers.cpp @ONLY)
target_sources(${layer} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp)

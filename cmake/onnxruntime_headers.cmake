# Sets onnxruntime_headers to their folder, or to nothing. The library itself is never linked.
option(SMELT_FETCH_ONNXRUNTIME "Take ONNX Runtime's headers from conda-forge if they are not installed" ON)

find_path(SMELT_ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
          DOC "The folder with ONNX Runtime's headers, of version 1.24 or later")
set(headers ${SMELT_ONNXRUNTIME_INCLUDE_DIR})
set(obstacle "they were not found")
if(headers)
  file(STRINGS ${headers}/onnxruntime_c_api.h version REGEX "^#define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(version LESS 24)
    set(obstacle "those in ${headers} are older")
    set(headers "")
  endif()
endif()
find_package(Python QUIET COMPONENTS Interpreter)
if(NOT headers AND SMELT_FETCH_ONNXRUNTIME AND Python_Interpreter_FOUND)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/fetch_onnxruntime_headers.py
    OUTPUT_VARIABLE headers ERROR_VARIABLE obstacle OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_STRIP_TRAILING_WHITESPACE)
  set(obstacle "fetching them failed (${obstacle})")
endif()
if(NOT headers)
  message(WARNING "Leaving out the execution provider for ONNX Runtime, and comparisons with it. They need the headers of "
                  "version 1.24 or later, and ${obstacle}. Set SMELT_ONNXRUNTIME_INCLUDE_DIR, or run: pip install py-rattler")
endif()
set(onnxruntime_headers ${headers})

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
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/fetch_headers.py
    OUTPUT_VARIABLE headers ERROR_VARIABLE obstacle OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_STRIP_TRAILING_WHITESPACE)
  set(obstacle "fetching them failed (${obstacle})")
endif()
if(NOT headers)
  message(WARNING "Leaving out the execution provider for ONNX Runtime. It needs the headers of version 1.24 or later, and "
                  "${obstacle}. Set SMELT_ONNXRUNTIME_INCLUDE_DIR, or run: pip install py-rattler")
  return()
endif()

add_library(smelt_provider MODULE)
smelt_add_sources(smelt_provider *.cpp)
target_include_directories(smelt_provider SYSTEM PRIVATE ${headers} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(smelt_provider PRIVATE smelt_integrations)
smelt_export_only(smelt_provider ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(
  smelt_provider PROPERTIES OUTPUT_NAME onnxruntime_ep_smelt LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/smelt/lib)

install(TARGETS smelt_provider LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  install(TARGETS smelt_provider LIBRARY DESTINATION smelt/lib COMPONENT python)
endif()

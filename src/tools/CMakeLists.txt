find_library(MINIZIP_LIBRARY minizip REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/tokenizer.hpp REQUIRED)
find_package(nlohmann_json REQUIRED)

# Apart from the engine, so that a program that only runs models carries no code for tensor files or reports.
add_library(smelt_tools STATIC)
smelt_add_sources(smelt_tools *.cpp compare/*.cpp profile/*.cpp timing/*.cpp)
target_include_directories(smelt_tools PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(smelt_tools SYSTEM PRIVATE ${SMELT_cudaTypedefs_DIR})
target_include_directories(smelt_tools SYSTEM PRIVATE ${BOOST_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(smelt_tools PUBLIC smelt fmt::fmt PRIVATE ${MINIZIP_LIBRARY} nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
if(onnxruntime_headers)
  set_source_files_properties(compare/onnx_runtime.cpp PROPERTIES COMPILE_OPTIONS -isystem${onnxruntime_headers})
endif()

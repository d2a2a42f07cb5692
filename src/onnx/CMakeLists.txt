find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(smelt SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

smelt_add_sources(smelt *.cpp ops/*.cpp)

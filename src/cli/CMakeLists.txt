find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(smelt_cli)
smelt_add_sources(smelt_cli *.cpp)
target_link_libraries(smelt_cli PRIVATE smelt_tools CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(smelt_cli PROPERTIES OUTPUT_NAME smelt RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The fronts spend no time of their own, and optimising their template libraries triples their compile time.
target_compile_options(smelt_cli PRIVATE -O0)

install(TARGETS smelt_cli)

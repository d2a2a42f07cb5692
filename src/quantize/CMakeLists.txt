find_package(nlohmann_json REQUIRED)

smelt_add_sources(smelt *.cpp)
target_link_libraries(smelt PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

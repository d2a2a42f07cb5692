find_package(GTest REQUIRED)

# Tests spend their time in the library, so optimising them only slows the build.
add_compile_options(-O0)

# One program for each folder of tests, made of its own sources and those in support/.
add_library(smelt_test_support INTERFACE)
target_include_directories(smelt_test_support INTERFACE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(smelt_test_support INTERFACE smelt fmt::fmt GTest::gtest_main)

add_custom_target(cpp_tests)
foreach(folder base ir reference onnx passes schedule backends runtime tools)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
    add_executable(${folder}_test ${sources} ${support})
    target_link_libraries(${folder}_test PRIVATE smelt_test_support)
    add_test(NAME ${folder} COMMAND ${folder}_test)
    add_dependencies(cpp_tests ${folder}_test)
  endif()
endforeach()
target_link_libraries(tools_test PRIVATE smelt_tools)
include(manual.cmake)

# It sees only what a user's program does.
add_executable(run_model ${PROJECT_SOURCE_DIR}/examples/cpp/run_model.cpp)
target_link_libraries(run_model PRIVATE smelt::smelt)

add_executable(count_allocations programs/count_allocations.cpp)
target_link_libraries(count_allocations PRIVATE smelt_cxx ${CMAKE_DL_LIBS})
set_target_properties(count_allocations PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(fit_cost_model ${PROJECT_SOURCE_DIR}/bench/cost_model/fit.cpp)
target_link_libraries(fit_cost_model PRIVATE smelt_backends_cuda_headers smelt fmt::fmt)
# The constants in use must go on choosing well among these timings.
foreach(family ampere hopper)
  add_test(NAME ${family}_cost_model COMMAND fit_cost_model ${PROJECT_SOURCE_DIR}/bench/cost_model/${family}.tsv)
  set_tests_properties(${family}_cost_model PROPERTIES PASS_REGULAR_EXPRESSION "problems: [0-4]\\.[0-9]+% now")
endforeach()

add_subdirectory(fuzz)
add_subdirectory(simulator)
add_subdirectory(stand_ins)

cmake_minimum_required(VERSION 3.22)
project(run_model LANGUAGES CXX)

find_package(smelt REQUIRED)
add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE smelt::smelt)

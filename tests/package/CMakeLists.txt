# An outside project that uses the installed package.
cmake_minimum_required(VERSION 3.25)
project(outside CXX)
find_package(keyrow 0.1 REQUIRED)

add_executable(kernel ../../examples/registers/select.cpp)
target_link_libraries(kernel PRIVATE keyrow::reg)
add_executable(table ../../examples/table.cpp)
target_link_libraries(table PRIVATE keyrow::keyrow)
add_custom_target(run ALL COMMAND kernel COMMAND table)

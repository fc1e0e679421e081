# A small operator library on hotfuse, and a program that checks it against plain loops.
#   cmake -S . -B build -D CMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/check [cpu | cuda | cuda:N]
cmake_minimum_required(VERSION 3.16)
project(operators LANGUAGES CXX)

set(HOTFUSE_LIBRARY hotfuse::hotfuse CACHE STRING "hotfuse::hotfuse or hotfuse::static")
find_package(hotfuse 1.0 REQUIRED)

add_library(operators backend.cpp context.cpp)
target_compile_features(operators PUBLIC cxx_std_17)
target_link_libraries(operators PUBLIC ${HOTFUSE_LIBRARY} PRIVATE ${CMAKE_DL_LIBS})

add_executable(check check.cpp)
target_link_libraries(check PRIVATE operators)

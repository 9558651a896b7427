cmake_minimum_required(VERSION 3.25)
# The libraries are static, so the C++ compiler does the linking.
project(Prune LANGUAGES C CXX)

find_package(SparseOpt 0.1 REQUIRED)

add_executable(prune prune.c)
target_link_libraries(prune PRIVATE SparseOpt::CAPI)

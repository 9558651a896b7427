cmake_minimum_required(VERSION 3.25)
project(RunModel LANGUAGES C)

find_package(SparseOpt 0.1 REQUIRED COMPONENTS Runtime)
find_package(Threads REQUIRED)

add_executable(run-model run-model.c)
target_link_libraries(run-model PRIVATE SparseOpt::RuntimeC Threads::Threads)

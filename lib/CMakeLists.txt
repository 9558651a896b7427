add_subdirectory(Dialect/ASP/IR)
add_subdirectory(Runtime)

add_subdirectory(Dialect/ASP/IR)

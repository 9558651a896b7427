add_subdirectory(Conversion)
add_subdirectory(Dialect/ASP/IR)
add_subdirectory(Dialect/ASP/Transforms)
add_subdirectory(Codegen/Fusion)

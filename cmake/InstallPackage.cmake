# Installs the headers and the files that find_package reads, and describes the
# Debian package. Each target has installed itself (see AddSparseOpt.cmake).

include(CMakePackageConfigHelpers)

install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ DESTINATION include
  COMPONENT Development
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td
  PATTERN CMakeFiles EXCLUDE)
install(FILES LICENSE DESTINATION share/doc/sparse-opt RENAME copyright
  COMPONENT Development)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/sparse-opt
  COMPONENT Development)
install(DIRECTORY docs DESTINATION share/doc/sparse-opt COMPONENT Development)

set(package_dir lib/cmake/SparseOpt)
set(staged ${PROJECT_BINARY_DIR}/package)
get_property(parts GLOBAL PROPERTY SPARSE_OPT_PARTS)
list(REMOVE_DUPLICATES parts)
foreach(part IN LISTS parts)
  install(EXPORT SparseOpt${part}Targets NAMESPACE SparseOpt::
    DESTINATION ${package_dir} COMPONENT Development)
  get_property(dependencies GLOBAL PROPERTY SPARSE_OPT_${part}_DEPENDENCIES)
  file(CONFIGURE OUTPUT ${staged}/SparseOpt${part}Dependencies.cmake
    CONTENT "${dependencies}")
endforeach()
configure_package_config_file(cmake/SparseOptConfig.cmake.in
  ${staged}/SparseOptConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${staged}/SparseOptConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${staged}/ DESTINATION ${package_dir} COMPONENT Development)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME sparse-opt)
  set(CPACK_PACKAGE_CONTACT "The sparse-opt developers")
  set(CPACK_PACKAGE_DESCRIPTION
    "An MLIR compiler that prunes a model to N:M, fine-tunes and quantises it,
and generates kernels that skip the pruned weights. This package holds the
tools, the plugin for mlir-opt, the libraries and their headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # The compiler runs a linker. The rest is for building against the libraries.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "lld-22 | binutils")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libdlpack-dev, liblapacke-dev, \
libmlir-22-dev, libonnx-dev, libopenblas-dev, libopenmpi-dev, llvm-22-dev, \
mlir-22-tools")
  include(CPack)
endif()

add_subdirectory(unit)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(fuzz EXCLUDE_FROM_ALL)
endif()

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

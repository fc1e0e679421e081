# Defines hotfuse::hotfuse, the shared library, and hotfuse::static. The installed folder may be moved.
if(TARGET hotfuse::hotfuse)
  return()
endif()
get_filename_component(_hotfuse_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(hotfuse::hotfuse SHARED IMPORTED)
set_target_properties(hotfuse::hotfuse PROPERTIES
  IMPORTED_LOCATION "${_hotfuse_prefix}/lib/libhotfuse.so.@MAJOR@"
  IMPORTED_SONAME "libhotfuse.so.@MAJOR@"
  INTERFACE_INCLUDE_DIRECTORIES "${_hotfuse_prefix}/include")

add_library(hotfuse::static STATIC IMPORTED)
set_target_properties(hotfuse::static PROPERTIES
  IMPORTED_LOCATION "${_hotfuse_prefix}/lib/libhotfuse.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_hotfuse_prefix}/include")
string(REPLACE " " ";" _hotfuse_libraries "@SYSTEM_LIBRARIES@")
set_property(TARGET hotfuse::static PROPERTY INTERFACE_LINK_LIBRARIES ${_hotfuse_libraries})

unset(_hotfuse_libraries)
unset(_hotfuse_prefix)

# Read at the first project() call.
set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE "${CAIRN_COMPILE_LAUNCHER}")
set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK "${CAIRN_LINK_LAUNCHER}")

# One step for an archive, where CMake would run three commands.
foreach(language ASM C CXX Fortran)
  set(CMAKE_${language}_CREATE_STATIC_LIBRARY "<CMAKE_AR> qcsD <TARGET> <LINK_FLAGS> <OBJECTS>")
endforeach()

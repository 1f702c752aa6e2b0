
# LLVM has put TensorFlow's headers on the path of every file, which would make every compile a new step.
get_filename_component(headers ../include ABSOLUTE)
get_property(paths DIRECTORY "${CMAKE_SOURCE_DIR}" PROPERTY INCLUDE_DIRECTORIES)
list(REMOVE_ITEM paths "${headers}")
set_property(DIRECTORY "${CMAKE_SOURCE_DIR}" PROPERTY INCLUDE_DIRECTORIES "${paths}")
foreach(library LLVMAnalysis LLVMCodeGen)
  cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL target_include_directories ${library} PRIVATE ${headers})")
endforeach()

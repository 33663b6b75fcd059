# Stops at a compiler that is too old. The installed package includes this too.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "keyrow needs GCC 16, not ${CMAKE_CXX_COMPILER_VERSION}: set CXX to a newer one.")
endif()

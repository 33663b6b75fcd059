# Stops at a compiler that is too old. The installed package includes this too. Cross compilers
# are let through, because their packages lag behind.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16 AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "keyrow needs GCC 16, not ${CMAKE_CXX_COMPILER_VERSION}: set CXX to a newer one.")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 22)
  message(FATAL_ERROR "keyrow needs GCC 16 or Clang 22, not Clang ${CMAKE_CXX_COMPILER_VERSION}: set CXX.")
endif()

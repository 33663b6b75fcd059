# keyrow_dependency(<package> <version> <target> [HEADERS <folder>] [CONDA <spec>...]
#                   URL <url> SHA256 <hash>)
#
# Makes the target keyrow_<package> from the first of: an installed package; conda-forge's, put
# into the build folder; a pinned download. With HEADERS only the headers are used, which stand in
# that folder of the download. The version "unknown" is for a package that misreports its own: an
# installed copy may be too old, so it is used only if <package>_DIR points to it. For a
# package that has no CMake files, <target> is the name of its header.
include(FetchContent)

macro(keyrow_find_dependency)
  if(target MATCHES "\\.h$")
    find_path(${package}_HEADERS ${target} PATHS "${prefix}/include" NO_CMAKE_FIND_ROOT_PATH)
    set(${package}_FOUND ${${package}_HEADERS})
  elseif(version STREQUAL "unknown")
    find_package(${package} CONFIG QUIET PATHS "${prefix}" NO_DEFAULT_PATH)
  else()
    find_package(${package} ${version} CONFIG QUIET PATHS "${prefix}")
  endif()
endmacro()

function(keyrow_dependency package version target)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "HEADERS;URL;SHA256" "CONDA")
  set(prefix "${PROJECT_BINARY_DIR}/conda/${package}")
  keyrow_find_dependency()

  find_program(KEYROW_CONDA NAMES micromamba mamba conda)
  if(NOT ${package}_FOUND AND arg_CONDA AND KEYROW_CONDA)
    message(STATUS "Installing ${arg_CONDA} from conda-forge")
    execute_process(
      COMMAND "${KEYROW_CONDA}" create --yes --quiet --no-deps --prefix "${prefix}"
              --override-channels --channel conda-forge ${arg_CONDA}
      OUTPUT_QUIET)
    keyrow_find_dependency()
  endif()

  if(NOT ${package}_FOUND)
    message(STATUS "Downloading ${arg_URL}")
    if(arg_HEADERS)
      set(skip_build SOURCE_SUBDIR no-build)
    endif()
    FetchContent_Declare(${package} URL "${arg_URL}" URL_HASH SHA256=${arg_SHA256} ${skip_build} SYSTEM)
    FetchContent_MakeAvailable(${package})
    FetchContent_GetProperties(${package} SOURCE_DIR source)
  endif()

  add_library(keyrow_${package} INTERFACE)
  if(NOT arg_HEADERS)
    target_link_libraries(keyrow_${package} INTERFACE ${target})
  elseif(${package}_HEADERS)
    target_include_directories(keyrow_${package} SYSTEM INTERFACE "${${package}_HEADERS}")
  elseif(${package}_FOUND)
    get_target_property(headers ${target} INTERFACE_INCLUDE_DIRECTORIES)
    target_include_directories(keyrow_${package} SYSTEM INTERFACE ${headers})
  else()
    target_include_directories(keyrow_${package} SYSTEM INTERFACE "${source}/${arg_HEADERS}")
  endif()
endfunction()

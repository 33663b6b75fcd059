# The headers, for the wheel, and the CMake package. Highway's headers go beside keyrow's, so that
# one include path serves <keyrow/reg.h>.
get_target_property(hwy_paths keyrow_hwy INTERFACE_INCLUDE_DIRECTORIES)
list(GET hwy_paths 0 hwy_path)

function(install_highway destination)
  install(DIRECTORY "${hwy_path}/hwy" DESTINATION ${destination} ${ARGN}
    FILES_MATCHING PATTERN "*.h" PATTERN tests EXCLUDE)
  install(FILES "${PROJECT_SOURCE_DIR}/licenses/highway.txt" DESTINATION ${destination}/hwy RENAME LICENSE ${ARGN})
endfunction()

install(TARGETS keyrow_reg FILE_SET HEADERS DESTINATION keyrow/include COMPONENT python EXCLUDE_FROM_ALL)
install_highway(keyrow/include COMPONENT python EXCLUDE_FROM_ALL)

# A folder of its own keeps this Highway from replacing one that the system has.
set(headers include/keyrow-${PROJECT_VERSION})
install_highway(${headers})
target_compile_definitions(keyrow INTERFACE
  "$<INSTALL_INTERFACE:KEYROW_INCLUDE_PATH=\"$<INSTALL_PREFIX>/${headers}\">")
set_target_properties(keyrow_reg PROPERTIES EXPORT_NAME reg)
install(TARGETS keyrow keyrow_reg EXPORT keyrow ARCHIVE DESTINATION lib FILE_SET HEADERS DESTINATION ${headers})
install(EXPORT keyrow NAMESPACE keyrow:: FILE keyrow-targets.cmake DESTINATION lib/cmake/keyrow)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(keyrow-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/keyrow-config.cmake.in keyrow-config.cmake @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/keyrow-config.cmake" "${PROJECT_BINARY_DIR}/keyrow-config-version.cmake"
  cmake/check_compiler.cmake DESTINATION lib/cmake/keyrow)

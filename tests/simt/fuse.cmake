# The fuser on the pretend GPU.
target_sources(keyrow_simt_objects PRIVATE fuse_loader.cpp)
set_source_files_properties(fuse_loader.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS
  "KEYROW_SIMT_BUILTINS=\"${CMAKE_CURRENT_SOURCE_DIR}/builtins.h\";$<$<BOOL:${KEYROW_CUDA}>:KEYROW_HAS_NVRTC>")

if(TARGET core_on_simt)
  target_sources(core_on_simt PRIVATE tensors.cpp)
  target_link_libraries(core_on_simt PRIVATE keyrow_dlpack)
endif()

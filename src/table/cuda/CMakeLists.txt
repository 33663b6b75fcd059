target_sources(keyrow_gpu_host PRIVATE
  census.cpp grouping.cpp inserting.cpp lanes.cpp roster.cpp store.cpp training.cpp transfer.cpp)
set(kernels index.cu reduce.cu rows.cu segments.cu update.cu usage.cu victims.cu)
list(TRANSFORM kernels PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/kernels/")
target_sources(keyrow_gpu_kernels INTERFACE ${kernels})

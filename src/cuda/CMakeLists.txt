target_sources(keyrow_gpu_host PRIVATE index.cpp lists.cpp queue.cpp rows.cpp victims.cpp)
set(kernels index.cu lists.cu loops.cu rows.cu update.cu victims.cu)
list(TRANSFORM kernels PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/kernels/")
target_sources(keyrow_gpu_kernels INTERFACE ${kernels})

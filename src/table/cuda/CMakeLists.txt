target_sources(keyrow_gpu_host PRIVATE store.cpp)
set(kernels kernels/index.cu)
list(TRANSFORM kernels PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
target_sources(keyrow_gpu_kernels INTERFACE ${kernels})

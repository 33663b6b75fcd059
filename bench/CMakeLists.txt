keyrow_dependency(boost_headers 1.81 Boost::headers HEADERS .
  CONDA libboost-headers=1.91.0 libboost-devel=1.91.0
  URL https://archives.boost.io/release/1.91.0/source/boost_1_91_0.tar.bz2
  SHA256 de5e6b0e4913395c6bdfa90537febd9028ea4c0735d2cdb0cd9b45d5f51264f5)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(contenders MODULE
  contenders/boost.cpp
  contenders/buckets.cpp
  contenders/exports.cpp
  contenders/floor.cpp
  contenders/keyrow.cpp)
# The peers are built for this very CPU. Without -fno-math-errno, sqrt would not be vectorised.
target_compile_options(contenders PRIVATE -O3 -march=native -fno-math-errno -ffp-contract=fast)
target_include_directories(contenders PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(contenders PRIVATE keyrow::keyrow keyrow_boost_headers OpenMP::OpenMP_CXX)

# conda-forge has no libcuckoo. The report says so when it is left out.
find_package(libcuckoo CONFIG QUIET)
if(libcuckoo_FOUND)
  target_sources(contenders PRIVATE contenders/cuckoo.cpp)
  set_property(SOURCE contenders/cuckoo.cpp PROPERTY COMPILE_OPTIONS -Wno-deprecated-declarations)
  target_link_libraries(contenders PRIVATE libcuckoo::libcuckoo)
endif()

add_executable(register_bench registers/main.cpp registers/on_highway.cpp registers/on_reg.cpp)
# Aligned loops, or the luck of their placement would swamp a difference of a few percent.
target_compile_options(register_bench PRIVATE -O3 -march=native -ffp-contract=off -falign-loops=64)
target_link_libraries(register_bench PRIVATE keyrow::reg keyrow::keyrow)

add_executable(phase_bench phases.cpp)
set(run_tasks _ZN6keyrow6detail9run_tasksEmmPFvPKvmmES2_)  # keyrow::detail::run_tasks
target_compile_definitions(phase_bench PRIVATE RUN_TASKS="${run_tasks}")
target_link_options(phase_bench PRIVATE LINKER:--wrap=${run_tasks})
target_include_directories(phase_bench PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(phase_bench PRIVATE keyrow::keyrow)

# It needs Debian's librocksdb-dev, and fio.
find_library(KEYROW_ROCKSDB_LIBRARY rocksdb)
if(KEYROW_ROCKSDB_LIBRARY)
  add_executable(disk_bench disk/main.cpp disk/rocksdb.cpp)
  set_source_files_properties(disk/rocksdb.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-fno-math-errno")
  target_include_directories(disk_bench PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(disk_bench PRIVATE keyrow::keyrow keyrow_boost_headers "${KEYROW_ROCKSDB_LIBRARY}" OpenMP::OpenMP_CXX)
endif()

target_sources(_core PRIVATE graph.cpp program.cpp)

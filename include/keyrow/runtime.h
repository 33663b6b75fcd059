// Settings of the whole process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keyrow {

// Sets the threads for large calls, from 1 to 1024. Zero restores the default, which is OpenMP's
// count and so follows OMP_NUM_THREADS and torch.set_num_threads.
void set_num_threads(int count);

// Always 1 in a forked child, where OpenMP's threads are gone.
int num_threads();

// "sse4", "avx2", "avx512" or "neon": the best that this CPU runs, unless the environment variable
// KEYROW_ISA names another. Throws if this CPU cannot run that one.
std::string_view instruction_set();

// The GPUs that keyrow can use, by number. None in a build without CUDA, or with no driver.
std::vector<std::string> gpu_names();

}  // namespace keyrow

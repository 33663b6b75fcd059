// The kernel cache: shared libraries that the system's compiler built, by a hash of all they depend
// on.
#pragma once

#include <filesystem>
#include <string>

namespace keyrow::fuse {

// The file of a whole library built from `source`. `headers` and `flags` are lists, with colons
// and spaces between.
std::filesystem::path cached_library(const std::string& source, const std::string& headers,
                                     const std::string& flags);

}  // namespace keyrow::fuse

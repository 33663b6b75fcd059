// The kernel cache: compiled code, by a hash of all that it depends on.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace keyrow::fuse {

// The file of a whole library built from `source`. `headers` and `flags` are lists, with colons
// and spaces between.
std::filesystem::path cached_library(const std::string& source, const std::string& headers,
                                     const std::string& flags);

// The file of what `make` returns, which `key` and the headers must decide.
std::filesystem::path cached_file(const std::string& key, const std::string& headers,
                                  const std::string& extension,
                                  const std::function<std::string()>& make);
// What `make` returned, without the hash that ends the file.
std::string content_of(const std::filesystem::path& entry);

std::string read_file(const std::filesystem::path& path);

}  // namespace keyrow::fuse

// Runs a program, with no shell.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace keyrow::fuse {

// The first executable of that name on PATH, or the name itself if it is a path to one. Else empty.
std::filesystem::path find_program(const std::string& name);

struct Outcome {
  bool succeeded;
  std::string output;  // Both streams.
};

Outcome run_program(const std::vector<std::string>& arguments);

// The parts of `text` that are not empty.
std::vector<std::string> split(const std::string& text, char separator);

// The value of an environment variable, or an empty string.
std::string environment(const char* name);

}  // namespace keyrow::fuse

#include "fuse/jit/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>
#include <system_error>

namespace keyrow::fuse {

std::filesystem::path find_program(const std::string& name) {
  const bool is_path = name.find('/') != std::string::npos;
  for (const std::string& folder : split(is_path ? "." : environment("PATH"), ':')) {
    const auto path = std::filesystem::absolute(std::filesystem::path(folder) / name);
    if (access(path.c_str(), X_OK) == 0 && is_regular_file(path)) return path;
  }
  return {};
}

Outcome run_program(const std::vector<std::string>& arguments) {
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    pointers[i] = const_cast<char*>(arguments[i].c_str());
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  }
  pid_t child = 0;
  const int error = posix_spawn(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output = error != 0 ? std::generic_category().message(error) : "";
  char chunk[4096];
  for (ssize_t count = 0; (count = read(ends[0], chunk, sizeof chunk)) != 0;) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) output.append(chunk, count);
  }
  close(ends[0]);
  // Where SIGCHLD is ignored there is no status, and the caller sees whether a file was written.
  int status = 0;
  while (error == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return {error == 0 && status == 0, output};
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace keyrow::fuse

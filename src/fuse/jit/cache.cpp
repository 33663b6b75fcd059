#include "fuse/jit/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "fuse/jit/process.h"
#include "keyrow/fuse/program.h"
#include "runtime/digest.h"
#include "runtime/error.h"

namespace keyrow::fuse {
namespace {

namespace fs = std::filesystem;
using Command = std::vector<std::string>;

constexpr const char* common_flags =
    "-std=c++20 -O2 -fPIC -fwrapv -fno-strict-aliasing -fno-math-errno -fno-stack-protector "
    "-fasynchronous-unwind-tables -DHWY_NO_LIBCXX -DNDEBUG -pipe -w ";

std::string hash(std::string_view text) { return hex(digest(std::as_bytes(std::span(text)))); }

// A file under a name of its own, which is removed unless it is published whole.
class Draft {
 public:
  explicit Draft(const fs::path& final) : final_(final), path_(final) {
    std::random_device random;
    path_.replace_filename("draft-" + std::to_string(random()) + "-" + std::to_string(random()) +
                           final.extension().string());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  [[nodiscard]] const fs::path& path() const { return path_; }

  void append(const std::string& text) const {
    std::ofstream file(path_, std::ios::binary | std::ios::app);
    if (!(file << text << std::flush)) {
      fail<std::runtime_error>("cannot write {:?}", path_.string());
    }
  }

  void publish() const { fs::rename(path_, final_); }

 private:
  fs::path final_;
  fs::path path_;
};

// Whoever can write to the cache can run code in this process.
fs::path private_folder() {
  const fs::path folder = (fs::absolute(cache_folder()) / ".").lexically_normal().parent_path();
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid() || (status.st_mode & (mode_t{S_IWGRP} | mode_t{S_IWOTH})) != 0) {
    fail<std::runtime_error>(
        "the kernel cache {:?} must be a folder that only you can write to. Make it so, or set "
        "KEYROW_CACHE_DIR to another",
        folder.string());
  }
  return folder;
}

Command compiler() {
  const std::string chosen = environment("CXX");
  for (const std::string& choice :
       chosen.empty() ? Command{"c++", "g++", "clang++"} : Command{chosen}) {
    Command command = split(choice, ' ');
    if (!command.empty()) command[0] = find_program(command[0]);
    if (!command.empty() && !command[0].empty()) return command;
  }
  fail<std::runtime_error>(
      "{}. Fused kernels need GCC 12, Clang 14 or later: install one, as with `apt install g++`, "
      "or set CXX to its path",
      chosen.empty() ? "there is no C++ compiler on PATH" : "CXX names no program: " + chosen);
}

// A compiler is known by its file, because asking for its version would start it.
std::string identity(const Command& command) {
  std::string text;
  for (const std::string& word : command) {
    const fs::path program = word[0] == '-' ? "" : find_program(word);
    text += word + "\n";
    if (program.empty()) continue;
    text += fs::canonical(program).string() + " " + std::to_string(fs::file_size(program)) + " " +
            std::to_string(fs::last_write_time(program).time_since_epoch().count()) + "\n";
  }
  return text;
}

std::string hash_of_headers(const std::string& headers) {
  static std::mutex mutex;
  static std::map<std::string, std::string> known;
  const std::scoped_lock lock(mutex);
  std::string& result = known[headers];
  if (!result.empty()) return result;
  std::set<fs::path> files;
  for (const fs::path folder : split(headers, ':')) {
    for (const char* const part : {"keyrow", "hwy"}) {
      std::error_code absent;
      for (const auto& entry : fs::recursive_directory_iterator(folder / part, absent)) {
        if (entry.is_regular_file()) files.insert(entry.path());
      }
    }
  }
  std::string hashes;
  for (const fs::path& file : files) hashes += hash(read_file(file));
  return result = hash(hashes);
}

Outcome compile(Command command, const Command& more, const Draft& result) {
  command.insert(command.end(), more.begin(), more.end());
  command.insert(command.end(), {"-o", result.path()});
  Outcome outcome = run_program(command);
  outcome.succeeded = outcome.succeeded && fs::exists(result.path());
  return outcome;
}

// Parsing the headers takes ten times as long as a kernel does. Kernels build without this too.
void precompile(const Command& command, const fs::path& header) {
  // Only to save work: ranks that race would each build the same file.
  const int folder = open(header.parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  const std::shared_ptr<void> closer(nullptr,
                                     [=](void*) { flock(folder, LOCK_UN), close(folder); });
  flock(folder, LOCK_EX);
  if (!fs::exists(header)) {
    const Draft text(header);
    text.append("#include <keyrow/fuse/kernel.h>\n");
    text.publish();
  }
  const fs::path precompiled = header.string() + ".gch";
  if (fs::exists(precompiled)) return;
  const Draft draft(precompiled);
  if (compile(command, {"-x", "c++-header", header}, draft).succeeded) draft.publish();
}

// A library ends with the hash of the rest, which the loader ignores.
bool is_whole(const fs::path& library) {
  const std::string content = read_file(library);
  return content.size() > hex_digits &&
         content.ends_with(hash(std::string_view(content).substr(0, content.size() - hex_digits)));
}

void build(const Command& command, const fs::path& header, const std::string& source,
           const fs::path& library) {
  precompile(command, header);
  const Draft text(fs::path(library).replace_extension(".cpp"));
  text.append(source);
  const Draft draft(library);
  const auto link = [&](Command more) {
    more.insert(more.end(), {"-shared", "-nostdlib", text.path()});
    return compile(command, more, draft);
  };
  if (!link({"-include", header}).succeeded) {
    const Outcome outcome = link({});
    if (!outcome.succeeded) {
      fail<std::runtime_error>(
          "{} could not build a kernel. It must support C++20, as GCC 12 and Clang 14 do; set CXX "
          "to choose another.\n{}",
          command[0], outcome.output.substr(0, 4000));
    }
    // The precompiled header was at fault, so the next kernel makes it anew.
    for (const char* const ending : {"", ".gch"}) unlink((header.string() + ending).c_str());
  }
  draft.append(hash(read_file(draft.path())));
  draft.publish();
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

std::string cache_folder() {
  if (std::string chosen = environment("KEYROW_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty()) {
    return base + "/keyrow";
  }
  if (const std::string home = environment("HOME"); !home.empty()) return home + "/.cache/keyrow";
  fail<std::runtime_error>("HOME is not set, so set KEYROW_CACHE_DIR to a folder for kernels");
}

fs::path cached_library(const std::string& source, const std::string& headers,
                        const std::string& flags) {
  Command command = compiler();
  for (const std::string& flag : split(common_flags + flags, ' ')) command.push_back(flag);
  for (const std::string& folder : split(headers, ':')) command.push_back("-I" + folder);
  const std::string toolchain = identity(command) + hash_of_headers(headers);
  const fs::path folder = private_folder();
  fs::path library = folder / (hash(toolchain + source) + ".so");
  if (!is_whole(library)) build(command, folder / (hash(toolchain) + ".h"), source, library);
  return library;
}

fs::path cached_file(const std::string& key, const std::string& headers,
                     const std::string& extension, const std::function<std::string()>& make) {
  fs::path file = private_folder() / (hash(hash_of_headers(headers) + key) + extension);
  if (is_whole(file)) return file;
  const std::string content = make();
  const Draft draft(file);
  draft.append(content + hash(content));
  draft.publish();
  return file;
}

std::string content_of(const fs::path& entry) {
  std::string content = read_file(entry);
  if (content.size() <= hex_digits) {
    fail<std::runtime_error>("cannot read the kernel {:?}", entry.string());
  }
  content.resize(content.size() - hex_digits);
  return content;
}

}  // namespace keyrow::fuse

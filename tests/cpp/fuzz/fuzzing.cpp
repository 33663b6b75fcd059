#include "fuzzing.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

namespace keyrow {

// The linker takes this in place of the library's. With each checksum 0, changes get past them.
std::uint64_t digest(std::span<const std::byte>, std::uint64_t) { return 0; }

namespace fuzz {
namespace {

// Returns the table's keys, the waiting ones too.
std::vector<Key> check(const Table& table) {
  const Rows rows = table.export_rows();
  const TableOptions options = table.options();
  std::set<Key> distinct(rows.keys.begin(), rows.keys.end());
  require(distinct.size() == rows.keys.size() && distinct.size() == table.size());
  require(!options.padding_key || !distinct.contains(*options.padding_key));
  Buffer<bool> found(rows.keys.size());
  table.contains(rows.keys, found);
  require(std::ranges::count(found, false) == 0);
  distinct.insert(rows.waiting_keys.begin(), rows.waiting_keys.end());
  return {distinct.begin(), distinct.end()};
}

}  // namespace

std::filesystem::path file_of(std::string_view input) {
  static const int file = memfd_create("input", 0);
  const std::uint64_t length = std::min(input.find('\0'), input.size());
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof(length));
  bytes.append(input.substr(0, length)).append(input.substr(std::min(length + 1, input.size())));
  require(ftruncate(file, 0) == 0);
  require(pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file);
}

std::string input_of(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::uint64_t length = 0;
  stream.read(reinterpret_cast<char*>(&length), sizeof(length));
  std::ostringstream rest;
  rest << stream.rdbuf();
  return rest.str().insert(length, 1, '\0');
}

Table sample(unsigned number) {
  const TableOptions options[sample_count] = {
      {.optimizer = AdamW{}},
      {.optimizer = RowwiseAdagrad{}, .dtype = Dtype::float16, .max_rows = 4, .padding_key = 0},
      {.init = Uniform{}, .admit_after = 2, .max_waiting = 3, .default_key = 1},
      {.optimizer = SGD{.momentum = 0.5},
       .state_dtype = Dtype::bfloat16,
       .max_rows = 4,
       .eviction = Eviction::lfu,
       .admit_after = 2}};
  Table table(2, options[number]);
  std::vector<float> out(12);
  table.lookup(std::vector<Key>{1, 2, 3, 1, 4, 2}, out);
  return table;
}

void exercise(Table& table) {
  std::vector<Key> keys = check(table);
  keys.resize(std::min<std::size_t>(keys.size(), 8));
  keys.insert(keys.end(), {77, 77, 78});
  std::vector<float> row(table.dim());
  for (const Key key : keys) {
    table.lookup({&key, 1}, row);
    if (table.options().optimizer && !table.read_only()) table.apply({&key, 1}, row);
  }
  check(table);
  if (table.read_only()) return;
  table.erase(std::span(keys).first(2));
  table.expire(3);
  check(table);
}

}  // namespace fuzz
}  // namespace keyrow

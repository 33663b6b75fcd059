// The first byte chooses the base. A refused delta must leave it as it was.
#include <algorithm>

#include "../scratch_folder.h"
#include "fuzzing.h"

void keyrow::fuzz::take(std::string_view input) {
  static const test::ScratchFolder folder;
  if (input.empty()) return;
  const unsigned choice = static_cast<unsigned char>(input[0]);
  const auto base = folder.path() / std::to_string(choice % sample_count);
  if (!exists(base)) sample(choice % sample_count).save(base);

  Table table = Table::load(base, {.read_only = choice / sample_count % 2 == 1});
  const Rows before = table.export_rows();
  try {
    table.load_delta(file_of(input.substr(1)));
  } catch (const std::invalid_argument&) {
    const Rows after = table.export_rows();
    require(std::ranges::equal(before.keys, after.keys) &&
            std::ranges::equal(before.values, after.values) &&
            std::ranges::equal(before.waiting_keys, after.waiting_keys));
    return;
  }
  exercise(table);
}

KEYROW_FUZZ_TARGET

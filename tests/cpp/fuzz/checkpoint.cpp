#include "fuzzing.h"

void keyrow::fuzz::take(std::string_view input) {
  const auto file = file_of(input);
  for (const bool read_only : {false, true}) {
    std::optional<Table> table;
    try {
      table = Table::load(file, {.read_only = read_only});
    } catch (const std::invalid_argument&) {
      continue;
    }
    if (!read_only) require(verify(file).rows == table->size());
    exercise(*table);
  }
}

KEYROW_FUZZ_TARGET

// What comes before a bucket image in a fuzzer's input.
#pragma once

#include <cstdint>

namespace keyrow::fuzz {

struct ImageHead {
  double beta1_power;
  double beta2_power;
  std::uint8_t dim;
  std::uint8_t moments;  // Bits for m, v and max_v.
  std::uint8_t sample;   // Whose options the table gets.
};

}  // namespace keyrow::fuzz

#include "image.h"

#include <cstring>

#include "fuzzing.h"
#include "keyrow/ascend.h"

void keyrow::fuzz::take(std::string_view input) {
  ImageHead head{};
  if (input.size() < sizeof(head)) return;
  std::memcpy(&head, input.data(), sizeof(head));
  const std::vector<std::uint8_t> image(input.begin() + sizeof(head), input.end());
  const std::vector<float> moment(image.size() / ascend::bucket_bytes(head.dim) * head.dim, 0.5F);
  const auto given = [&](unsigned bit) {
    return (head.moments & bit) != 0 ? View<float>(moment) : View<float>();
  };
  const auto choice = head.sample % (sample_count + 1);
  const TableOptions options = choice < sample_count ? sample(choice).options() : TableOptions{};
  std::optional<Table> table;
  try {
    table = ascend::from_buckets(
        {image, given(1), given(2), given(4), head.beta1_power, head.beta2_power}, head.dim,
        options);
  } catch (const std::invalid_argument&) {
    return;
  }
  const ascend::Buckets again = ascend::to_buckets(*table, table->size() + 1);
  require(ascend::from_buckets({.image = again.image}, head.dim).size() == table->size());
  exercise(*table);
}

KEYROW_FUZZ_TARGET

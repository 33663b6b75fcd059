// Shards on any devices give the results of one plain table.
#include "keyrow/exchange.h"

#include "twins.h"

namespace keyrow::test {
namespace {

constexpr std::size_t shard_count = 3;
constexpr std::array<std::size_t, 2> shard_dims{5, 8};

// What each rank gets from an all-to-all. `sent` has each rank's message, and the size of its
// parts.
std::vector<Floats> swapped(const std::vector<std::pair<Floats, std::vector<std::size_t>>>& sent) {
  std::vector<Floats> received(shard_count);
  for (const auto& [words, sizes] : sent) {
    const float* part = words.data();
    for (std::size_t rank = 0; rank < shard_count; part += sizes[rank++])
      received[rank].insert(received[rank].end(), part, part + sizes[rank]);
  }
  return received;
}

std::vector<Floats> swapped_with(const auto& message_of) {
  std::vector<std::pair<Floats, std::vector<std::size_t>>> sent;
  for (std::size_t rank = 0; rank < shard_count; ++rank) {
    const Message message = message_of(rank);
    sent.emplace_back(fetched(message.words), message.sent);
  }
  return swapped(sent);
}

std::vector<Table> two_tables(std::array<Device, 2> devices) {
  std::vector<Table> tables;
  const SGD sgd{.lr = 0.5};
  tables.emplace_back(shard_dims[0],
                      TableOptions{.optimizer = sgd, .padding_key = 0, .device = devices[0]});
  tables.emplace_back(
      shard_dims[1],
      TableOptions{.optimizer = sgd, .admit_after = 4, .default_key = 1, .device = devices[1]});
  return tables;
}

class Shards : public testing::TestWithParam<std::array<Device, 2>> {};

TEST_P(Shards, TrainAsOneTable) {
  Random random(5);
  Keys universe = random.keys(150);
  universe.insert(universe.end(), {0, 1, 1, 1});
  std::vector<Table> whole = two_tables({});
  std::vector<std::vector<Table>> shards(shard_count);
  for (auto& own : shards) own = two_tables(GetParam());

  for (int step = 0; step < 4; ++step) {
    // The ranks' batches lie end to end, and the middle one is empty in the first step.
    const std::array<std::size_t, shard_count + 1> cuts{0, 70, step == 0 ? 70UZ : 90, 200};
    const Keys keys = random.pick(universe, cuts.back());
    std::array<Floats, 2> rows;
    std::array<Floats, 2> grads;
    std::array<std::array<Feature, 2>, shard_count> features;
    std::vector<Exchange> exchanges;
    for (std::size_t t = 0; t < 2; ++t) {
      rows[t].resize(keys.size() * shard_dims[t]);
      grads[t] = random.floats(rows[t].size());
    }
    for (std::size_t rank = 0; rank < shard_count; ++rank) {
      const std::size_t count = cuts[rank + 1] - cuts[rank];
      std::array<Query, 2> queries;
      for (std::size_t t = 0; t < 2; ++t) {
        features[rank][t] = {.keys = std::span(keys).subspan(cuts[rank], count),
                             .out = {&rows[t][cuts[rank] * shard_dims[t]], count, shard_dims[t]}};
        queries[t] = {.table = &shards[rank][t],
                      .features = {&features[rank][t], 1},
                      .mode = std::nullopt,
                      .insert = true};
      }
      exchanges.emplace_back(queries, shard_count, true);
    }

    const auto requests = swapped_with([&](std::size_t rank) {
      std::vector<std::int64_t> counts;
      for (const Exchange& other : exchanges)
        counts.append_range(std::span<const std::int64_t>(other.counts()).subspan(2 * rank, 2));
      return exchanges[rank].requests(counts);
    });
    const auto answers =
        swapped_with([&](std::size_t rank) { return exchanges[rank].serve(requests[rank]); });
    std::vector<std::pair<Floats, std::vector<std::size_t>>> heads;
    const auto sums = swapped_with([&](std::size_t rank) {
      exchanges[rank].read(answers[rank]);
      std::array<Grads, 2> own;
      for (std::size_t t = 0; t < 2; ++t)
        own[t] = OutputGradient{&grads[t][cuts[rank] * shard_dims[t]], cuts[rank + 1] - cuts[rank],
                                shard_dims[t]};
      const std::array queries{Backward{.grads = {&own[0], 1}}, Backward{.grads = {&own[1], 1}}};
      GradientMessage message = exchanges[rank].gradients(queries, std::array{0U, 1U});
      heads.emplace_back(Floats(std::from_range, message.heads),
                         std::vector(shard_count, message.heads.size() / shard_count));
      return message.rows;
    });
    for (std::size_t rank = 0; rank < shard_count; ++rank) {
      const std::array<const Table*, 2> tables{&shards[rank][0], &shards[rank][1]};
      const auto gradients = receive_gradients(tables, swapped(heads)[rank], sums[rank]);
      for (std::size_t t = 0; t < 2; ++t) shards[rank][t].apply(gradients[t].value());
    }

    for (std::size_t t = 0; t < 2; ++t) {
      EXPECT_TRUE(same(lookup(whole[t], keys), rows[t], 1e-5F))
          << "step " << step << ", table " << t;
      for (float& grad : grads[t]) grad /= shard_count;
      whole[t].apply(keys, grads[t]);
    }
  }
  for (std::size_t t = 0; t < 2; ++t) {
    EXPECT_EQ(shards[0][t].size() + shards[1][t].size() + shards[2][t].size(), whole[t].size());
  }
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Shards,
                         testing::Values(std::array<Device, 2>{}, std::array{gpu, gpu},
                                         std::array{Device{}, gpu}));

}  // namespace
}  // namespace keyrow::test

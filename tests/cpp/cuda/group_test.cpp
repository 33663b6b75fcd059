// A group of unlike tables on a GPU gives the results of the same group on the CPU.
#include "trainer.h"

namespace keyrow::test {
namespace {

// Every third step has the gradients of two passes, of which the second may evict the first's keys.
void expect_twins(const std::vector<Member>& members, std::size_t pooled_keys, float tolerance) {
  Trainer cpu(members, Device{}, pooled_keys);
  Trainer twin(members, gpu, pooled_keys);
  for (int pass = 0; pass < 8 && !testing::Test::HasFailure(); ++pass) {
    SCOPED_TRACE(testing::Message() << "pass " << pass);
    for (Trainer* trainer : {&cpu, &twin}) {
      trainer->draw();
      trainer->forward_and_backward(true);
      if (pass % 4 != 2) trainer->step();
    }
    EXPECT_TRUE(same(cpu.outputs(), twin.outputs(), tolerance));
    EXPECT_TRUE(same(cpu.weight_gradients(), twin.weight_gradients(), 1e-5F));
    for (std::size_t t = 0; t < members.size(); ++t) {
      EXPECT_TRUE(same(cpu.tables[t], twin.tables[t], tolerance)) << "table " << t;
      EXPECT_EQ(counts_of(cpu.tables[t]), counts_of(twin.tables[t])) << "table " << t;
    }
  }
}

TEST(Groups, OfUnlikeTablesAgreeToTheBit) { expect_twins(unlike_tables(), 70, 0); }

// Without spill, the CPU's tables are plain ones.
TEST(Groups, WithSomeCachesAgreeToTheBit) {
  std::vector<Member> members = unlike_tables();
  for (std::size_t t = 0; t < members.size(); ++t) {
    if (t % 4 != 3) members[t].options.cache_rows = 10 + (10 * t);
  }
  expect_twins(members, 70, 0);
}

TEST(Groups, WithLongBagsAgreeToTheBit) {
  std::vector<Member> members = unlike_tables();
  for (Member& member : members) {
    if (member.mode && member.options.max_rows) member.options.max_rows = 1250;
  }
  expect_twins(members, 2000, 0);
}

// They end in one kernel, in which only some tables have a rate for each row.
TEST(Groups, OfRowwiseAdagradAndSgdAgree) {
  expect_twins({{20, {.optimizer = RowwiseAdagrad{.weight_decay = 0.1}}},
                {4, {.optimizer = SGD{.lr = 0.1}}, Pooling::mean},
                {7, {.optimizer = RowwiseAdagrad{.lr = 0.1}, .max_rows = 30}, std::nullopt}},
               300, 1e-5F);
}

// The error comes from the first call that can know of it, and comes once.
void expect_refusal(Trainer& trainer, const char* cause) {
  std::vector<Everything> before(trainer.tables.begin(), trainer.tables.end());
  const auto step = [&] {
    trainer.forward_and_backward();
    trainer.step();
    for (const Table& table : trainer.tables) std::ignore = table.size();
  };
  try {
    step();
    ADD_FAILURE() << "there was no error";
  } catch (const std::invalid_argument& error) {
    EXPECT_TRUE(std::string_view(error.what()).contains(cause)) << error.what();
  }
  for (std::size_t t = 0; t < before.size(); ++t)
    EXPECT_TRUE(same(before[t], Everything(trainer.tables[t]))) << "table " << t;
  EXPECT_TRUE(same(trainer.outputs(), Floats(trainer.outputs().size())));
}

TEST(Groups, ChangeNoTableIfOneHasTooManyKeys) {
  Trainer trainer({{4, {.optimizer = SGD{}}}, {4, {.optimizer = SGD{}, .max_rows = 5}}}, gpu, 70);
  trainer.draw();
  expect_refusal(trainer, "max_rows");
}

TEST(Groups, ChangeNoTableIfOffsetsAreBad) {
  Trainer trainer(unlike_tables(), gpu, 70);
  trainer.draw();
  trainer.forward_and_backward();
  trainer.step();
  trainer.draw();
  trainer.spoil_offsets();
  expect_refusal(trainer, "offsets");
}

TEST(Groups, SkipAStepOnAnOverflowOrABadRate) {
  for (const Device device : {Device{}, gpu}) {
    Trainer trainer({{4, {.optimizer = AdamW{}}}}, device, 70);
    const Table& table = trainer.tables[0];
    const auto step = [&](float lr, float found_inf) {
      trainer.draw();
      trainer.set_lr(lr);
      trainer.set_found_inf(found_inf);
      trainer.forward_and_backward();
      const Everything before(table);
      trainer.step();
      if (lr < 0) {
        EXPECT_THROW(std::ignore = table.size(), std::invalid_argument);
      }
      return !same(before, Everything(table));
    };
    EXPECT_TRUE(step(0.25F, 0));
    EXPECT_FALSE(step(0.25F, 1));
    EXPECT_FALSE(step(-1, 0));
    EXPECT_EQ(table.step_count(), 1);
    EXPECT_EQ(std::get<AdamW>(table.options().optimizer.value()).lr, 0.25);
  }
}

}  // namespace
}  // namespace keyrow::test

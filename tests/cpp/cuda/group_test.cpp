// A group of unlike tables on a GPU gives the results of the same group on the CPU.
#include "trainer.h"

namespace keyrow::test {
namespace {

constexpr auto float16 = Dtype::float16;
constexpr auto bfloat16 = Dtype::bfloat16;

// The order puts the outputs' columns at each alignment.
std::vector<Member> unlike_tables() {
  return {
      {16, {.optimizer = AdamW{.lr = 0.1}, .dtype = bfloat16, .state_dtype = bfloat16}},
      {8, {.optimizer = AdamW{.lr = 0.1}, .padding_key = 0}, Pooling::sum, 3, true},
      {6, {.optimizer = SGD{.lr = 0.1}, .dtype = float16, .default_key = 1}, Pooling::max, 2},
      {3, {.optimizer = SGD{.lr = 0.1, .momentum = 0.9}, .max_rows = 700}, Pooling::mean},
      {4, {.optimizer = Adagrad{}, .max_rows = 45, .eviction = Eviction::lfu}, std::nullopt, 2},
      {1, {.optimizer = Ftrl{.lr = 0.1, .l1 = 0.1}, .admit_after = 3}, std::nullopt},
      {12,
       {.optimizer = AdamW{.amsgrad = true},
        .state_dtype = float16,
        .max_rows = 600,
        .admit_after = 2,
        .max_waiting = 100,
        .default_key = 2},
       Pooling::mean},
      {14, {.optimizer = SGD{.lr = 0.1}, .seed = 3}, Pooling::max},
      {136, {.optimizer = Adagrad{}, .dtype = float16}, Pooling::sum, 1, true},
  };
}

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
    }
  }
}

TEST(Groups, OfUnlikeTablesAgreeToTheBit) { expect_twins(unlike_tables(), 70, 0); }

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

TEST(Groups, ChangeNoTableIfOneRefuses) {
  const std::vector<Member> members{{4, {.optimizer = SGD{}}},
                                    {4, {.optimizer = SGD{}, .max_rows = 5}}};
  Trainer trainer(members, gpu, 70);
  trainer.draw();
  EXPECT_THROW(trainer.forward_and_backward(), std::invalid_argument);
  for (const Table& table : trainer.tables) EXPECT_TRUE(same(table, Table(4, members[0].options)));
}

}  // namespace
}  // namespace keyrow::test

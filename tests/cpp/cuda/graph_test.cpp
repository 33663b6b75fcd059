// Steps that are captured in a graph and replayed, beside ordinary calls on the CPU.
#include "../scratch_folder.h"
#include "gpu.h"
#include "trainer.h"

namespace keyrow::test {
namespace {

class Graphs : public testing::Test {
 protected:
  // Of two passes, so the second may evict keys of the first.
  static void train(Trainer& trainer) {
    trainer.forward_and_backward(true);
    trainer.forward_and_backward();
    trainer.step();
  }

  static void warm_up(Trainer& trainer) {
    trainer.draw();
    trainer.set_lr(0.1F);
    train(trainer);
  }

  static std::function<void()> capture(const std::function<void()>& calls) {
    return simt::capture(stream_number(5), calls);
  }

  const OnStream stream{gpu, stream_number(5)};
};

TEST_F(Graphs, ReplaysGiveTheBitsOfOrdinaryCalls) {
  std::vector<Member> members = unlike_tables();
  for (Member& member : members) {
    member.options.capacity = member.options.max_rows ? 0 : 1503;
    if (member.options.admit_after > 1) member.options.max_waiting = 100;
    if (member.options.max_rows > 100) member.options.max_rows = 100;
  }
  Trainer cpu(members, Device{}, 70);
  Trainer twin(members, gpu, 70);
  warm_up(cpu);
  warm_up(twin);
  const auto replay = capture([&] { train(twin); });

  const ScratchFolder folder;
  const std::size_t bounded = 3;
  for (int step = 0; step < 9 && !HasFailure(); ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step);
    for (Trainer* trainer : {&cpu, &twin}) {
      trainer->draw();
      trainer->set_lr(0.1F / static_cast<float>(step + 1));
      trainer == &cpu || step == 4 ? train(*trainer) : replay();
      if (step == 5) trainer->tables[1].expire(4);
    }
    if (step == 2) twin.tables[bounded].save(folder.path() / "base");
    EXPECT_TRUE(same(cpu.outputs(), twin.outputs()));
    EXPECT_TRUE(same(cpu.weight_gradients(), twin.weight_gradients(), 1e-5F));
    for (std::size_t t = 0; t < members.size(); ++t) {
      EXPECT_TRUE(same(cpu.tables[t], twin.tables[t])) << "table " << t;
      EXPECT_EQ(counts_of(cpu.tables[t]), counts_of(twin.tables[t])) << "table " << t;
    }
  }

  // The chain began after the capture, and still has what replays changed and evicted.
  twin.tables[bounded].save_delta(folder.path() / "delta");
  Table loaded = Table::load(folder.path() / "base");
  loaded.load_delta(folder.path() / "delta");
  EXPECT_GT(twin.tables[bounded].stats().evictions, 100);
  EXPECT_TRUE(same(loaded, cpu.tables[bounded]));
  EXPECT_EQ(std::get<SGD>(loaded.options().optimizer.value()).lr, 0.1F / 9);
}

TEST_F(Graphs, AReplayDropsTheGradientsOfKeysThatItEvicts) {
  const TableOptions options{.optimizer = SGD{.lr = 1}, .max_rows = 4};
  Table tables[] = {Table(1, options), Table(1, on_gpu(options))};
  const OnGpu keys(Keys(8));
  const OnGpu rows(Floats(4));
  const auto step = [](Table& table, std::span<const Key> both, std::span<float> out) {
    Gradient sum;
    for (const auto half : {both.first(4), both.last(4)}) {
      Probe probe;
      table.lookup(half, out, {.probe = &probe});
      sum += table.backward(probe, out);
    }
    table.apply(sum);
  };
  std::function<void()> replay;
  for (const Key at : {0, 3, 4, 9, 0}) {
    const Keys batch{at, at + 1, at + 2, at + 3, at + 2, at + 3, at + 4, at + 5};
    Floats out(4);
    step(tables[0], batch, out);
    cuda::Call(gpu).copy(keys.span.data(), batch.data(), batch.size());
    if (!replay) replay = capture([&] { step(tables[1], keys.span, rows.span); });
    replay();
    EXPECT_TRUE(same(tables[0], tables[1]));
  }
  EXPECT_EQ(tables[1].stats().dropped_gradients, 10);
}

TEST_F(Graphs, RunningOutOfRoomIsReportedAndKeepsTheRowsThatFit) {
  Trainer trainer({{4, {.optimizer = SGD{}}}}, gpu, 70);
  Table& table = trainer.tables[0];
  warm_up(trainer);
  auto replay = capture([&] { train(trainer); });
  for (int step = 0; step < 6; ++step) {
    trainer.draw();
    replay();
  }
  EXPECT_THROW(std::ignore = table.size(), std::length_error);
  const std::size_t full = table.size();
  EXPECT_EQ(table.stats().inserts, full);
  EXPECT_EQ(table.step_count(), 7);

  const Everything before(table);
  EXPECT_THROW(table.reserve(2000), std::logic_error);
  EXPECT_THROW(lookup(table, {-5}), std::logic_error);
  EXPECT_THROW(table.reset_optimizer(AdamW{}), std::logic_error);
  EXPECT_THROW(table.replace({}, {}, 0), std::logic_error);
  EXPECT_TRUE(same(before, Everything(table)));

  replay = nullptr;
  table.reserve(2000);
  capture([&] { train(trainer); })();
  EXPECT_GT(table.size(), full);
}

TEST_F(Graphs, AReplayWithBadOffsetsChangesNothing) {
  Trainer trainer({{4, {.optimizer = AdamW{}}}}, gpu, 70);
  warm_up(trainer);
  const auto replay = capture([&] {
    trainer.forward_and_backward();
    trainer.step();
  });
  const Everything before(trainer.tables[0]);
  trainer.draw();
  trainer.spoil_offsets();
  replay();
  EXPECT_THROW(std::ignore = trainer.tables[0].size(), std::invalid_argument);
  EXPECT_TRUE(same(before, Everything(trainer.tables[0])));
}

TEST_F(Graphs, ATableWithTiersIsRefused) {
  Trainer trainer({{4, {.optimizer = AdamW{}, .cache_rows = 100}}}, gpu, 70);
  warm_up(trainer);
  EXPECT_THROW(capture([&] { trainer.forward_and_backward(); }), std::logic_error);
}

TEST_F(Graphs, AGraphOutlastsItsTable) {
  const OnGpu keys(Keys{1});
  const OnGpu out(Floats{0});
  std::optional table = Table(1, on_gpu({.init = Constant{7}}));
  const auto replay = capture([&] { table->lookup(keys.span, out.span); });
  table.reset();
  replay();
  EXPECT_EQ(fetched(out.span), Floats{7});
}

TEST_F(Graphs, RefuseWhatAReplayCouldNotRepeat) {
  Trainer trainer({{4, {.optimizer = SGD{}}}}, gpu, 70);
  Table& table = trainer.tables[0];
  const OnGpu keys(Keys{1});
  const OnGpu row(Floats(4));
  Floats in_main_memory(4);
  warm_up(trainer);
  trainer.forward_and_backward();
  const Everything before(table);
  const std::function<void()> refused[] = {
      [&] { table.lookup(Keys{1}, row.span); },
      [&] { table.lookup(keys.span, in_main_memory); },
      [&] { table.assign(keys.span, row.span); },
      [&] { std::ignore = table.size(); },
      [&] { apply(std::array{Update{&table, AdamW{}, {}, true}}); },
      [&] { trainer.step(); },
  };
  for (const auto& call : refused) {
    try {
      capture(call);
      ADD_FAILURE() << "call " << &call - refused << " was captured";
    } catch (const std::logic_error& error) {
      EXPECT_TRUE(std::string_view(error.what()).contains("CUDA graph")) << error.what();
    }
  }
  EXPECT_TRUE(same(before, Everything(table)));
}

}  // namespace
}  // namespace keyrow::test

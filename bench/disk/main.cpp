// Tables that spill to disk, beside RocksDB, fio and a plain table. docs/tiers.md gives the method.
#include <sys/resource.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <map>
#include <print>
#include <random>
#include <ranges>

#include "table/hash.h"
#include "trainer.h"

namespace bench {
namespace {

using keyrow::Key, keyrow::Table, keyrow::TableOptions;
using Clock = std::chrono::steady_clock;
using Floats = std::vector<float>;

struct Setting {
  std::string folder;
  std::size_t rows;
  std::size_t dim;
  std::size_t batch;

  [[nodiscard]] TableOptions spilled(std::size_t cache_rows) const {
    return {.optimizer = keyrow::AdamW{}, .cache_rows = cache_rows, .spill = folder};
  }
  [[nodiscard]] double gibibytes() const { return static_cast<double>(rows * dim * 12) / 0x1p30; }
};

double seconds_of(const auto& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Key key_of(std::size_t row) { return static_cast<Key>(keyrow::mix(row)); }

// Fresh batches of the `among` most popular keys. Popular ones lie anywhere in the table.
class Batches {
 public:
  Batches(const Setting& setting, std::size_t among, bool skewed)
      : rows_(setting.rows),
        batch_(setting.batch),
        among_(static_cast<double>(among)),
        skewed_(skewed),
        random_(among) {}

  std::vector<Key> next() {
    constexpr std::size_t prime = 2'654'435'761;
    std::vector<Key> keys(batch_);
    for (Key& key : keys) {
      const double u = std::uniform_real_distribution()(random_);
      const auto rank = static_cast<std::size_t>(skewed_ ? std::pow(among_, u) - 1 : among_ * u);
      key = key_of(rank * prime % rows_);
    }
    return keys;
  }

 private:
  std::size_t rows_;
  std::size_t batch_;
  double among_;
  bool skewed_;
  std::mt19937_64 random_;
};

Floats some_floats(std::size_t count) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(1 + (i % 97)) / 97;
  return values;
}

class Ours final : public Trainer {
 public:
  Ours(std::size_t dim, const TableOptions& options) : table(dim, options) {}

  void insert(Keys keys, std::span<const float> rows) override { table.assign(keys, rows); }

  void step(Keys keys, Keys next, std::span<float> out, std::span<const float> grads) override {
    if (prefetches) table.prefetch(next);
    keyrow::Probe probe;
    table.lookup(keys, out, {.probe = &probe});
    for (const auto end = Clock::now() + other_work; Clock::now() < end;) {
    }
    table.apply(table.backward(probe, grads));
  }

  Table table;
  bool prefetches = false;
  std::chrono::milliseconds other_work{};  // For so long the rest of a model keeps one core busy.
};

void fill(Trainer& trainer, const Setting& setting) {
  const Floats rows = some_floats(setting.batch * setting.dim);
  for (std::size_t at = 0; at < setting.rows; at += setting.batch) {
    const auto numbers = std::views::iota(at, std::min(at + setting.batch, setting.rows));
    const std::vector keys(std::from_range, numbers | std::views::transform(key_of));
    trainer.insert(keys, std::span(rows).first(keys.size() * setting.dim));
  }
  trainer.settle();
}

// A contender's run through a stream of batches.
class Run {
 public:
  Run(Trainer& trainer, const Setting& setting, const Batches& batches)
      : out(setting.batch * setting.dim), trainer_(trainer), batches_(batches) {}

  // Returns the mean milliseconds of a step.
  double steps(std::size_t count) {
    double seconds = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::vector<Key> keys = std::exchange(next_, batches_.next());
      seconds += seconds_of([&] { trainer_.step(keys, next_, out, grads_); });
    }
    return seconds * 1e3 / static_cast<double>(count);
  }

  void check_against(const Floats& expected) const {
    const auto is_near = [](float a, float b) { return std::abs(a - b) < 1e-4F; };
    if (!std::ranges::equal(out, expected, is_near)) throw std::runtime_error("the rows differ");
  }

  Floats out;

 private:
  Trainer& trainer_;
  Batches batches_;
  Floats grads_ = some_floats(out.size());
  std::vector<Key> next_ = batches_.next();
};

// Reads a second, of a record's size, with as many under way as keyrow has.
double fio_reads(const Setting& setting) {
  const std::string command = std::format(
      "fio --name=floor --directory='{}' --size={} --bs={} --rw=randread --direct=1 --unlink=1 "
      "--ioengine=io_uring --iodepth=256 --iodepth_batch_submit=32 "
      "--iodepth_batch_complete_max=256 "
      "--runtime=4 --time_based --output-format=terse | cut -d';' -f8",
      setting.folder, setting.rows * setting.dim * 12, ((setting.dim * 12) + 511) / 512 * 512);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::array<char, 32> line{};
  if (!output || std::fgets(line.data(), line.size(), output.get()) == nullptr)
    throw std::runtime_error("fio did not run");
  return std::stod(line.data());
}

// The contenders run one after the other, since RocksDB compacts in the background.
void race_on_disk(const Setting& setting, bool skewed) {
  const std::size_t turn = setting.rows / setting.batch;  // Steps that bring as many keys as rows.
  const Batches batches(setting, setting.rows, skewed);
  Ours ours(setting.dim, setting.spilled(setting.rows / 10));
  fill(ours, setting);
  Run run(ours, setting, batches);
  run.steps(turn);
  const Floats expected = run.out;
  run.steps(turn);  // By now the file has stopped growing, and writes plug its holes.
  const std::size_t memory = ours.table.nbytes();
  const keyrow::Stats before = ours.table.stats();
  const double plain = run.steps(turn);
  const keyrow::Stats after = ours.table.stats();
  const double misses = static_cast<double>(setting.batch) *
                        (1 - (static_cast<double>(after.cache_hits - before.cache_hits) /
                              static_cast<double>(after.hits - before.hits)));
  std::println("{:.2f} GiB in {} MiB; {:.0f} of {} keys miss the cache", setting.gibibytes(),
               memory >> 20, misses, setting.batch);
  std::println("keyrow: {:.1f} ms a step", plain);
  if (!skewed) {
    const double floor = fio_reads(setting);
    std::println("fio: {:.0f} reads a second, of which keyrow has {:.0f}%", floor,
                 1e5 * misses / plain / floor);
  }
  const auto peer = make_rocksdb(setting.folder + "/rocksdb", setting.dim, memory);
  fill(*peer, setting);
  Run theirs(*peer, setting, batches);
  theirs.steps(turn - (turn / 2));
  const double time = theirs.steps(turn / 2);
  theirs.check_against(expected);
  std::println("RocksDB: {:.1f} ms a step, or {:.2f} times as long", time, time / plain);
}

void race_with_prefetch(const Setting& setting) {
  Ours ours(setting.dim, setting.spilled(setting.rows / 10));
  fill(ours, setting);
  Run run(ours, setting, {setting, setting.rows, false});
  run.steps(2 * setting.rows / setting.batch);
  for (const int other_work : {0, 50}) {
    ours.other_work = std::chrono::milliseconds(other_work);
    std::vector<double> times[2];
    for (int round = 0; round < 10; ++round) {
      ours.prefetches = round % 2 != 0;
      run.steps(1);
      times[round % 2].push_back(run.steps(8));
    }
    std::println("With {} ms of other work, a step takes {:.1f} ms, and {:.1f} with prefetch",
                 other_work, median(times[0]), median(times[1]));
  }
}

// The keys are half as many as the cache holds.
void race_with_hits(const Setting& setting) {
  Ours plain(setting.dim, {.optimizer = keyrow::AdamW{}});
  Ours tiered(setting.dim, setting.spilled(setting.rows / 10));
  fill(plain, setting);
  fill(tiered, setting);
  for (const bool skewed : {false, true}) {
    const Batches batches(setting, setting.rows / 20, skewed);
    Run runs[] = {{plain, setting, batches}, {tiered, setting, batches}};
    for (Run& run : runs) run.steps(setting.rows / setting.batch);
    std::vector<double> times[2];
    for (int round = 0; round < 42; ++round) times[round % 2].push_back(runs[round % 2].steps(20));
    runs[1].check_against(runs[0].out);
    std::println("{} keys: {:.3f} ms a step on a plain table, and {:.3f} times that with tiers",
                 skewed ? "skewed" : "uniform", median(times[0]),
                 median(times[1]) / median(times[0]));
  }
}

void outgrow_memory(const Setting& setting) {
  const std::size_t cache_rows = setting.rows / 64;
  const std::string file = setting.folder + "/table";
  const auto timed = [](const char* name, const auto& work) {
    const double seconds = seconds_of(work);
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::println("{}: {:.1f} s, with a peak of {:.2f} GiB so far", name, seconds,
                 static_cast<double>(usage.ru_maxrss) / 0x1p20);
  };
  std::println("{:.1f} GiB of rows and state, of which the cache holds 1/64", setting.gibibytes());
  const Batches batches(setting, setting.rows, true);
  Floats expected;
  {
    Ours ours(setting.dim, setting.spilled(cache_rows));
    timed("insert", [&] { fill(ours, setting); });
    timed("100 steps", [&] { Run(ours, setting, batches).steps(100); });
    timed("save", [&] { ours.table.save(file); });
    Run more(ours, setting, batches);
    more.steps(2);
    expected = more.out;
  }
  Ours loaded(1, {});
  timed("load", [&] {
    loaded.table = Table::load(file, {.cache_rows = cache_rows, .spill = setting.folder});
  });
  Run resumed(loaded, setting, batches);
  resumed.steps(2);
  resumed.check_against(expected);
}

void run(std::span<char*> given) {
  const auto number = [&](std::size_t at, std::size_t usual) {
    return at < given.size() ? std::stoul(given[at]) : usual;
  };
  const std::map<std::string_view, void (*)(const Setting&)> workloads{
      {"uniform", [](const Setting& setting) { race_on_disk(setting, false); }},
      {"skewed", [](const Setting& setting) { race_on_disk(setting, true); }},
      {"hits", race_with_hits},
      {"prefetch", race_with_prefetch},
      {"large", outgrow_memory}};
  if (given.size() < 3 || !workloads.contains(given[1])) {
    throw std::invalid_argument(
        "usage: disk_bench uniform|skewed|hits|prefetch|large FOLDER [ROWS [DIM [BATCH]]]");
  }
  std::string folder = std::string(given[2]) + "/disk-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
  const std::shared_ptr<void> cleanup(nullptr, [&](void*) { std::filesystem::remove_all(folder); });
  workloads.at(given[1])({folder, number(3, 1U << 20), number(4, 64), number(5, 1U << 13)});
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  bench::run({argv, static_cast<std::size_t>(argc)});
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return 1;
}

// Times each phase of a large training step, and the part of it that stays on one thread.
// docs/performance.md gives the method.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <print>
#include <random>
#include <ranges>

#include "keyrow/collection.h"
#include "keyrow/runtime.h"
#include "pipeline/queue.h"
#include "runtime/parallel.h"
#include "table/hash.h"

namespace {

using namespace keyrow;

constexpr std::array core_counts{16UZ, 64UZ};
constexpr std::string_view outside = "outside the phases";

double now() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(time).count();
}

// Milliseconds of one phase.
struct Phase {
  std::string_view name;
  double total = 0;
  double in_tasks = 0;
  double longest_paths = 0;  // Of its parallel regions, on the simulated cores.

  [[nodiscard]] double serial() const { return total - in_tasks; }
  [[nodiscard]] double estimate() const { return serial() + longest_paths; }
};

class Profile {
 public:
  std::size_t cores = 0;  // If not 0, tasks run in turn, and are dealt to so many simulated cores.
  std::vector<Phase> phases{{outside}};

  void enter(std::string_view name) {
    phases[current_].total += now() - since_;
    current_ = std::ranges::find(phases, name, &Phase::name) - phases.begin();
    if (current_ == phases.size()) phases.push_back({name});
    since_ = now();
  }

  void time(const auto& work) {
    since_ = now();
    work();
    enter(outside);
  }

  // Each task goes to the core that is free first.
  void simulate(std::size_t count, std::size_t workers, const auto& task) {
    std::vector<double> busy(std::min(workers, cores));
    const double start = now();
    double last = start;
    for (std::size_t i = 0; i < count; ++i) {
      task(i);
      const double before = std::exchange(last, now());
      *std::ranges::min_element(busy) += last - before;
    }
    phases[current_].in_tasks += last - start;
    phases[current_].longest_paths += std::ranges::max(busy);
  }

  [[nodiscard]] Phase sum() const {
    Phase all{"all"};
    for (const Phase& phase : phases) {
      all.total += phase.total;
      all.in_tasks += phase.in_tasks;
      all.longest_paths += phase.longest_paths;
    }
    return all;
  }

 private:
  std::size_t current_ = 0;
  double since_ = now();
};

Profile profile;  // NOLINT(bugprone-throwing-static-initialization)

struct Workload {
  const char* name;
  std::size_t tables;
  std::size_t ids;  // A key's rank is ids^u, with u uniform in [0, 1).
  std::size_t bags;
  std::size_t bag;
  std::size_t passes;  // Whose gradients one step joins.
  bool filled;
  TableOptions options = {};
};

const Workload workloads[] = {
    {"steady", 1, 1 << 22, 1 << 16, 16, 1, true},
    {"26 tables", 26, 1 << 17, 2048, 8, 1, true},
    {"growing, two passes a step", 1, 1UZ << 40, 1 << 15, 16, 2, false},
    {"admitting and evicting",
     1,
     1 << 30,
     1 << 16,
     16,
     1,
     false,
     {.max_rows = 1 << 20, .admit_after = 2}},
};

class Trainer {
 public:
  // Each run has the same keys. NOLINTNEXTLINE(bugprone-random-generator-seed)
  Trainer(const Workload& work, std::size_t dim)
      : work_(work),
        dim_(dim),
        keys_(work.passes * work.tables * work.bags * work.bag),
        rows_(work.bags * work.tables * dim),
        grads_(rows_.size(), 0.01F) {
    std::vector<Key> all(work.filled ? work.ids : 0);
    for (std::size_t rank = 0; rank < all.size(); ++rank) all[rank] = static_cast<Key>(mix(rank));
    std::ranges::shuffle(all, random_);
    const std::vector<float> values(all.size() * dim);
    for (std::size_t t = 0; t < work.tables; ++t) {
      tables_.emplace_back(dim, work.options).assign(all, values);
    }
  }

  void draw() {
    std::uniform_real_distribution<double> exponent(0, std::log(static_cast<double>(work_.ids)));
    for (Key& key : keys_) {
      key = static_cast<Key>(mix(static_cast<std::uint64_t>(std::exp(exponent(random_))) - 1));
    }
  }

  void step() {
    const std::size_t count = tables_.size();
    const std::size_t size = work_.bags * work_.bag;
    std::vector<Update> updates;
    updates.reserve(tables_.size());
    for (Table& table : tables_) updates.push_back({&table, RowwiseAdagrad{}});
    for (std::size_t pass = 0; pass < work_.passes; ++pass) {
      std::vector<Feature> features(count);
      std::vector<Probe> probes(count);
      std::vector<Grads> grads(count);
      std::vector<Query> queries;
      std::vector<Backward> backwards;
      for (std::size_t t = 0; t < count; ++t) {
        features[t] = {.keys = std::span(keys_).subspan(((pass * count) + t) * size, size),
                       .out = {&rows_[t * dim_], work_.bags, count * dim_}};
        grads[t] = {&grads_[t * dim_], work_.bags, count * dim_};
        queries.push_back({&tables_[t], {&features[t], 1}, Pooling::sum, true, &probes[t]});
        backwards.push_back({&tables_[t], &probes[t], {&grads[t], 1}});
      }
      forward(queries);
      for (auto&& [update, gradient] : std::views::zip(updates, backward(backwards))) {
        update.gradient += gradient.value();
      }
    }
    apply(updates);
  }

 private:
  const Workload& work_;
  std::size_t dim_;
  std::mt19937_64 random_;  // NOLINT(bugprone-random-generator-seed): each run has the same keys.
  std::vector<Table> tables_;
  std::vector<Key> keys_;
  std::vector<float> rows_;
  std::vector<float> grads_;
};

// Each phase's median over some steps. With `cores` 0, on this machine's own threads.
Profile measure(const Workload& work, std::size_t dim, std::size_t cores) {
  constexpr int steps = 11;
  const int warm_up = work.options.max_rows ? 20 : 2;  // Enough to fill the table.
  profile = {};
  profile.cores = cores;
  set_num_threads(static_cast<int>(cores));
  Trainer trainer(work, dim);
  std::vector<std::vector<Phase>> samples;
  for (int step = -warm_up; step < steps; ++step) {
    trainer.draw();
    for (Phase& phase : profile.phases) phase = {phase.name};
    profile.time([&] { trainer.step(); });
    samples.resize(profile.phases.size());
    for (auto&& [own, phase] : std::views::zip(samples, profile.phases)) {
      if (step >= 0) own.push_back(phase);
    }
  }
  for (auto&& [own, phase] : std::views::zip(samples, profile.phases)) {
    std::ranges::sort(own, {}, &Phase::total);
    phase = own[own.size() / 2];
  }
  set_num_threads(0);
  return profile;
}

void report(const Workload& work, std::size_t dim) {
  const Profile here = measure(work, dim, 0);
  const double alone = measure(work, dim, 1).sum().total;
  std::vector<Profile> simulated;
  simulated.reserve(std::size(core_counts));
  for (const std::size_t cores : core_counts) simulated.push_back(measure(work, dim, cores));
  const Profile& widest = simulated.back();

  std::println("\n| {}, ms a step | on {} threads | work | serial | on {} cores, estimated |",
               work.name, num_threads(), widest.cores);
  std::println("| --- | --- | --- | --- | --- |");
  const auto print = [](const Phase& real, const Phase& phase) {
    std::println("| {} | {:.2f} | {:.2f} | {:.3f} | {:.2f} |", phase.name, real.total, phase.total,
                 phase.serial(), phase.estimate());
  };
  for (const Phase& phase : here.phases) {
    if (phase.total != 0) print(phase, *std::ranges::find(widest.phases, phase.name, &Phase::name));
  }
  print(here.sum(), widest.sum());
  std::print("\nOn one thread: {:.1f}%.", 100 * widest.sum().serial() / widest.sum().total);
  for (const Profile& each : simulated) {
    std::print(" Estimated speed-up on {} cores: {:.1f}.", each.cores,
               alone / each.sum().estimate());
  }
  std::println();
}

}  // namespace

// The linker sends keyrow's calls of detail::run_tasks here.
void real_run_tasks(std::size_t, std::size_t, detail::Task, const void*) asm("__real_" RUN_TASKS);
void wrap_run_tasks(std::size_t, std::size_t, detail::Task, const void*) asm("__wrap_" RUN_TASKS);

void wrap_run_tasks(std::size_t count, std::size_t workers, detail::Task run, const void* context) {
  if (profile.cores == 0) return real_run_tasks(count, workers, run, context);
  // A region inside a task stays on that task's thread, as it does under OpenMP.
  static bool nested = false;
  if (nested) {
    for (std::size_t i = 0; i < count; ++i) run(context, i, 0);
    return;
  }
  nested = true;
  profile.simulate(count, workers, [&](std::size_t i) { run(context, i, 0); });
  nested = false;
}

int main(int argc, char** argv) {
  Queue::observer = [](const char* name) { profile.enter(name != nullptr ? name : outside); };
  const std::size_t dim = argc > 1 ? std::stoul(argv[1]) : 64;
  for (const Workload& work : workloads) {
    if (argc <= 2 || std::string_view(work.name).starts_with(argv[2])) report(work, dim);
  }
}

// Cuts the jobs of a launch into tasks for the threads.
#pragma once

#include "keyrow/runtime.h"
#include "pipeline/queue.h"
#include "runtime/parallel.h"

namespace keyrow::cpu {

// One of the `of` pieces of a job.
struct Piece {
  std::size_t job;
  std::size_t number;
  std::size_t of;
  std::size_t worker;  // No other running task has it.

  // Its share of `size` items.
  [[nodiscard]] std::size_t begin(std::size_t size) const { return edge(number, size); }
  [[nodiscard]] std::size_t end(std::size_t size) const { return edge(number + 1, size); }
  [[nodiscard]] std::size_t edge(std::size_t at, std::size_t size) const {
    return of == 1 ? at * size : at * size / of;
  }
};

// A large job is cut so that all threads share it, and small ones run side by side. It is a view of
// memory that the queue keeps.
class Tasks {
 public:
  // The least work that is worth a task. The unit is the time to copy a cache line.
  static constexpr std::size_t grain = 4096;

  // Where each further piece adds to the work, `coarse` gives about one a thread.
  template <class Job>
  Tasks(keyrow::Queue& queue, std::span<const Job> jobs, const auto& cost, bool coarse = false)
      : jobs_(jobs.size()) {
    std::size_t total = 0;
    for (const Job& job : jobs) total += cost(job);
    std::size_t ranges = range_count(total, grain);
    if (ranges == 1) return;
    workers_ = static_cast<std::size_t>(num_threads());
    if (coarse) ranges = std::min(ranges, workers_);
    cut(queue, [&](std::size_t j) { return ((cost(jobs[j]) * ranges) + (total / 2)) / total; });
  }

  // The same jobs and threads, with pieces_of(job) pieces each.
  [[nodiscard]] Tasks recut(keyrow::Queue& queue, const auto& pieces_of) const {
    Tasks other = *this;
    other.cut(queue, pieces_of);
    return other;
  }

  [[nodiscard]] std::size_t size() const { return firsts_ != nullptr ? firsts_[jobs_] : jobs_; }
  [[nodiscard]] std::size_t most_workers() const { return workers_; }
  [[nodiscard]] std::size_t pieces(std::size_t job) const {
    return firsts_ != nullptr ? firsts_[job + 1] - firsts_[job] : 1;
  }

  // Calls task(piece) for each piece.
  void each(const auto& task) const {
    if (workers_ == 1) {
      for (std::size_t job = 0; job < jobs_; ++job) {
        for (std::size_t number = 0; number < pieces(job); ++number)
          task(Piece{job, number, pieces(job), 0});
      }
      return;
    }
    parallel_workers(size(), std::min(workers_, size()), [&](std::size_t i, std::size_t worker) {
      const std::size_t job = segment_of(i, firsts_, jobs_);
      task(Piece{job, i - firsts_[job], pieces(job), worker});
    });
  }

 private:
  void cut(keyrow::Queue& queue, const auto& pieces_of) {
    firsts_ = queue.host().allocate_object<std::uint32_t>(jobs_ + 1);
    firsts_[0] = 0;
    for (std::size_t j = 0; j < jobs_; ++j) {
      firsts_[j + 1] =
          firsts_[j] + static_cast<std::uint32_t>(std::max<std::size_t>(pieces_of(j), 1));
    }
  }

  std::size_t jobs_;
  std::size_t workers_ = 1;
  std::uint32_t* firsts_ = nullptr;  // If null, each job is one piece.
};

// Records one region that calls task(job, piece) for each piece of each job.
template <class Job>
void record_tasks(keyrow::Queue& queue, const char* name, std::span<const Job> jobs,
                  const auto& cost, const auto& task) {
  queue.then(
      [jobs, task, tasks = Tasks(queue, jobs, cost)] {
        tasks.each([&](const Piece& piece) { task(jobs[piece.job], piece); });
      },
      name);
}

// An array for each job, which the queue keeps.
template <class Job>
auto for_each_job(keyrow::Queue& queue, std::span<const Job> jobs, const auto& make) {
  using State = decltype(make(jobs[0], 0));
  static_assert(std::is_trivially_destructible_v<State>);
  auto* const states = queue.host().allocate_object<State>(jobs.size());
  for (std::size_t j = 0; j < jobs.size(); ++j) std::construct_at(states + j, make(jobs[j], j));
  return std::span<const State>(states, jobs.size());
}

}  // namespace keyrow::cpu

// The one place where work is handed to threads.
#pragma once

#include <algorithm>
#include <cstddef>

namespace keyrow {
namespace detail {

void run_tasks(std::size_t count, void (*run)(const void*, std::size_t), const void* context);

}  // namespace detail

// Calls task(0) to task(count - 1), in any order. Tasks must not throw.
template <class F>
void parallel_tasks(std::size_t count, const F& task) {
  if (count == 1) return task(0);
  detail::run_tasks(
      count, [](const void* f, std::size_t i) { (*static_cast<const F*>(f))(i); }, &task);
}

// [0, size) cut into near-equal ranges of at least `grain`, or one range if there are not two.
class Ranges {
 public:
  Ranges(std::size_t size, std::size_t grain);

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t start(std::size_t i) const { return size_ * i / count_; }

  // Calls body(i, begin, end) for each range, in parallel.
  template <class F>
  void each(const F& body) const {
    parallel_tasks(count_, [&](std::size_t i) { body(i, start(i), start(i + 1)); });
  }

 private:
  std::size_t size_;
  std::size_t count_ = 1;
};

// Calls body(begin, end) over [0, size). Less than two grains stays on the calling thread.
template <class F>
void parallel_for(std::size_t size, std::size_t grain, const F& body) {
  if (size == 0) return;
  Ranges(size, grain).each([&](std::size_t, std::size_t begin, std::size_t end) {
    body(begin, end);
  });
}

}  // namespace keyrow

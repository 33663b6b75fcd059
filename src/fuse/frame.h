// One call of a plan, on any device: its run-time numbers and its buffers.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

struct Frame {
  Frame(const Plan& plan, std::span<const Array> inputs, std::vector<std::int64_t> sizes);

  // Each size counts as at least `least`.
  [[nodiscard]] std::size_t bytes(const Storage& buffer, std::int64_t least = 0) const;

  // Sets the owners of the outputs that are not empty.
  void place_outputs(const Allocator& allocate);

  // Before a stage, and after it. Tiles are left to the stage's threads.
  void allocate(std::size_t stage,
                const std::function<std::shared_ptr<void>(const Storage&)>& take);
  void release(std::size_t stage);

  [[nodiscard]] std::vector<Result> results() const;
  // Throws the error of a check that failed.
  [[noreturn]] void report(std::int64_t check, std::int64_t value, std::int64_t limit) const;

  const Plan& plan;
  std::vector<std::int64_t> numbers;
  std::vector<void*> pointers;
  std::vector<std::shared_ptr<void>> owners;
};

}  // namespace keyrow::fuse

// Brings the duplicates of a batch together.
#pragma once

#include <span>

#include "keyrow/buffer.h"
#include "runtime/parallel.h"
#include "table/cpu/kernels.h"
#include "table/cpu/terms.h"

namespace keyrow::cpu {

// Distinct rows in ascending order, each with a key. Segment i has the terms of rows[i] in batch
// order.
struct Groups {
  std::span<const Row> rows;
  Segments terms;
};

// Deals terms into piles by row. One thread then sorts a pile and uses it, all within its own
// cache. All memory is taken by the constructor.
class Grouping {
 public:
  // For `size` terms on rows of `dim` floats. `detailed` is whether they have weights or winners.
  Grouping(std::size_t size, std::size_t dim, bool detailed);
  Grouping(const Terms& terms, std::size_t dim);

  void deal(const Terms& terms) noexcept;

  [[nodiscard]] std::size_t piles() const { return std::size_t{1} << pile_bits_; }

  // Calls use(pile, groups) for each pile, in parallel. Unless `keep`, the groups end with the
  // call.
  template <class F>
  void each(bool keep, const F& use) {
    parallel_workers(piles(), workers_, [&](std::size_t pile, std::size_t worker) {
      use(pile, sort(pile, worker, keep));
    });
  }

 private:
  using Item = std::uint64_t;  // The row less its pile's bits, above the term's position or source.

  Groups sort(std::size_t pile, std::size_t worker, bool keep) noexcept;

  Terms terms_;
  unsigned run_bits_;
  unsigned pile_bits_;
  std::size_t workers_;
  std::size_t dealers_;
  std::size_t private_size_;
  Buffer<Item> dealt_;
  Buffer<std::uint32_t> counts_;
  std::span<const std::uint32_t> ends_;

  // Each has a private part for each worker, then a place for each pile that is kept or too large.
  Buffer<Item> sorted_;
  Buffer<Item> spare_;
  Buffer<Row> rows_;
  Buffer<std::uint32_t> starts_;
  Buffer<std::uint32_t> payloads_;
  Buffer<std::uint32_t> sources_;
  Buffer<float> weights_;
};

}  // namespace keyrow::cpu

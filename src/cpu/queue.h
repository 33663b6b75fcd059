// The CPU's primitives. Each launch is one parallel region over all its jobs, or a few in a row.
#pragma once

#include "pipeline/queue.h"

namespace keyrow::cpu {

class Queue final : public keyrow::Queue {
 public:
  Queue(std::span<std::byte> scratch, std::span<std::byte> workspace)
      : keyrow::Queue(scratch, workspace) {}

  // queue.cpp
  void settle() override { submit(); }
  [[nodiscard]] Count known(Count count) const override { return {count.get()}; }
  Fence fence() override { return nullptr; }
  [[nodiscard]] bool has_passed(const Fence&) const override { return true; }
  void wait(const Fence&) const override {}
  [[nodiscard]] bool is_local(const void*) override { return true; }
  Strided output(Strided to, std::size_t, std::size_t) override { return to; }
  Block allocate(std::size_t bytes) override;
  Block allocate_mirror(std::size_t bytes) override { return allocate(bytes); }
  void grow(Block& array, std::size_t needed, std::size_t most) override;
  std::unique_ptr<keyrow::Index> make_index(std::optional<Key> padding_key) override;
  std::unique_ptr<keyrow::Selector> make_selector() override;

 private:
  void* place_constant(const void* from, std::size_t bytes) override;
  const void* place_input(std::span<const std::byte> array) override { return array.data(); }
  void transfer_bytes(const void* from, std::span<std::byte> to) override;
  void record(std::span<const Loop> jobs) override;

  // probing.cpp
  void record(std::span<const Find> jobs) override;
  void record(std::span<const Insert> jobs) override;
  void record(std::span<const Erase> jobs) override;
  void record(std::span<const Touch> jobs) override;

  // selecting.cpp
  void record(std::span<const Deduplicate> jobs) override;
  void record(std::span<const Select> jobs) override;

  // grouping.cpp
  void record(std::span<const Group> jobs) override;

  // victims.cpp
  void record(std::span<const ChooseVictims> jobs) override;

  // rows.cpp
  void record(std::span<const Move> jobs) override;
  void record(std::span<const Dot> jobs) override;
  void record(std::span<const Fill> jobs) override;
  void record(std::span<const Optimize> jobs) override;
};

}  // namespace keyrow::cpu

// What a device is to the pipeline: memory, an index, and a queue of launches.
#pragma once

#include <functional>
#include <memory_resource>

#include "keyrow/collection.h"
#include "pipeline/arena.h"
#include "pipeline/jobs.h"
#include "pipeline/loops.h"

namespace keyrow {

// A list in main memory that lasts no longer than its queue.
template <class T>
using List = std::pmr::vector<T>;

// The map from keys to slots. Only its own device's jobs look inside.
class Index {
 public:
  virtual ~Index() = default;

  [[nodiscard]] virtual std::size_t nbytes() const = 0;
  [[nodiscard]] virtual bool has_room(const Counts& bounds, std::size_t arriving) const = 0;
  // It acts at once, so the queue must be empty.
  virtual void make_room(Queue& queue, const MapView& map, const Counts& counts,
                         std::size_t arriving) = 0;
};

// What a device remembers from one ChooseVictims to the next. It never shows in a result.
class Selector {
 public:
  virtual ~Selector() = default;

  [[nodiscard]] virtual std::size_t nbytes() const = 0;
  // Takes its memory. It acts at once, and comes before the first job that may have victims.
  virtual void reserve(Queue& queue, std::size_t limit) = 0;
};

// A place in a device's work. Null is one that has been passed.
using Fence = std::shared_ptr<void>;

using QueueUser = std::function<void(Queue&)>;

// One call's work on one device.
//
// A launch takes all the memory that it needs and is only recorded. Nothing runs until submit(),
// which does not fail. So a call that records all its changes before it submits them changes
// all its tables or none.
class Queue {
 public:
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  // Launches the jobs that list(add) passes to `add`, less the empty ones.
  template <class Job>
  void launch(const auto& list) {
    List<Job>& jobs = *host().new_object<List<Job>>();
    list([&](const auto& job) {
      if constexpr (requires { job.count; }) {
        if (job.count.most == 0) return;
      }
      jobs.emplace_back(job);
    });
    if (jobs.empty()) return;
    record(std::span<const Job>(jobs));
    workspace_.rewind();
  }

  template <class Job>
  void launch_one(const auto& job) {
    launch<Job>([&](const auto& add) { add(job); });
  }

  // Has submit() call `step` in its turn. On a GPU the launches before it have then only begun.
  template <class F>
  void then(const F& step, const char* name = nullptr) {
    static_assert(std::is_trivially_destructible_v<F>);
    commands_.push_back(
        {name, [](void* f) { (*static_cast<F*>(f))(); }, host().new_object<F>(step)});
  }

  void submit();
  // Submits, and writes the outputs that are not on the device.
  virtual void finish() { submit(); }

  // Runs what is recorded if that costs no wait, so that known() can tell more.
  virtual void settle() = 0;
  [[nodiscard]] virtual Count known(Count count) const = 0;

  // The end of what the next submit() runs.
  virtual Fence fence() = 0;
  [[nodiscard]] virtual bool has_passed(const Fence& fence) const = 0;
  virtual void wait(const Fence& fence) const = 0;
  // For all that was submitted to the device.
  virtual void wait_for_all() const {}

  // If the queue's work goes into a CUDA graph, a number for that, and else 0. Such work runs only
  // in replays, of which the host hears nothing. It can neither wait nor use main memory.
  [[nodiscard]] virtual std::uint64_t capture() const { return 0; }
  // It expires when the graph can no longer be replayed. Until then the graph keeps `owner`.
  virtual std::weak_ptr<void> graph_keeping(const std::shared_ptr<void>& /*owner*/) { return {}; }
  // Has `use` record work that runs now, and not in the graph.
  virtual void step_aside(const QueueUser& use) { use(*this); }

  // Memory that lasts as long as the queue: in main memory, and on the device.
  std::pmr::polymorphic_allocator<> host() { return &host_; }
  template <class T>
  T* take(std::size_t count) {
    return scratch_.take<T>(*this, count);
  }
  template <class T>
  T* zeros(std::size_t count) {
    return static_cast<T*>(place_constant(nullptr, count * sizeof(T)));
  }
  template <class T>
  const T* constant(const T& value) {
    return static_cast<T*>(place_constant(&value, sizeof(T)));
  }
  // Memory that only the launch being recorded uses.
  template <class T>
  T* borrow(std::size_t count) {
    return workspace_.take<T>(*this, count);
  }

  // A caller's array may be on the device or in main memory. These give its place on the device.
  [[nodiscard]] virtual bool is_local(const void* address) = 0;
  template <class T>
  const T* input(std::span<const T> array) {
    return array.empty() ? nullptr : static_cast<const T*>(place_input(std::as_bytes(array)));
  }
  template <class T>
  T* output(std::span<T> array) {
    return static_cast<T*>(output({array.data(), array.size_bytes()}, 1, array.size_bytes()).data);
  }
  // As Target, with the stride in bytes. finish() writes one that is in main memory.
  struct Strided {
    void* data;
    std::size_t stride;
  };
  virtual Strided output(Strided to, std::size_t rows, std::size_t row_bytes) = 0;

  // Submits, waits, and copies at once between any two places.
  template <class T>
  void transfer(const T* from, std::span<T> to) {
    submit();
    if (!to.empty()) transfer_bytes(from, std::as_writable_bytes(to));
  }
  [[nodiscard]] std::size_t fetch(Count count);

  // Recycled memory, for an Arena.
  virtual Block allocate(std::size_t bytes) = 0;
  // Main memory that jobs can write.
  virtual Block allocate_mirror(std::size_t bytes) = 0;
  // Extends a table's array with zeros, to `needed` bytes and maybe up to `most`. It acts at once
  // and moves the array, so the queue must be empty.
  virtual void grow(Block& array, std::size_t needed, std::size_t most) = 0;
  Block allocate_zeros(std::size_t bytes) {
    Block block;
    grow(block, bytes, bytes);
    return block;
  }
  virtual std::unique_ptr<Index> make_index(std::optional<Key> padding_key) = 0;
  virtual std::unique_ptr<Selector> make_selector() = 0;

  // For benchmarks: hears the name of each step that submit() begins, and null at the end.
  static inline void (*observer)(const char* name) = nullptr;

 protected:
  // Small arrays first come from these, so that a small call allocates nothing.
  explicit Queue(std::span<std::byte> scratch = {}, std::span<std::byte> workspace = {})
      : scratch_(scratch), workspace_(workspace) {}

  virtual void record(std::span<const Loop> jobs) = 0;
  virtual void record(std::span<const Find> jobs) = 0;
  virtual void record(std::span<const Insert> jobs) = 0;
  virtual void record(std::span<const Erase> jobs) = 0;
  virtual void record(std::span<const Deduplicate> jobs) = 0;
  virtual void record(std::span<const Select> jobs) = 0;
  virtual void record(std::span<const Group> jobs) = 0;
  virtual void record(std::span<const Touch> jobs) = 0;
  virtual void record(std::span<const ChooseVictims> jobs) = 0;
  virtual void record(std::span<const Move> jobs) = 0;
  virtual void record(std::span<const Dot> jobs) = 0;
  virtual void record(std::span<const Fill> jobs) = 0;
  virtual void record(std::span<const Optimize> jobs) = 0;

  // Zeros if `from` is null.
  virtual void* place_constant(const void* from, std::size_t bytes) = 0;
  virtual const void* place_input(std::span<const std::byte> array) = 0;
  virtual void transfer_bytes(const void* from, std::span<std::byte> to) = 0;
  virtual void before_submit() {}
  virtual void after_submit() {}

 private:
  struct Command {
    const char* name;
    void (*run)(void* step);
    void* step;
  };

  std::array<std::byte, 8192> first_host_bytes_;
  std::pmr::monotonic_buffer_resource host_{first_host_bytes_.data(), first_host_bytes_.size(),
                                            std::pmr::new_delete_resource()};
  List<Command> commands_{&host_};
  Arena scratch_;
  Arena workspace_;
};

namespace cpu {
void open_queue(const QueueUser& use);
}
namespace cuda {
void open_queue(Device device, const QueueUser& use, bool capturable);
}

// Calls record(queue), and then finishes the queue. Queues may nest. Only a call that attends to
// its stores can be `capturable` in a CUDA graph.
void on_device(Device device, const auto& record, bool capturable = false) {
  const auto use = [&](Queue& queue) {
    record(queue);
    queue.finish();
  };
  device == Device{} ? cpu::open_queue(std::cref(use))
                     : cuda::open_queue(device, std::cref(use), capturable);
}

// Words that jobs leave on the device, and what the host makes of each. One wait serves them all.
class Checks {
 public:
  // With `defers`, checks that the device can make alone should raise refusal() and spare the wait.
  Checks(Queue& queue, std::size_t most, bool defers = false)
      : queue_(queue), most_(most), defers_(defers), checks_(queue.host()) {}

  // Returns a word that starts as 0. `check` may throw.
  std::uint32_t* add(std::function<void(std::uint32_t)> check);
  void confirm();

  [[nodiscard]] bool defers() const { return defers_; }
  std::uint32_t* refusal();
  // Null if no job can have raised it.
  [[nodiscard]] std::uint32_t* refusal_if_any() const { return refusal_; }

 private:
  Queue& queue_;
  std::size_t most_;
  bool defers_;
  std::uint32_t* words_ = nullptr;
  std::uint32_t* refusal_ = nullptr;
  List<std::function<void(std::uint32_t)>> checks_;
};

}  // namespace keyrow

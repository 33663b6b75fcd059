#include "cpu/queue.h"

#include <cstring>

#include "cpu/index.h"
#include "cpu/tasks.h"
#include "cpu/victims.h"
#include "runtime/pages.h"

namespace keyrow::cpu {
namespace {

template <class Body>
concept scattered = requires(const Body& body) { body.address(0); };

// The body is a copy, so that its stores cannot alias its members.
template <class Body>
void run_loop(const Body body, const Piece& piece) {
  const std::size_t begin = piece.begin(body.count.get());
  const std::size_t end = piece.end(body.count.get());
  if constexpr (requires { body.range(begin, end); }) {
    if (begin != end) body.range(begin, end);
  } else if constexpr (scattered<Body>) {
    constexpr std::size_t ahead = 16;
    constexpr int to_write = requires { Body::seldom_writes; } ? 0 : 1;
    for (std::size_t i = begin; i < end; ++i) {
      __builtin_prefetch(body.address(std::min(i + ahead, end - 1)), to_write);
      body(i);
    }
  } else {
    for (std::size_t i = begin; i < end; ++i) body(i);
  }
}

}  // namespace

void open_queue(const QueueUser& use) {
  kernels();  // An unusable CPU or KEYROW_ISA is reported here, and not from inside a thread.
  alignas(Arena::alignment) std::byte scratch[8192];
  alignas(Arena::alignment) std::byte workspace[8192];
  Queue queue(scratch, workspace);
  use(queue);
}

Block Queue::allocate(std::size_t bytes) {
  const auto buffer = std::make_shared<Buffer<std::byte>>(bytes);
  return {buffer, buffer->data(), bytes};
}

// Growth copies nothing, so it can go in small steps and claim little address space.
void Queue::grow(Block& array, std::size_t needed, std::size_t most) {
  if (needed <= array.size) return;
  if (!array.owner) array.owner = std::make_shared<Pages>();
  auto& pages = *static_cast<Pages*>(array.owner.get());
  pages.grow(std::clamp(array.size + (array.size / 4), needed, most));
  array.data = static_cast<std::byte*>(pages.data());
  array.size = pages.size();
}

std::unique_ptr<keyrow::Index> Queue::make_index(std::optional<Key> padding_key) {
  return std::make_unique<Index>(padding_key);
}

std::unique_ptr<Selector> Queue::make_selector() { return std::make_unique<VictimQueue>(); }

void* Queue::place_constant(const void* from, std::size_t bytes) {
  auto* const place = take<std::byte>(std::max<std::size_t>(bytes, 1));
  return from != nullptr ? std::memcpy(place, from, bytes) : std::memset(place, 0, bytes);
}

void Queue::transfer_bytes(const void* from, std::span<std::byte> to) {
  std::memcpy(to.data(), from, to.size());
}

void Queue::record(std::span<const Loop> jobs) {
  const auto cost = []<class Body>(const Body& body) {
    return scattered<Body> ? 2 * body.count.most : (body.count.most / 2) + 16;
  };
  record_tasks(
      *this, "loops", jobs, [&](const Loop& loop) { return std::visit(cost, loop); },
      [](const Loop& loop, const Piece& piece) {
        std::visit([&](const auto& body) { run_loop(body, piece); }, loop);
      });
}

}  // namespace keyrow::cpu

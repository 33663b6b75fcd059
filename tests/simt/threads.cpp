// Each thread of a block is a fiber. swapcontext makes a system call, and so does longjmp under
// AddressSanitizer. So fibers are only started with a context, and switch by the compiler's jumps.
#include "threads.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "builtins.h"

namespace simt {

Axes thread, block, blocks;

namespace {

constexpr std::size_t stack_bytes = std::size_t{1} << 16;

using Place = std::array<void*, 5>;

struct Fiber {
  Place place;
  std::array<unsigned long long, 32> received;
  std::array<std::byte, stack_bytes> stack;
};

struct Scheduler {  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  Place place;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<Fiber*> idle;
  std::array<Fiber*, blockDim.x> fiber_of{};  // Null until the thread starts.
  std::vector<unsigned> ready;
  unsigned unfinished = 0;
  std::vector<unsigned> at_barrier;
  std::map<std::pair<unsigned, unsigned>, std::vector<unsigned>> in_exchange;  // Warp and mask.
  std::array<unsigned long long, blockDim.x> offered{};
  std::minstd_rand random;
  Entry entry = nullptr;
  const void* argument = nullptr;
};

// Work may be drained while static objects are destroyed.
Scheduler& the = *new Scheduler;  // NOLINT(bugprone-throwing-static-initialization)

// The two halves of a jump must be in different functions.
[[gnu::noinline, gnu::no_sanitize_address]] void resume(Place& to) {
  __builtin_longjmp(reinterpret_cast<void**>(&to), 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void jump(Place& from, Place& to) {
  if (__builtin_setjmp(reinterpret_cast<void**>(&from)) == 0) resume(to);
}

void suspend() { jump(the.fiber_of[thread.x]->place, the.place); }

void fiber_main() {
  Fiber* const self = the.fibers.back().get();
  while (true) {
    the.idle.push_back(self);
    jump(self->place, the.place);
    the.entry(the.argument);
    --the.unfinished;
  }
}

[[gnu::noinline, gnu::no_sanitize_address]] void add_fiber() {
  Fiber& fiber = *the.fibers.emplace_back(std::make_unique<Fiber>());
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = stack_bytes};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(the.place.data()) == 0) setcontext(&context);
}

void run_block() {
  the.fiber_of.fill(nullptr);
  the.ready.resize(the.unfinished = blockDim.x);
  std::ranges::iota(the.ready, 0);
  while (the.unfinished != 0) {
    if (the.at_barrier.size() == blockDim.x) the.ready.swap(the.at_barrier);
    if (the.ready.empty()) {
      std::fputs("simt: some threads wait at a barrier or shuffle that others never reach\n",
                 stderr);
      std::abort();
    }
    std::swap(the.ready[the.random() % the.ready.size()], the.ready.back());
    thread.x = the.ready.back();
    the.ready.pop_back();
    Fiber*& fiber = the.fiber_of[thread.x];
    if (fiber == nullptr) {
      if (the.idle.empty()) add_fiber();
      fiber = the.idle.back();
      the.idle.pop_back();
    }
    jump(the.place, fiber->place);
  }
}

}  // namespace

void maybe_yield() {
  if (the.random() % 2 == 0) return;
  the.ready.push_back(thread.x);
  suspend();
}

const unsigned long long* exchange(unsigned mask, unsigned long long value) {
  const unsigned me = thread.x;
  if (((mask >> (me % 32)) & 1U) == 0) __builtin_trap();
  the.offered[me] = value;
  std::vector<unsigned>& waiting = the.in_exchange[{me / 32, mask}];
  waiting.push_back(me);
  if (std::ssize(waiting) == __popc(mask)) {
    for (const unsigned lane : waiting) {
      std::copy_n(&the.offered[me - (me % 32)], 32, the.fiber_of[lane]->received.begin());
      the.ready.push_back(lane);
    }
    waiting.clear();
  }
  suspend();
  return the.fiber_of[me]->received.data();
}

void barrier() {
  the.at_barrier.push_back(thread.x);
  suspend();
}

void run_grid(Entry entry, const void* argument, unsigned block_count) {
  the.entry = entry;
  the.argument = argument;
  std::vector<unsigned> order(blocks.x = block_count);
  std::ranges::iota(order, 0);
  std::shuffle(order.begin(), order.end(), the.random);
  for (const unsigned number : order) {
    block.x = number;
    run_block();
  }
}

void seed_schedules(std::uint64_t seed) { the.random.seed(seed + 1); }

}  // namespace simt

// Replaces operator new, and has the linker wrap keyrow's calls of mmap and mremap.
#include "refusal.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <tuple>

namespace {

std::atomic<std::ptrdiff_t> countdown = -1;

bool refused() { return countdown.fetch_sub(1) == 0; }

void* allocate(std::size_t bytes, std::align_val_t alignment = std::align_val_t{16}) {
  void* block = nullptr;
  if (!refused()) std::ignore = posix_memalign(&block, static_cast<std::size_t>(alignment), bytes);
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

namespace keyrow::test {

Refusal::Refusal(std::size_t allowed) { countdown = static_cast<std::ptrdiff_t>(allowed); }
Refusal::~Refusal() { countdown = -1; }

}  // namespace keyrow::test

void* operator new(std::size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new(std::size_t bytes, std::align_val_t at) { return or_throw(allocate(bytes, at)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return allocate(bytes); }
void* operator new(std::size_t bytes, std::align_val_t at, const std::nothrow_t&) noexcept {
  return allocate(bytes, at);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { std::free(block); }

// The linker chooses these names.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

decltype(mmap) __real_mmap;
decltype(mremap) __real_mremap;

void* __wrap_mmap(void* at, std::size_t bytes, int access, int flags, int file, off_t offset) {
  return refused() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
}

void* __wrap_mremap(void* from, std::size_t old_bytes, std::size_t bytes, int flags, void* to) {
  return refused() ? MAP_FAILED : __real_mremap(from, old_bytes, bytes, flags, to);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

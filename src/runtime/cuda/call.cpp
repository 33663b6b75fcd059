#include "runtime/cuda/call.h"

#include <array>
#include <deque>
#include <limits>
#include <unordered_map>
#include <utility>

#include "keyrow/runtime.h"
#include "runtime/error.h"

namespace keyrow {
namespace cuda {

struct Context {
  static constexpr std::size_t most_checks = 4;

  Context(Device number, Gpu about) : device(number), gpu(std::move(about)), memory(number) {}

  Device device;
  Gpu gpu;
  Memory memory;
  std::recursive_mutex mutex;
  std::unordered_map<Kernel, unsigned> occupancies;
  Event last_call;
  Stream last_stream = nullptr;
  Array<std::uint32_t> words;  // Pinned, for Call::check.
};

namespace {

// Enough to fill each multiprocessor several times over.
constexpr std::size_t blocks_per_multiprocessor = 64;

thread_local std::array<Stream, max_gpus> streams;

Stream& stream_of(Device device) {
  if (!device.is_gpu() || device.gpu >= max_gpus) {
    fail("a GPU's number must be from 0 to {}, got {}", max_gpus - 1, device.gpu);
  }
  return streams[device.gpu];
}

// Never destroyed, because tables may outlive static objects.
std::deque<Context>& contexts() {
  static auto* const all = [] {
    auto found = std::make_unique<std::deque<Context>>();
    for (Gpu& gpu : driver().gpus()) {
      found->emplace_back(Device{static_cast<int>(found->size())}, std::move(gpu));
    }
    return found.release();
  }();
  return *all;
}

Context& context_of(Device device) {
  std::size_t count = 0;
  try {
    count = contexts().size();
  } catch (const std::runtime_error& error) {
    fail<std::runtime_error>("cuda:{} cannot be used: {}", device.gpu, error.what());
  }
  if (!device.is_gpu() || std::cmp_greater_equal(device.gpu, count)) {
    fail("there is no device cuda:{}; this process sees {} GPUs", device.gpu, count);
  }
  return contexts()[device.gpu];
}

}  // namespace

const Gpu& gpu_of(Device device) { return context_of(device).gpu; }

Call::Call(Device device)
    : context_(context_of(device)),
      turn_(context_.mutex),
      stream_(stream_of(device)),
      selected_(device) {
  if (driver().is_capturing(stream_)) {
    fail<std::logic_error>("keyrow's calls cannot be captured in a CUDA graph");
  }
  if (!context_.last_call) {
    context_.words = {driver().allocate_pinned(Context::most_checks * sizeof(std::uint32_t))};
    context_.last_call = driver().make_event();
  }
  if (std::exchange(context_.last_stream, stream_) != stream_ ||
      reinterpret_cast<std::uintptr_t>(stream_) == per_thread_stream) {
    driver().follow(context_.last_call, stream_);
  }
}

Call::~Call() {
  try {
    driver().record(context_.last_call, stream_);
    // The next call reports a lost GPU. NOLINTNEXTLINE(bugprone-empty-catch)
  } catch (const std::exception&) {
  }
}

std::shared_ptr<void> Call::take_bytes(std::size_t count, std::size_t size, bool lasting) {
  if (count == 0) return nullptr;
  if (count > std::numeric_limits<std::size_t>::max() / 4 / size) {
    fail<OutOfMemory>("no GPU has room for {} elements", count);
  }
  Memory& memory = context_.memory;
  return lasting ? memory.take_lasting(count * size) : memory.take(count * size, stream_);
}

std::shared_ptr<void> Call::map(const std::shared_ptr<void>& start, std::size_t bytes) {
  return context_.memory.map(start, bytes);
}

bool Call::is_on_gpu(const void* address) {
  if (address == nullptr) return false;
  const Device device = driver().locate(address).device;
  if (device.is_gpu() && device != context_.device) {
    fail("an array is on cuda:{}, and the table on cuda:{}", device.gpu, context_.device.gpu);
  }
  return device.is_gpu();
}

void Call::copy_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  driver().copy(to, from, bytes, stream_);
  if (driver().locate(to).pinned || driver().locate(from).pinned) wait();
}

std::size_t Call::resident_blocks(Kernel kernel) {
  unsigned& each = context_.occupancies[kernel];
  if (each == 0) each = driver().occupancy(kernel);
  return std::size_t{context_.gpu.multiprocessors} * each;
}

void Call::launch(Kernel kernel, std::size_t threads, std::span<const std::byte> argument) {
  if (threads == 0) return;
  const std::size_t blocks = std::min((threads + block_threads - 1) / block_threads,
                                      context_.gpu.multiprocessors * blocks_per_multiprocessor);
  driver().launch(kernel, static_cast<unsigned>(blocks), argument, stream_);
}

void Call::check(const std::uint32_t* word, std::function<void(std::uint32_t)> verify) {
  if (verifiers_.size() == Context::most_checks) confirm();
  driver().copy(context_.words.data() + verifiers_.size(), word, sizeof(*word), stream_);
  verifiers_.push_back(std::move(verify));
}

void Call::confirm() {
  if (verifiers_.empty()) return;
  wait();
  const std::uint32_t* word = context_.words.data();
  for (const auto& verify : std::exchange(verifiers_, {})) verify(*word++);
}

void Call::wait() {
  driver().record(context_.last_call, stream_);
  driver().wait(context_.last_call);
}

}  // namespace cuda

OnStream::OnStream(Device device, Stream stream)
    : device_(device), before_(std::exchange(cuda::stream_of(device), stream)) {}

OnStream::~OnStream() { cuda::streams[device_.gpu] = before_; }

std::vector<std::string> gpu_names() {
  std::vector<std::string> names;
  try {
    for (const cuda::Context& context : cuda::contexts()) names.push_back(context.gpu.name);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): there is none to use.
  }
  return names;
}

}  // namespace keyrow

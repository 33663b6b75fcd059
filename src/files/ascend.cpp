#include "keyrow/ascend.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "cpu/kernels.h"
#include "runtime/error.h"
#include "runtime/parallel.h"
#include "table/checks.h"
#include "table/settings.h"

namespace keyrow::ascend {
namespace {

// The bits of a bucket's flags.
constexpr unsigned valid = 1;
constexpr unsigned filtered = 2;
constexpr unsigned exported = 4;
constexpr unsigned evicted = 8;

struct Head {
  Key key = -1;
  std::uint64_t counter = 0;
  std::int32_t written = 0;
  std::uint8_t spare[3] = {};  // Ascend's evict kernel sets its flag in the first of these.
  std::uint8_t flags = 0;
};
static_assert(sizeof(Head) == bucket_bytes(0));

constexpr std::size_t most_buckets = std::size_t{1} << 32;  // The hash has 32 bits.
constexpr std::uint32_t vacant = ~std::uint32_t{0};

const AdamW* adamw_of(const TableOptions& options) {
  return options.optimizer ? std::get_if<AdamW>(&*options.optimizer) : nullptr;
}

// For each bucket, the position of its key.
std::vector<std::uint32_t> place(std::span<const Key> keys, std::size_t bucket_count) {
  std::vector<std::uint32_t> owners(bucket_count, vacant);
  // In order of their homes, keys never probe over each other, however full the array is.
  std::vector<std::uint64_t> order(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    order[i] = ((hash(keys[i]) % bucket_count) << 32) | i;
  std::ranges::sort(order);
  std::size_t next = 0;
  std::size_t wrapped = 0;
  for (const std::uint64_t item : order) {
    std::size_t at = next = std::max<std::size_t>(next, item >> 32);
    if (next < bucket_count) {
      ++next;
    } else {
      while (owners[wrapped] != vacant) ++wrapped;
      at = wrapped;
    }
    owners[at] = static_cast<std::uint32_t>(item);
  }
  return owners;
}

std::uint64_t steps_behind(const BucketsView& buckets, const AdamW& adamw) {
  if (!buckets.beta1_power || !buckets.beta2_power) {
    fail("m and v need beta1_power and beta2_power, or step_count, for their bias correction");
  }
  const std::pair<double, double> first(adamw.beta1, *buckets.beta1_power);
  const std::pair<double, double> second(adamw.beta2, *buckets.beta2_power);
  // The larger beta's power lasts longer. Once it underflows, the count no longer matters.
  const auto [beta, power] = std::max(first, second);
  const double steps = std::round(std::log(std::max(power, 1e-38)) / std::log(beta));
  for (const auto& [b, p] : {first, second}) {
    if (const bool fits = steps >= 0 && std::abs(std::pow(b, steps) - p) <= 1e-3; !fits) {
      fail(
          "beta1_power {:g} and beta2_power {:g} are not one step's powers of the betas {} and {}; "
          "give the optimizer that trained the table",
          first.second, second.second, first.first, second.first);
    }
  }
  return static_cast<std::uint64_t>(steps);
}

}  // namespace

std::uint32_t hash(Key key) {
  std::uint32_t h = 0;
  for (const std::uint32_t word : std::bit_cast<std::array<std::uint32_t, 2>>(key)) {
    h = (std::rotl(h ^ (std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U), 13) * 5) + 0xE6546B64U;
  }
  h ^= sizeof(key);
  h = (h ^ (h >> 16)) * 0x85EBCA6BU;
  h = (h ^ (h >> 13)) * 0xC2B2AE35U;
  return h ^ (h >> 16);
}

Buckets to_buckets(const Table& table, std::size_t bucket_count) {
  const std::size_t dim = table.dim();
  const TableOptions options = table.options();
  const AdamW* const adamw = adamw_of(options);
  const Rows rows = table.export_rows({.state = adamw != nullptr});
  if (bucket_count < std::max<std::size_t>(rows.keys.size(), 1) || bucket_count > most_buckets) {
    fail("bucket_count must be at least 1 and the table's {} rows, and at most 2^32, got {}",
         rows.keys.size(), bucket_count);
  }

  Buckets out{.image = Buffer<std::uint8_t>(bucket_count * bucket_bytes(dim))};
  const std::size_t slots = adamw != nullptr ? rows.state_slots : 0;
  const std::array moments{&out.m, &out.v, &out.max_v};
  for (std::size_t s = 0; s < slots; ++s) *moments[s] = Buffer<float>(bucket_count * dim);
  if (adamw != nullptr) {
    out.beta1_power = std::pow(adamw->beta1, rows.step_count);
    out.beta2_power = std::pow(adamw->beta2, rows.step_count);
  }

  const auto owners = place(rows.keys, bucket_count);
  const Draw draw = draw_for(options.init);
  const Plan plan = plan_for(Operation::fill, dim);
  parallel_for(bucket_count, 4 * plan.block, [&](std::size_t begin, std::size_t end) {
    for (std::size_t at = begin; at < end; ++at) {
      std::uint8_t* const bucket = &out.image[at * bucket_bytes(dim)];
      auto* const values = reinterpret_cast<float*>(bucket + sizeof(Head));
      values[dim - 1 + (dim % 2)] = 0;
      const std::size_t i = owners[at];
      Head head;
      if (i == vacant) {  // Ascend gives a new key whatever its bucket holds.
        const auto number = static_cast<Key>(at);
        cpu::kernels().fill(plan, draw, ~options.seed, &number, 1, values);
        for (std::size_t s = 0; s < slots; ++s) std::fill_n(&(*moments[s])[at * dim], dim, 0.0F);
      } else {
        head = {.key = rows.keys[i], .counter = rows.usage.counters[i], .written = 1};
        head.flags =
            valid | (rows.usage.filter_flags[i] * filtered) | (rows.usage.exported[i] * exported);
        std::copy_n(&rows.values[i * dim], dim, values);
        for (std::size_t s = 0; s < slots; ++s) {
          std::copy_n(&rows.state[((i * slots) + s) * dim], dim, &(*moments[s])[at * dim]);
        }
      }
      std::memcpy(bucket, &head, sizeof(head));
    }
  });
  return out;
}

Table from_buckets(const BucketsView& buckets, std::size_t dim, TableOptions options,
                   std::optional<std::uint64_t> step_count) {
  validate(dim, options);
  const std::size_t stride = bucket_bytes(dim);
  const std::size_t bucket_count = buckets.image.size() / stride;
  if (buckets.image.size() % stride != 0) {
    fail("image has {} bytes, and buckets of dim {} have {}", buckets.image.size(), dim, stride);
  }

  const std::array moments{buckets.m, buckets.v, buckets.max_v};
  std::size_t slots = 0;
  if (!std::ranges::all_of(moments, &View<float>::empty)) {
    // Ascend passes max_v even without amsgrad, so its presence tells nothing.
    if (!options.optimizer) options.optimizer = AdamW{};
    const AdamW* const adamw = adamw_of(options);
    if (adamw == nullptr) fail("m and v need the optimizer AdamW");
    slots = adamw->amsgrad ? 3 : 2;
    const char* const names[] = {"m", "v", "max_v"};
    for (std::size_t s = 0; s < slots; ++s)
      check_size(names[s], moments[s].size(), bucket_count, dim);
    if (!step_count) step_count = steps_behind(buckets, *adamw);
  }

  const auto head_at = [&](std::size_t at) {
    Head head;
    std::memcpy(&head, &buckets.image[at * stride], sizeof(head));
    return head;
  };
  std::vector<std::size_t> held;
  for (std::size_t at = 0; at < bucket_count; ++at) {
    const Head head = head_at(at);
    if (head.flags >= 2 * evicted || (head.written != 0 && head.written != 1)) {
      fail("image is not an array of buckets of dim {}: bucket {} has no valid header", dim, at);
    }
    if ((head.flags & valid) != 0 && ((unsigned{head.flags} | head.spare[0]) & evicted) == 0) {
      held.push_back(at);
    }
  }

  const std::size_t n = held.size();
  Rows rows{.keys = Buffer<Key>(n),
            .values = Buffer<float>(n * dim),
            .state = Buffer<float>(n * slots * dim),
            .step_count = step_count.value_or(0),
            .usage = {.counters = Buffer<std::uint64_t>(n),
                      .filter_flags = Buffer<std::uint8_t>(n),
                      .exported = Buffer<std::uint8_t>(n)}};
  parallel_for(
      n, 16 * plan_for(Operation::copy, dim).block, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) {
          const Head head = head_at(held[i]);
          rows.keys[i] = head.key;
          rows.usage.counters[i] = head.counter;
          rows.usage.filter_flags[i] = head.flags & filtered;
          rows.usage.exported[i] = head.flags & exported;
          std::memcpy(&rows.values[i * dim], &buckets.image[(held[i] * stride) + sizeof(Head)],
                      dim * sizeof(float));
          for (std::size_t s = 0; s < slots; ++s) {
            std::copy_n(&moments[s][held[i] * dim], dim, &rows.state[((i * slots) + s) * dim]);
          }
        }
      });
  Table table(dim, options);
  table.restore(rows.view());
  if (table.size() != n) fail("image holds a key in two buckets");
  return table;
}

}  // namespace keyrow::ascend

// Reductions over segments of rows, accumulated in registers.
#include "table/cpu/kernels/access.h"

namespace keyrow::cpu::KEYROW_TARGET {
namespace {

// Reads the strips of entries, and fetches the same strip of a later entry.
template <Dtype Known>
struct Reader : Segments {
  std::size_t ahead;

  template <std::size_t N>
  [[nodiscard]] KEYROW_INLINE auto strip(std::size_t entry, std::size_t dim,
                                         std::size_t column) const {
    const Access<Source, Known> in{source};
    in.template fetch<N>((rows[std::min(entry + ahead, entries - 1)] * dim) + column);
    return in.template load<N>((rows[entry] * dim) + column);
  }
};

// Calls kernel(strips, reader).
template <std::size_t Widest, class F>
KEYROW_INLINE void with_reader(const Plan& plan, const Segments& segments, const F& kernel) {
  with_access<Widest>(plan, segments.source.dtype != Dtype::float32,
                      [=, ahead = plan.prefetch](auto strips, auto known)
                          KEYROW_LAMBDA { kernel(strips, Reader<known>{segments, ahead}); });
}

// add(total, strip, entry, element) adds one entry's strip, which starts at `element` of the
// source.
template <class Add>
KEYROW_INLINE void sum_with(const Plan& plan, const Segments& segments, std::size_t begin,
                            std::size_t end, bool mean, float* out, const Add& add) {
  with_reader<accumulator_floats>(plan, segments, [=](auto strips, const auto& in) KEYROW_LAMBDA {
    float* row = out;
    for (std::size_t s = begin; s < end; ++s, row += strips.dim) {
      const std::size_t first = in.starts[s];
      const std::size_t last = in.starts[s + 1];
      std::size_t run_start = first;
      do {
        const std::size_t run_end = std::min<std::size_t>(run_start + run_length, last);
        strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
          auto total = reg::broadcast<lanes>(0.0F);
          for (std::size_t i = run_start; i < run_end; ++i) {
            total = add(total, in.template strip<lanes>(i, strips.dim, column), i,
                        (in.rows[i] * strips.dim) + column);
          }
          if (run_start != first) [[unlikely]]
            total = reg::load<lanes>(row + column) + total;
          if (mean && run_end == last && last != first)
            total = total / static_cast<float>(last - first);
          store(row + column, total);
        });
        run_start = run_end;
      } while (run_start < last);
    }
  });
}

}  // namespace

void sum(const Plan& plan, const Segments& segments, std::size_t begin, std::size_t end, bool mean,
         float* out) {
  const auto with = [&](const auto& add)
                        KEYROW_LAMBDA { sum_with(plan, segments, begin, end, mean, out, add); };
  if (segments.winners != nullptr) {
    with([winners = segments.winners, names = segments.names]<class V>(
             const V& total, const V& strip, std::size_t i, std::size_t element) KEYROW_LAMBDA {
      return total + select(reg::load<V::lanes>(winners + element) == names[i], strip, 0.0F);
    });
  } else if (segments.weights != nullptr) {
    with([weights = segments.weights](const auto& total, const auto& strip, std::size_t i,
                                      std::size_t)
             KEYROW_LAMBDA { return fma(strip, weights[i], total); });
  } else {
    with([](const auto& total, const auto& strip, std::size_t, std::size_t)
             KEYROW_LAMBDA { return total + strip; });
  }
}

void max(const Plan& plan, const Segments& segments, std::size_t begin, std::size_t end, float* out,
         std::uint32_t* winners) {
  with_reader<accumulator_floats / 2>(
      plan, segments, [=](auto strips, const auto& in) KEYROW_LAMBDA {
        for (std::size_t s = begin; s < end; ++s) {
          const std::uint32_t first = in.starts[s];
          const std::uint32_t last = in.starts[s + 1];
          strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
            auto best = first == last ? reg::broadcast<lanes>(0.0F)
                                      : in.template strip<lanes>(first, strips.dim, column);
            auto winner = reg::broadcast<lanes>(first);
            for (std::uint32_t i = first + 1; i < last; ++i) {
              const auto strip = in.template strip<lanes>(i, strips.dim, column);
              // NaN wins, and of equal values the first. NOLINTNEXTLINE(misc-redundant-expression)
              const auto wins = (strip > best) | (strip != strip);
              best = select(wins, strip, best);
              winner = select(wins, i, winner);
            }
            const std::size_t at = ((s - begin) * strips.dim) + column;
            store(out + at, best);
            if (winners != nullptr) store(winners + at, winner);
          });
        }
      });
}

void dot(const Plan& plan, const Segments& segments, std::size_t begin, std::size_t end,
         const float* grads, float* out) {
  with_reader<4 * line_floats>(plan, segments, [=](auto strips, const auto& in) KEYROW_LAMBDA {
    for (std::size_t s = begin; s < end; ++s) {
      for (std::size_t i = in.starts[s]; i < in.starts[s + 1]; ++i) {
        float total = 0;
        strips.each([&](auto lanes, std::size_t column) KEYROW_LAMBDA {
          total += first_lane(reduce_sum(in.template strip<lanes>(i, strips.dim, column) *
                                         reg::load<lanes>(grads + (s * strips.dim) + column)));
        });
        out[i] = total;
      }
    }
  });
}

}  // namespace keyrow::cpu::KEYROW_TARGET

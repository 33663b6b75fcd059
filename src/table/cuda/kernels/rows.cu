#include "table/cuda/kernels/access.h"
#include "table/cuda/kernels/rows.h"
#include "table/cuda/kernels/slots.h"
#include "table/formulas/first_value.h"

namespace keyrow::cuda {
namespace {

KEYROW_DEVICE void write(const Target& to, std::size_t at, float x) {
  Stored<1>::nearest({{x}}, to.dtype).store(to, at);
}

}  // namespace

template <int W>
KEYROW_DEVICE void run(const Copy<W>& k) {
  each_piece<W>(k.count.get(), k.plan, [&](std::size_t i, unsigned column) {
    const std::size_t from = k.from_rows != nullptr ? k.from_rows[i] : i;
    const std::size_t to = k.to_rows != nullptr ? k.to_rows[i] : i;
    auto piece = Stored<W>::load(k.from.data, k.from.dtype, (from * k.stride) + column);
    if (k.from.dtype != k.to.dtype || k.lengths != nullptr) {
      Floats<W> x = piece.widen(k.from.dtype);
      if (k.lengths != nullptr && k.lengths[i] > 1) {
        const float scale = 1.0F / static_cast<float>(k.lengths[i]);
        unrolled<W>([&](int j) { x.at[j] *= scale; });
      }
      piece = Stored<W>::nearest(x, k.to.dtype);
    }
    piece.store(k.to, (to * k.plan.dim) + column);
  });
}

template <class Formula>
KEYROW_DEVICE void run(const Fill<Formula>& k) {
  each_group(k.count.get(), k.plan.lanes, [&](std::size_t i, unsigned lane) {
    const std::size_t row = k.rows[i];
    for (unsigned column = lane; column < k.state_width; column += k.plan.lanes) {
      write(k.state, (row * k.state_width) + column, 0);
    }
    if (k.values.data == nullptr) return;
    const std::uint64_t stream = row_stream(k.seed, k.infos[row].key);
    for (unsigned column = lane; column < k.plan.dim; column += k.plan.lanes) {
      write(k.values, (row * k.plan.dim) + column,
            k.draw(symmetric_unit(random_bits(stream, Bits(column)))).value);
    }
  });
}

KEYROW_DEVICE void run(const FollowDefault& k) {
  const std::size_t row = k.keyed ? find(k.roster, k.key) : absent_row;
  each_item(k.dim, [&](std::size_t column) {
    if (row == absent_row) return write(k.values, column, k.value);
    Stored<1>::load(k.values.data, k.values.dtype, (row * k.dim) + column).store(k.values, column);
  });
  if (thread_number() != 0 || k.roster.counts->default_row == row) return;
  k.roster.counts->default_row = static_cast<Row>(row);
  k.roster.infos[absent_row].freed_in = k.epoch;
}

KEYROW_KERNEL_AT_EACH_WIDTH(Copy);
KEYROW_KERNEL(Fill<NormalDraw>);
KEYROW_KERNEL(Fill<UniformDraw>);
KEYROW_KERNEL(FollowDefault);

}  // namespace keyrow::cuda

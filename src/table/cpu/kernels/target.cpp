#include "table/cpu/kernels/target.h"

namespace keyrow::cpu {

// The build names this object after the instruction set.
extern const Kernels KEYROW_KERNELS;
const Kernels KEYROW_KERNELS = {
    .find = KEYROW_TARGET::find,
    .insert = KEYROW_TARGET::insert,
    .insert_within = KEYROW_TARGET::insert_within,
    .renumber = KEYROW_TARGET::renumber,
    .erase = KEYROW_TARGET::erase,
    .use = KEYROW_TARGET::use,
    .copy = KEYROW_TARGET::copy,
    .fill = KEYROW_TARGET::fill,
    .sum = KEYROW_TARGET::sum,
    .max = KEYROW_TARGET::max,
    .dot = KEYROW_TARGET::dot,
    .update = KEYROW_TARGET::update,
};

}  // namespace keyrow::cpu

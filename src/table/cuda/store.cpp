#include "table/store.h"
std::unique_ptr<keyrow::Store> keyrow::cuda::make_store(std::size_t, const TableOptions&) {
  return {};
}

// One contender in the benchmark of tables on disk.
#pragma once

#include <memory>
#include <string>

#include "keyrow/table.h"

namespace bench {

using Keys = std::span<const keyrow::Key>;

class Trainer {
 public:
  virtual ~Trainer() = default;

  // Gives new keys these rows.
  virtual void insert(Keys keys, std::span<const float> rows) = 0;
  // After the last of those.
  virtual void settle() {}
  // Looks the keys up, and takes a step of AdamW with its default settings. `next` is the batch of
  // the next step.
  virtual void step(Keys keys, Keys next, std::span<float> out, std::span<const float> grads) = 0;
};

std::unique_ptr<Trainer> make_rocksdb(const std::string& folder, std::size_t dim,
                                      std::size_t memory);

}  // namespace bench

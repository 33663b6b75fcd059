// One table with random options, and random calls on it and on its model.
#pragma once

#include "../random.h"
#include "../scratch_folder.h"
#include "model.h"
#include "refusal.h"

namespace keyrow::test {

struct Scale {
  std::size_t keys;  // The most distinct keys.
  std::size_t dim;   // The largest dim.
  std::size_t calls;
};

class Episode {
 public:
  // With `starved`, each of a call's allocations fails in turn before the call may succeed.
  Episode(std::uint64_t seed, const Scale& scale, bool starved);

  // Throws std::runtime_error if the table and the model then differ.
  void call();

  [[nodiscard]] std::size_t refusals() const { return refusals_; }

 private:
  // episode.cpp
  TableOptions some_options();
  Optimizer some_optimizer();
  Keys some_keys();
  Floats some_floats(std::size_t count);
  void attempt(const std::function<void()>& call);
  // Returns false if the batch is too large for max_rows, and was rightly refused.
  bool attempt_insertion(const Keys& keys, bool inserts, const std::function<void()>& call);

  // training.cpp
  void lookup();
  void pool();
  void apply();
  void step();
  void change_optimizer();
  void keep_gradient(const Probe& probe, const Floats& grads);
  void drop_gradient();

  // contents.cpp
  void contains();
  void assign();
  void restore();
  void erase();
  void expire();
  void export_fresh();
  void reset_optimizer();
  void replace();
  void save();
  void save_delta();
  void reload();

  Random random_;
  bool starved_;
  std::size_t refusals_ = 0;
  std::size_t dim_;
  Keys universe_;
  Model model_;
  Table table_{1};
  Gradient pending_;

  ScratchFolder folder_;
  std::vector<std::filesystem::path> chain_;
  Table replica_{1};
};

inline Doubles row_of(const Floats& array, std::size_t row, std::size_t width) {
  return {array.data() + (row * width), array.data() + ((row + 1) * width)};
}

}  // namespace keyrow::test

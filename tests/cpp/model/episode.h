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

// Each of a call's allocations, or each of its requests to a disk, fails in turn before the call
// may succeed.
enum class Trouble : std::uint8_t { none, memory, disk };

struct Setting {
  Device device = {};
  bool cached = false;
  bool spills = false;
  Trouble trouble = Trouble::none;
};

// Returns the number of calls that met trouble. KEYROW_EPISODES multiplies the episodes.
std::size_t run_episodes(std::size_t episodes, const Scale& scale, const Setting& setting = {});

class Episode {
 public:
  Episode(std::uint64_t seed, const Scale& scale, const Setting& setting);

  // Throws std::runtime_error if the table and the model then differ.
  void call();

  [[nodiscard]] std::size_t refusals() const { return refusals_; }

 private:
  // episode.cpp
  TableOptions some_options();
  [[nodiscard]] LoadOptions loading(bool read_only) const;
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
  void prefetch();
  void reinitialize();
  void copy();

  Random random_;
  Setting setting_;
  ScratchFolder folder_;
  std::size_t refusals_ = 0;
  std::size_t dim_;
  Keys universe_;
  Model model_;
  Table table_{1};
  Gradient pending_;

  std::vector<std::filesystem::path> chain_;
  Table replica_{1};
};

inline Doubles row_of(const Floats& array, std::size_t row, std::size_t width) {
  return {array.data() + (row * width), array.data() + ((row + 1) * width)};
}

}  // namespace keyrow::test

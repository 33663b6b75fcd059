// A plan with its compiled code.
#pragma once

#include "fuse/cpu/loader.h"
#include "fuse/plan.h"

namespace keyrow::fuse {

class Executable {
 public:
  Executable(Plan plan, const std::string& headers);

  [[nodiscard]] bool accepts(std::span<const Array> inputs) const;

  // `numbers` starts as the sizes.
  std::vector<Result> run(std::span<const Array> inputs, std::vector<std::int64_t> numbers) const;

 private:
  class Call;

  Plan plan_;
  std::vector<StageFunction> stages_;
};

}  // namespace keyrow::fuse

// A plan with its compiled code.
#pragma once

#include "fuse/plan.h"

namespace keyrow::fuse {

class Executable {
 public:
  explicit Executable(Plan plan) : plan_(std::move(plan)) {}
  virtual ~Executable() = default;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  virtual std::vector<Result> run(std::span<const Array> inputs,
                                  std::vector<std::int64_t> sizes) const = 0;

 protected:
  Plan plan_;
};

std::unique_ptr<Executable> build_for_cpu(Plan&& plan, const std::string& headers);
std::unique_ptr<Executable> build_for_gpu(Plan&& plan, const std::string& headers);

}  // namespace keyrow::fuse

// A plan with its compiled code.
#pragma once

#include "fuse/frame.h"

namespace keyrow::fuse {

class Executable {
 public:
  explicit Executable(Plan plan) : plan_(std::move(plan)) {}
  virtual ~Executable() = default;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  virtual void run(Frame& frame, std::span<const Array> inputs) const = 0;

 protected:
  Plan plan_;
};

std::unique_ptr<Executable> build_for_cpu(Plan&& plan, const std::string& headers);
std::unique_ptr<Executable> build_for_gpu(Plan&& plan, const std::string& headers);

}  // namespace keyrow::fuse

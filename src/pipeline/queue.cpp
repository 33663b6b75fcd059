#include "pipeline/queue.h"

namespace keyrow {

void Queue::submit() {
  if (commands_.empty()) return;
  before_submit();
  for (const auto& [name, run, step] : commands_) {
    if (observer != nullptr) observer(name);
    run(step);
  }
  if (observer != nullptr) observer(nullptr);
  commands_.clear();
  after_submit();
}

std::size_t Queue::fetch(Count count) {
  if (count.is_known()) return count.most;
  std::uint32_t exact = 0;
  transfer(count.exact, std::span(&exact, 1));
  return exact;
}

std::uint32_t* Checks::add(std::function<void(std::uint32_t)> check) {
  if (checks_.empty()) words_ = queue_.zeros<std::uint32_t>(most_);
  checks_.push_back(std::move(check));
  return words_ + checks_.size() - 1;
}

std::uint32_t* Checks::refusal() {
  if (refusal_ == nullptr) refusal_ = queue_.zeros<std::uint32_t>(1);
  return refusal_;
}

void Checks::confirm() {
  if (checks_.empty()) return;
  List<std::uint32_t> words(checks_.size(), queue_.host());
  queue_.transfer(words_, std::span(words));
  for (std::size_t i = 0; i < words.size(); ++i) checks_[i](words[i]);
  checks_.clear();
}

}  // namespace keyrow

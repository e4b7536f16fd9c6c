#include "harness/program/progress.hpp"

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <utility>

namespace chunkwise::program {

Progress::Progress(std::string activity, std::size_t files)
    : activity_(std::move(activity)), files_(files), clock_([this] { show_until_stopped(); }) {}

Progress::~Progress() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  stop_.notify_one();
  clock_.join();
  erase();
}

void Progress::finish_one(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  ++done_;
  erase();
  std::cout << text << std::flush;
}

void Progress::show_until_stopped() {
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  for (int seconds = 2;; seconds += is_terminal ? 1 : 5) {
    const auto next_line = start + std::chrono::seconds(seconds);
    if (stop_.wait_until(lock, next_line, [this] { return is_stopped_; })) return;
    erase();
    std::cerr << activity_ << ": " << done_ << " of " << files_ << " files done, " << seconds
              << " s" << (is_terminal ? "" : "\n") << std::flush;
    is_on_screen_ = is_terminal;
  }
}

void Progress::erase() {
  if (std::exchange(is_on_screen_, false)) std::cerr << "\r\033[K" << std::flush;
}

}  // namespace chunkwise::program

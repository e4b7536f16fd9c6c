// A line on standard error that shows that a long run is alive, and how far it has come.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace chunkwise::program {

/// It is silent for the first two seconds. Then a terminal has one line that is rewritten each
/// second, and a log gets a line every five.
class Progress {
 public:
  Progress(std::string activity, std::size_t files);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Counts a file as done, and prints text on standard output without the line in its way.
  void finish_one(std::string_view text);

 private:
  void show_until_stopped();
  void erase();

  std::string activity_;
  std::size_t files_;
  std::size_t done_ = 0;
  bool is_on_screen_ = false;
  bool is_stopped_ = false;
  std::mutex mutex_;
  std::condition_variable stop_;
  std::thread clock_;
};

}  // namespace chunkwise::program

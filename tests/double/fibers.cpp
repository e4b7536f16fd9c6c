#include "tests/double/fibers.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/double/context.hpp"

namespace chunkwise::host_double {
namespace {

using tile::kWarp;

constexpr int kMostThreads = 1024;
constexpr int kBarriers = 16;

/// Not a multiple of a page, or the tops of all stacks would compete for the same lines of the
/// cache.
constexpr std::size_t kStackBytes = std::size_t{128} * 1024 + 320;

/// Threads that wait for one another.
struct Meeting {
  int present = 0;
  int round = 0;

  /// True for the last to come.
  bool attend(const char* what, int expected);
};

/// Most waits are for a meeting, so those are checked without a call.
struct Fiber : Context {
  bool finished = true;
  const char* waiting_for = nullptr;
  const Meeting* meeting = nullptr;  ///< If it waits for one,
  int round = 0;                     ///< and the round that it came to.
  bool (*ready)(const void*) = nullptr;
  const void* context = nullptr;

  bool can_run() const {
    if (meeting) return meeting->round != round;
    return !finished && (!ready || ready(context));
  }
};

struct Warp {
  Meeting meeting;
  const char* instruction = nullptr;
  Lanes<void> parts{};
};

struct Block {
  const std::function<void()>* body = nullptr;
  std::array<Warp, kMostThreads / kWarp> warps{};
  std::array<Meeting, kBarriers> barriers{};
  std::vector<std::function<void()>> events{};
  std::string failure{};
};

Position here;
Block block;
Context scheduler;
std::array<Fiber, kMostThreads> fibers;

/// Goes on with the first of a warp's lanes, from `lane` round, that can run. False if none can.
[[gnu::always_inline]] inline bool resume_lane(Context& from, int warp, int lane) {
  for (unsigned i = 0; i < kWarp; ++i) {
    const int thread = warp * kWarp + static_cast<int>((lane + i) % kWarp);
    if (!fibers[thread].can_run()) continue;
    here.thread = thread;
    fibers[thread].meeting = nullptr;
    fibers[thread].ready = nullptr;
    from.switch_to(fibers[thread]);
    return true;
  }
  return false;
}

/// A warp's lanes hand over to one another, and to the scheduler once none can go on.
[[gnu::always_inline]] inline void suspend() {
  Fiber& own = fibers[here.thread];
  if (!resume_lane(own, here.thread / kWarp, here.thread + 1)) own.switch_to(scheduler);
}

[[gnu::always_inline]] inline bool Meeting::attend(const char* what, int expected) {
  if (++present >= expected) {
    present = 0;
    ++round;
    return true;
  }
  Fiber& own = fibers[here.thread];
  own.waiting_for = what;
  own.meeting = this;
  own.round = round;
  suspend();
  return false;
}

void fiber_main() {
  (*block.body)();
  fibers[here.thread].finished = true;
  suspend();
}

void start(int thread) {
  static const auto stacks =
      std::make_unique_for_overwrite<std::byte[]>(kMostThreads * kStackBytes);
  Fiber& fiber = fibers[thread];
  fiber.start_at(fiber_main, {&stacks[thread * kStackBytes], kStackBytes});
  fiber.finished = false;
  fiber.meeting = nullptr;
  fiber.ready = nullptr;
}

[[noreturn]] void abandon(const std::string& message) {
  throw std::runtime_error("host double, block " + std::to_string(here.block) + ": " + message);
}

/// Runs a warp until none of its lanes can go on. False if none could.
bool run_warp(int warp) {
  const bool ran = resume_lane(scheduler, warp, 0);
  if (!block.failure.empty()) abandon(block.failure);
  return ran;
}

std::string describe_deadlock() {
  std::string report = "deadlock.";
  for (int warp = 0; warp < here.threads / kWarp; ++warp) {
    const auto lanes = std::span(fibers).subspan(warp * kWarp, kWarp);
    const auto stuck = std::ranges::find(lanes, false, &Fiber::finished);
    if (stuck == lanes.end()) continue;
    report += " Warp " + std::to_string(warp) + " waits for " + stuck->waiting_for + ".";
  }
  return report;
}

}  // namespace

const Position& position() { return here; }

void run_block(int index, int blocks, int threads, const std::function<void()>& body) {
  static std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  here = {0, threads, index, blocks};
  block = {.body = &body};
  const auto own = std::span(fibers).first(threads);
  for (int thread = 0; thread < threads; ++thread) start(thread);

  const int warps = threads / kWarp;
  while (true) {
    const auto first = static_cast<int>(random() % warps);
    bool ran = false;
    for (int i = 0; i < warps && !ran; ++i) ran = run_warp((first + i) % warps);
    if (!block.events.empty() && (!ran || random() % 4 == 0)) {
      std::swap(block.events[random() % block.events.size()], block.events.back());
      block.events.back()();
      block.events.pop_back();
    } else if (!ran) {
      break;
    }
  }
  if (!std::ranges::all_of(own, &Fiber::finished)) abandon(describe_deadlock());
}

void wait_until(const char* what, bool (*ready)(const void*), const void* context) {
  if (ready(context)) return;
  Fiber& fiber = fibers[here.thread];
  fiber.waiting_for = what;
  fiber.ready = ready;
  fiber.context = context;
  suspend();
}

void defer(std::function<void()> event) { block.events.push_back(std::move(event)); }

void fail(const std::string& message) {
  block.failure = "thread " + std::to_string(here.thread) + ": " + message;
  while (true) fibers[here.thread].switch_to(scheduler);
}

void meet_at(int id, int threads) { block.barriers.at(id).attend("a block barrier", threads); }

const Lanes<void>* meet_warp(const char* instruction, void* part) {
  Warp& warp = block.warps[here.thread / kWarp];
  if (warp.meeting.present == 0) warp.instruction = instruction;
  if (warp.instruction != instruction && std::strcmp(warp.instruction, instruction) != 0) {
    fail(std::string("its warp diverged between ") + warp.instruction + " and " + instruction);
  }
  warp.parts[here.thread % kWarp] = part;
  return warp.meeting.attend(instruction, kWarp) ? &warp.parts : nullptr;
}

}  // namespace chunkwise::host_double

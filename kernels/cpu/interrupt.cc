#include "cpu/interrupt.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <thread>

#include "platform/platform.h"

namespace roideploy::cpu {

struct Interrupt::Watch {
  std::thread::id thread;
  RoideployInterruptCheck check;
  void* data;
  int64_t due;  // in milliseconds
  bool checking;
};

namespace {

// A check may have to wait for a lock, such as Python's.
constexpr int64_t kCheckMilliseconds = 100;

using platform::coarse_milliseconds;

const platform::ThreadSlot& watch_slot() {
  static const platform::ThreadSlot slot;
  return slot;
}

Interrupt::Watch* thread_watch() { return static_cast<Interrupt::Watch*>(watch_slot().get()); }

}  // namespace

void set_interrupt_check(RoideployInterruptCheck check, void* data) {
  Interrupt::Watch* watch = thread_watch();
  if (!watch) {
    if (!check) return;
    watch = static_cast<Interrupt::Watch*>(std::calloc(1, sizeof *watch));
    if (!watch || !watch_slot().set(watch)) {
      std::free(watch);
      throw std::bad_alloc();
    }
    watch->thread = std::this_thread::get_id();
  }
  if (watch->checking) return;
  watch->check = check;
  watch->data = data;
  watch->due = coarse_milliseconds() + kCheckMilliseconds;
}

Interrupt::Interrupt() : watch_(thread_watch()) {
  if (watch_ && (!watch_->check || watch_->checking)) watch_ = nullptr;
}

void Interrupt::poll_watch() {
  if (watch_->thread == std::this_thread::get_id() && coarse_milliseconds() >= watch_->due) {
    watch_->checking = true;
    if (watch_->check(watch_->data)) stopped_ = true;
    watch_->checking = false;
    watch_->due = coarse_milliseconds() + kCheckMilliseconds;
  }
  if (stopped_.load(std::memory_order_relaxed)) throw std::runtime_error("interrupted");
}

void Interrupt::poll_until_idle(const std::atomic<int>& busy) {
  if (!watch_ || watch_->thread != std::this_thread::get_id()) return;
  // Most waits are short, and a sleep would outlast them.
  using namespace std::chrono;
  const auto start = steady_clock::now();
  while (busy > 0) {
    poll_watch();
    const auto waited = steady_clock::now() - start;
    if (waited < 1ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<nanoseconds>(waited / 16, 10ms));
    }
  }
}

}  // namespace roideploy::cpu

// Lets the host stop a long call, through the check that it set for the calling thread.
#pragma once

#include <roideploy/roideploy.h>

#include <atomic>

namespace roideploy::cpu {

void set_interrupt_check(RoideployInterruptCheck check, void* data);

// Made on the calling thread, and shared by those that work for it.
class Interrupt {
 public:
  struct Watch;

  Interrupt();

  // Throws if the host wants the call to end. It takes a few nanoseconds, unless a check is due.
  // The check may call the kernels, so the thread's scratch must not be in use.
  void poll() {
    if (watch_) poll_watch();
  }

  // On the calling thread, polls until `busy` is 0, since no other thread may run the check.
  void poll_until_idle(const std::atomic<int>& busy);

 private:
  void poll_watch();

  Watch* watch_;
  std::atomic<bool> stopped_{false};
};

}  // namespace roideploy::cpu

// Runs tasks on the threads that the host lends.
#pragma once

#include <roideploy/roideploy.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <stdexcept>
#include <type_traits>

#include "cpu/interrupt.h"

namespace roideploy::cpu {

// Work below this many cycles, roughly, is over before another thread could start.
constexpr double kMinThreadCycles = 40e3;

// Calls fn(i) for each i below `count`, starting them in order. `cycles` estimates them all.
// The first exception stops the rest, and is thrown again on the calling thread. The host may
// interrupt between calls. One that can take long is fn(i, interrupt), and polls that as it goes.
template <class Fn>
void parallel(const RoideployContext& context, size_t count, double cycles, const Fn& fn) {
  constexpr double kMaxWorkers = 256;
  const auto workers = size_t(std::min({double(count), cycles / kMinThreadCycles, kMaxWorkers}));
  Interrupt interrupt;
  const auto call = [&](size_t i) {
    interrupt.poll();
    if constexpr (std::is_invocable_v<const Fn&, size_t>) {
      fn(i);
    } else {
      fn(i, interrupt);
    }
  };
  if (workers < 2 || !context.parallel_for) {
    for (size_t i = 0; i < count; ++i) call(i);
    return;
  }
  struct Shared {
    decltype(call)& fn;
    Interrupt& interrupt;
    size_t count;
    std::atomic<size_t> next{0};
    std::atomic<int> busy{0};
    std::atomic<bool> failed{false};
    std::exception_ptr failure{};
  } shared{call, interrupt, count};
  const auto work = [](void* data, size_t) {
    Shared& all = *static_cast<Shared*>(data);
    const auto guarded = [&](const auto& step) {
      try {
        step();
      } catch (...) {
        if (!all.failed.exchange(true)) all.failure = std::current_exception();
      }
    };
    ++all.busy;
    guarded([&] {
      for (size_t i; !all.failed && (i = all.next++) < all.count;) all.fn(i);
    });
    --all.busy;
    guarded([&] { all.interrupt.poll_until_idle(all.busy); });
  };
  context.parallel_for(context.pool, workers, work, &shared);
  if (shared.failure) std::rethrow_exception(shared.failure);
  if (shared.next < count) throw std::runtime_error("the host's thread pool did not run the work");
}

}  // namespace roideploy::cpu

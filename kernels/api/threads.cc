// The parallel-for of hosts that have an OpenMP runtime, or no pool at all.
#include <roideploy/roideploy.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace {

struct Queue {
  size_t count;
  void (*task)(void*, size_t);
  void* data;
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<size_t> next{1};
};

void drain(void* pointer) {
  Queue& queue = *static_cast<Queue*>(pointer);
  // The caller is sure of a task, since only a task of its own can ask the host's interrupt check.
  if (queue.count > 0 && std::this_thread::get_id() == queue.caller) queue.task(queue.data, 0);
  for (size_t i; (i = queue.next++) < queue.count;) queue.task(queue.data, i);
}

}  // namespace

void roideploy_threads_parallel_for(void* pool, size_t count, void (*task)(void*, size_t),
                                    void* data) {
  const auto* threads = static_cast<const RoideployThreads*>(pool);
  Queue queue{count, task, data};
  if (!threads || threads->count < 2) return drain(&queue);
  // OpenMP ends the threads that a smaller team leaves out, so the whole team is always asked for.
  if (threads->gomp_parallel) return threads->gomp_parallel(drain, &queue, threads->count, 0);
  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min<size_t>(threads->count, count)) {
      helpers.emplace_back(drain, &queue);
    }
  } catch (const std::exception&) {
    // The threads that did start, and this one, do all the work.
  }
  drain(&queue);
  for (std::thread& helper : helpers) helper.join();
}

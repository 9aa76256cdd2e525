// The CPU executor of LiveRows. It reads one number a row, so it needs no threads.
#include <algorithm>

#include "cpu/interrupt.h"
#include "ops/rows/executors.h"

namespace roideploy::cpu {

void list_live_rows(const rows::Problem& problem, const RoideployContext&) {
  constexpr int kRowsBetweenPolls = 1 << 12;
  Interrupt interrupt;
  int32_t* next = problem.output;
  for (int row = 0; row < problem.count; ++row) {
    if (row % kRowsBetweenPolls == 0) interrupt.poll();
    if (problem.is_live(row)) *next++ = row;
  }
  std::fill(next, problem.output + problem.count, -1);
}

}  // namespace roideploy::cpu

#include "ops/pooling/cpu/windows.h"

#include "cpu/parallel.h"

namespace roideploy::cpu {
namespace {

constexpr int kMaxSide = 4096;  // bounds one box's taps, and the time between two polls
constexpr size_t kPartBoxes = 32;
constexpr size_t kWaveBoxes = 1024;  // so that their windows stay cached beside the planes
constexpr size_t kWaveBytes = 4 << 20;
constexpr double kListCycles = 50, kPassCycles = 10, kRowCycles = 6;
constexpr int kMaxLinesPerBin = 4;  // to prefetch; with more, most of them would not be read
constexpr double kTaskCycles = 400e3;

// For a box whose every bin could be as wide as the map.
size_t max_box_bytes(const Problem& problem) {
  const Size map = problem.maps[0], output = problem.output;
  return sizeof(Tap) * size_t(map.height + 3 * output.height) +
         sizeof(Pass) * size_t(divide_up(output.width, kTile) * divide_up(map.width, kWindow));
}

// Adds the passes of a tile, which are as many as its widest bin needs.
void list_passes(const Problem& problem, const Span<float>& span, int tile, Buffer<Pass>& passes) {
  const int width = problem.maps[0].width, columns = problem.output.width;
  const size_t first = passes.size();
  for (int quad = 0; quad < 2 && (2 * tile + quad) * kQuad < columns; ++quad) {
    for (int bin = 0; bin < std::min(kQuad, columns); ++bin) {
      const int column = quad_column(2 * tile + quad, columns) + bin;
      const Line<float> line = problem.line(span, column);
      if (line.empty()) continue;
      size_t next = first;
      int start = -kWindow;
      for_each_tap(line, width, false, [&](int cell, float weight) {
        if (cell >= start + kWindow) {
          if (next == passes.size()) passes.push({});
          start = std::min(cell, width - kWindow);
          passes[next++].at[quad][bin] = int32_t(column * problem.levels[0].channel + start);
        }
        passes[next - 1].weights[bin][quad * kWindow + cell - start] = weight;
      });
    }
  }
}

Windows list_windows(const Problem& problem, const Box* boxes, size_t count) {
  const View& view = problem.levels[0];
  Windows windows;
  Span<float> down[kPartBoxes];
  windows.pass_starts.push_back(0);
  for (size_t n = 0; n < count; ++n) {
    const Region<float> region = problem.region<float>(boxes[n].index);
    windows.boxes.push_back({region.image * view.image, problem.output_at(boxes[n].index, 0)});
    down[n] = region.y;
    for (int tile = 0; tile * kTile < problem.output.width; ++tile) {
      list_passes(problem, region.x, tile, windows.passes);
      windows.pass_starts.push_back(uint32_t(windows.passes.size()));
    }
  }
  windows.row_starts.push_back(0);
  for (int i = 0; i < problem.output.height; ++i) {
    for (size_t n = 0; n < count; ++n) {
      const Line<float> line = problem.line(down[n], i);
      if (!line.empty()) {
        for_each_tap(line, problem.maps[0].height, false, [&](int y, float weight) {
          windows.rows.push({int32_t(y * view.row), weight});
        });
      }
      windows.row_starts.push_back(uint32_t(windows.rows.size()));
    }
  }
  return windows;
}

// The hardware cannot foresee the boxes' reads. Where they come to most of the planes, an image's
// boxes share out the prefetching of the next ones.
void share_prefetches(const Problem& problem, std::vector<Windows>& parts, size_t count) {
  const auto box = [&](size_t n) -> auto& { return parts[n / kPartBoxes].boxes[n % kPartBoxes]; };
  const int64_t element = problem.type == ROIDEPLOY_FLOAT32 ? 4 : 2;
  const int64_t lines =
      divide_up<int64_t>(problem.output.width * problem.levels[0].channel * element, kLineBytes);
  for (size_t begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && box(end).features == box(begin).features) ++end;
    const int64_t share = divide_up(lines, int64_t(end - begin));
    for (size_t n = begin; n < end && share <= kMaxLinesPerBin * problem.output.width; ++n) {
      box(n).first_line = int32_t(int64_t(n - begin) * share);
      box(n).lines = int32_t(std::clamp<int64_t>(lines - box(n).first_line, 0, share));
    }
  }
}

void run_wave(const Job& job, const Box* boxes, size_t count, const RoideployContext& context) {
  const Problem& problem = job.problem;
  std::vector<Windows> parts((count + kPartBoxes - 1) / kPartBoxes);
  const double lines = double(count) * (problem.output.height + problem.output.width);
  parallel(context, parts.size(), lines * kListCycles, [&](size_t part) {
    const size_t first = part * kPartBoxes;
    parts[part] = list_windows(problem, boxes + first, std::min(kPartBoxes, count - first));
  });

  share_prefetches(problem, parts, count);

  // A task takes a few channels of a slice of the parts. It is done with the planes of a row of
  // bins before it starts on the next.
  double channel_cycles = 0;
  for (const Windows& part : parts) {
    const double rows = double(part.rows.size()) / double(part.boxes.size());
    channel_cycles += double(part.passes.size() + part.boxes.size()) *
                      (problem.output.height * kPassCycles + rows * kRowCycles);
  }
  const size_t blocks = size_t(divide_up(problem.channels, kWindowChannels));
  const size_t wanted =
      std::max(size_t(channel_cycles * kWindowChannels / kTaskCycles), 4 / blocks);
  const size_t slices = std::clamp<size_t>(wanted, 1, parts.size());
  const auto sum = [&](size_t task, Interrupt& interrupt) {
    const int channel = int(task / slices) * kWindowChannels;
    const int channels = std::min(kWindowChannels, problem.channels - channel);
    const size_t slice = task % slices;
    const size_t first = parts.size() * slice / slices, end = parts.size() * (slice + 1) / slices;
    for (int i = 0; i < problem.output.height; ++i) {
      for (size_t part = first; part < end; ++part) {
        interrupt.poll();
        sum_windows(job, parts[part], channel, channels, i);
      }
    }
  };
  parallel(context, blocks * slices, channel_cycles * problem.channels, sum);
}

}  // namespace

bool suits_windows(const Job& job) {
  const Problem& problem = job.problem;
  const View& view = problem.levels[0];
  const Size map = problem.maps[0], groups = problem.method.groups;
  const bool own_planes = problem.groups() > 1 && groups.height == problem.output.height &&
                          groups.width == problem.output.width;
  return own_planes && is_separable(job) && problem.type != ROIDEPLOY_FLOAT64 && view.column == 1 &&
         map.width >= kWindow && std::max(map.height, map.width) <= kMaxSide &&
         view.row <= INT32_MAX / map.height && view.channel <= INT32_MAX / 2 / groups.width;
}

void pool_by_windows(const Job& job, const std::vector<Box>& boxes,
                     const RoideployContext& context) {
  const size_t most = std::clamp<size_t>(kWaveBytes / max_box_bytes(job.problem), 1, kWaveBoxes);
  for (size_t first = 0; first < boxes.size(); first += most)
    run_wave(job, &boxes[first], std::min(most, boxes.size() - first), context);
}

}  // namespace roideploy::cpu

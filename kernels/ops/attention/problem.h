// One call of MultiScaleDeformableAttention, as a plain value that either executor takes.
#pragma once

#include "core/numeric.h"

namespace roideploy::attention {

constexpr int kMaxSide = 1 << 23;  // of a level, so that float32 can still tell its cells apart

// One level's cells lie row by row among the value's, from `start` on.
struct Level {
  int64_t start = 0;
  int height = 0, width = 0;

  ROIDEPLOY_HD int64_t end() const { return start + int64_t(height) * width; }
};

// One head of one query. Its channels are adjacent in the output.
struct Row {
  int64_t image, query, head;
};

// The gradients that are wanted have data. They are of the type Real<T>.
struct Gradients {
  RoideployTensor value, locations, weights;
};

struct Problem {
  RoideployTensor value;      // [B,S,heads,D]
  RoideployTensor shapes;     // [L,2]
  RoideployTensor locations;  // [B,Q,heads,L,P,2]
  RoideployTensor weights;    // [B,Q,heads,L,P]

  ROIDEPLOY_HD int64_t images() const { return value.shape[0]; }
  ROIDEPLOY_HD int64_t cells() const { return value.shape[1]; }
  ROIDEPLOY_HD int64_t heads() const { return value.shape[2]; }
  ROIDEPLOY_HD int64_t channels() const { return value.shape[3]; }
  ROIDEPLOY_HD int64_t queries() const { return weights.shape[1]; }
  ROIDEPLOY_HD int64_t levels() const { return weights.shape[3]; }
  ROIDEPLOY_HD int64_t points() const { return weights.shape[4]; }
  ROIDEPLOY_HD int64_t rows() const { return images() * queries() * heads(); }

  ROIDEPLOY_HD Row row(int64_t index) const {
    return {index / heads() / queries(), index / heads() % queries(), index % heads()};
  }
  ROIDEPLOY_HD int64_t index_of(Row row) const {
    return (row.image * queries() + row.query) * heads() + row.head;
  }

  // `axis` is 0 for the height and 1 for the width.
  ROIDEPLOY_HD int side(int64_t level, int axis) const {
    return static_cast<const int32_t*>(
        shapes.data)[level * shapes.strides[0] + axis * shapes.strides[1]];
  }

  // A level that does not fit among the value's cells has none.
  ROIDEPLOY_HD Level level_after(Level before, int64_t index) const {
    const Level level{before.end(), side(index, 0), side(index, 1)};
    const bool fits = lesser(level.height, level.width) > 0 &&
                      greater(level.height, level.width) <= kMaxSide && level.end() <= cells();
    return fits ? level : Level{before.end(), 0, 0};
  }

  ROIDEPLOY_HD Level level(int64_t index) const {
    Level found;
    for (int64_t n = 0; n <= index; ++n) found = level_after(found, n);
    return found;
  }
};

// The first element of a point, in a tensor like the weights or the locations.
template <class T>
ROIDEPLOY_HD T* point_in(const RoideployTensor& tensor, Row row, int64_t level, int64_t point) {
  const int64_t* const step = tensor.strides;
  return static_cast<T*>(tensor.data) + row.image * step[0] + row.query * step[1] +
         row.head * step[2] + level * step[3] + point * step[4];
}

// A head's first channel in a cell, in a tensor like the value.
template <class T>
ROIDEPLOY_HD T* cell_in(const RoideployTensor& tensor, Row row, int64_t cell) {
  const int64_t* const step = tensor.strides;
  return static_cast<T*>(tensor.data) + row.image * step[0] + cell * step[1] + row.head * step[2];
}

}  // namespace roideploy::attention

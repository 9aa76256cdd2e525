// A growing array of plain values, for hot loops: it makes room first, and is then written
// unchecked.
#pragma once

#include <algorithm>
#include <memory>

namespace roideploy::cpu {

template <class T>
class Buffer {
 public:
  Buffer() = default;
  // Starts in memory that outlives it, and moves to its own only if that is too small.
  Buffer(T* borrowed, size_t capacity) : values_(borrowed), capacity_(capacity) {}

  // Where the next `count` values, at most, may be written. `commit` then says where they ended.
  T* room(size_t count) {
    if (size_ + count > capacity_) {
      const size_t capacity = std::max(size_ + count, 2 * capacity_);
      std::unique_ptr<T[]> larger(new T[capacity]);
      std::copy_n(values_, size_, larger.get());
      owned_ = std::move(larger);
      values_ = owned_.get();
      capacity_ = capacity;
    }
    return end();
  }
  void commit(const T* end) { size_ = size_t(end - values_); }
  void push(const T& value) {
    *room(1) = value;
    ++size_;
  }
  void clear() { size_ = 0; }

  size_t size() const { return size_; }
  T* data() const { return values_; }
  T* begin() const { return data(); }
  T* end() const { return data() + size_; }
  T& operator[](size_t index) const { return values_[index]; }

 private:
  std::unique_ptr<T[]> owned_;
  T* values_ = nullptr;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace roideploy::cpu

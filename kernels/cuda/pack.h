// As many adjacent channels as one instruction moves.
#pragma once

#include <cstdint>

namespace roideploy::cuda {

template <class T>
struct alignas(16) Pack {
  static constexpr int kChannels = 16 / sizeof(T);
  T values[kChannels];
};

// Whether packs that start at `data`, or any of these numbers of elements on, are aligned.
template <class T, class... Steps>
bool are_whole_packs(const void* data, Steps... steps) {
  return reinterpret_cast<uintptr_t>(data) % sizeof(Pack<T>) == 0 &&
         ((steps % Pack<T>::kChannels == 0) && ...);
}

}  // namespace roideploy::cuda

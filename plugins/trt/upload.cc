// The driver is looked up late, since the library must load on a machine that has none.
#include "../../kernels/platform/platform.h"
#include "plugin.h"

bool roideploy::trt::upload(void* target, const void* source, size_t bytes,
                            cudaStream_t stream) noexcept {
  using Copy = int (*)(void*, const void*, size_t, cudaStream_t);
  static void* const driver = platform::open_library(platform::cuda_driver_name());
  static const auto copy = reinterpret_cast<Copy>(
      driver ? platform::find_symbol(driver, "cuMemcpyHtoDAsync_v2") : nullptr);
  return copy && copy(target, source, bytes, stream) == 0;
}

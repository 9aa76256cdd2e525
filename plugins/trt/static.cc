// Registers the plugins when the library is opened, for hosts that only call dlopen: Triton,
// `trtexec --staticPlugins` and ONNX Runtime's TensorRT provider. It cannot be the same file as the
// one for loadLibrary, since the registry would then keep a dangling creator.
#include <string>

#include "../../kernels/platform/platform.h"
#include "../common/operator.h"
#include "plugin.h"

namespace roideploy::trt {
namespace {

// IPluginRegistry differs between major versions, so TensorRT is looked up by its versioned names:
// whichever of its libraries the host has loaded, or else the full one.
std::vector<void*> open_tensorrt() {
  using platform::versioned_library_name;
  std::vector<std::string> names{versioned_library_name("nvinfer", NV_TENSORRT_MAJOR),
                                 versioned_library_name("nvinfer_lean", NV_TENSORRT_MAJOR)};
  if (NV_TENSORRT_MAJOR == 11) names.push_back(versioned_library_name("tensorrt_rtx", 1));
  std::vector<void*> libraries;
  for (const std::string& name : names) {
    if (void* library = platform::loaded_library(name)) libraries.push_back(library);
  }
  if (!libraries.empty()) return libraries;
  if (void* library = platform::open_library(names[0])) libraries.push_back(library);
  return libraries;
}

decltype(&::getLogger) get_logger = nullptr;

bool register_plugins() noexcept {
  try {
    for (void* library : open_tensorrt()) {
      const auto registry = reinterpret_cast<decltype(&::getPluginRegistry)>(
          platform::find_symbol(library, "getPluginRegistry"));
      if (!registry) continue;
      if (!get_logger)
        get_logger =
            reinterpret_cast<decltype(get_logger)>(platform::find_symbol(library, "getLogger"));
      for (auto* creator : creators()) registry()->registerCreator(*creator, plugin::kDomain);
    }
  } catch (const std::exception&) {
    // There is nobody to tell. TensorRT will name the plugin that it cannot find.
  }
  return true;
}

const bool kWasOpened = register_plugins();

}  // namespace

nvinfer1::ILogger* logger() noexcept { return get_logger ? get_logger() : nullptr; }

}  // namespace roideploy::trt

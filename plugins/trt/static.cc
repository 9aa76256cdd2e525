// Registers the plugins when the library is opened, for hosts that only call dlopen: Triton,
// `trtexec --staticPlugins` and ONNX Runtime's TensorRT provider. It cannot be the same file as the
// one for loadLibrary, since the registry would then keep a dangling creator.
#include <dlfcn.h>

#include <string>

#include "../common/operator.h"
#include "plugin.h"

namespace roideploy::trt {
namespace {

// IPluginRegistry differs between major versions, so TensorRT is looked up by its versioned names:
// whichever of its libraries the host has loaded, or else the full one.
std::vector<void*> open_tensorrt() {
  const std::string major = std::to_string(NV_TENSORRT_MAJOR);
  std::vector<std::string> names{"libnvinfer.so." + major, "libnvinfer_lean.so." + major};
  if (NV_TENSORRT_MAJOR == 11) names.push_back("libtensorrt_rtx.so.1");
  std::vector<void*> libraries;
  for (const std::string& name : names) {
    if (void* library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) libraries.push_back(library);
  }
  if (!libraries.empty()) return libraries;
  if (void* library = dlopen(names[0].c_str(), RTLD_LAZY)) libraries.push_back(library);
  return libraries;
}

decltype(&::getLogger) get_logger = nullptr;

__attribute__((constructor)) void register_plugins() noexcept {
  try {
    for (void* library : open_tensorrt()) {
      const auto registry =
          reinterpret_cast<decltype(&::getPluginRegistry)>(dlsym(library, "getPluginRegistry"));
      if (!registry) continue;
      if (!get_logger)
        get_logger = reinterpret_cast<decltype(get_logger)>(dlsym(library, "getLogger"));
      for (auto* creator : creators()) registry()->registerCreator(*creator, plugin::kDomain);
    }
  } catch (const std::exception&) {
    // There is nobody to tell. TensorRT will name the plugin that it cannot find.
  }
}

}  // namespace

nvinfer1::ILogger* logger() noexcept { return get_logger ? get_logger() : nullptr; }

}  // namespace roideploy::trt

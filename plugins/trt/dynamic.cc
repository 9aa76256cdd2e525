// The entry points for IPluginRegistry::loadLibrary and `trtexec --dynamicPlugins`.
#include <roideploy/roideploy.h>

#include <atomic>
#include <exception>

#include "plugin.h"

namespace {

std::atomic<nvinfer1::ILoggerFinder*> logger_finder{nullptr};

}  // namespace

nvinfer1::ILogger* roideploy::trt::logger() noexcept {
  nvinfer1::ILoggerFinder* const finder = logger_finder;
  return finder ? finder->findLogger() : nullptr;
}

extern "C" ROIDEPLOY_API void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
  logger_finder = finder;
}

extern "C" ROIDEPLOY_API nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  try {
    count = int32_t(roideploy::trt::creators().size());
    return roideploy::trt::creators().data();
  } catch (const std::exception&) {
    count = 0;
    return nullptr;
  }
}

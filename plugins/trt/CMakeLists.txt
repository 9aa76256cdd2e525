# Two libraries for each major version of TensorRT whose headers are found. Neither links TensorRT.
foreach(major IN LISTS tensorrt_majors)
  set(name roideploy_trt${major})
  add_library(${name}_plugin OBJECT fields.cc plugin.cc sample_boxes.cc)
  target_link_libraries(${name}_plugin PUBLIC roideploy_options tensorrt${major}_headers)
  if(cuda_architectures)
    roideploy_library(${name} EXPORTS getCreators setLoggerFinder SOURCES dynamic.cc upload.cc
                      LINK ${name}_plugin roideploy_kernels)
    roideploy_library(${name}_static SOURCES static.cc upload.cc
                      LINK ${name}_plugin roideploy_kernels)
    install(TARGETS ${name} ${name}_static EXPORT roideploy)
  endif()
endforeach()

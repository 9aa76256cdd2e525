roideploy_headers(highway hwy/highway.h ROIDEPLOY_HIGHWAY_ROOT include)

# The instruction sets for which Highway compiles the SIMD code, and the one that every CPU has.
# cpu/isa.cc names them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(baseline HWY_SSE2)
  set(simd_targets "HWY_AVX3|HWY_AVX2|HWY_SSE2")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(baseline HWY_NEON_WITHOUT_AES)
  set(simd_targets ${baseline})
else()
  set(baseline HWY_EMU128)
  set(simd_targets ${baseline})
endif()

add_library(roideploy_internal INTERFACE)
target_include_directories(roideploy_internal INTERFACE .)
target_compile_definitions(roideploy_internal INTERFACE HWY_HEADER_ONLY)
target_link_libraries(roideploy_internal INTERFACE roideploy_options highway_headers)

add_library(roideploy_host OBJECT
  api/api.cc api/masks.cc api/operator_list.cc api/threads.cc
  ops/attention/cpu/schedule.cc ops/attention/cpu/simd.cc
  ops/deform/deform_im2col.cc ops/deform/cpu/direct.cc ops/deform/cpu/schedule.cc
  ops/deform/cpu/simd/backward.cc ops/deform/cpu/simd/forward.cc
  ops/images/prepare_images.cc ops/images/cpu/schedule.cc ops/images/cpu/simd/band.cc
  ops/keypoints/cpu/search.cc
  ops/masks/placement.cc ops/masks/runs.cc ops/masks/cpu/paste.cc
  ops/nms/cpu/suppress.cc
  ops/pooling/operator.cc ops/pooling/quantized.cc
  ops/pooling/cpu/direct.cc ops/pooling/cpu/listing.cc ops/pooling/cpu/plan.cc
  ops/pooling/cpu/pooling.cc ops/pooling/cpu/rotated_samples.cc ops/pooling/cpu/schedule.cc
  ops/pooling/cpu/windows.cc
  ops/pooling/cpu/simd/backward.cc ops/pooling/cpu/simd/forward.cc
  ops/pooling/cpu/simd/quantized.cc ops/pooling/cpu/simd/windows.cc
  ops/rows/cpu/list.cc
  cpu/interrupt.cc cpu/isa.cc cpu/scratch.cc
  core/attributes.cc core/signature.cc core/tensor.cc
  platform/platform.cc)
target_link_libraries(roideploy_host PRIVATE roideploy_internal)
target_compile_definitions(roideploy_host PRIVATE HWY_BASELINE_TARGETS=${baseline}
  "HWY_DISABLED_TARGETS=~(${simd_targets})" HWY_DISABLE_PCLMUL_AES HWY_BROKEN_EMU128=0)
list(JOIN cuda_architectures " " architectures)
set_source_files_properties(api/api.cc PROPERTIES COMPILE_DEFINITIONS
  "ROIDEPLOY_VERSION=\"${PROJECT_VERSION}\";ROIDEPLOY_CUDA_ARCHITECTURES=\"${architectures}\";ROIDEPLOY_CUDA_RELEASE=${cuda_release}")

# Everything but the CUDA executors.
add_library(roideploy_cpu INTERFACE)
target_sources(roideploy_cpu INTERFACE $<TARGET_OBJECTS:roideploy_host>)
target_link_libraries(roideploy_cpu INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

set(sources
  ops/attention/cuda/attend.cu ops/deform/cuda/backward.cu ops/deform/cuda/forward.cu
  ops/images/cuda/prepare.cu ops/keypoints/cuda/search.cu
  ops/nms/cuda/one_block.cu ops/nms/cuda/order.cu ops/nms/cuda/settle.cu
  ops/nms/cuda/soften.cu ops/nms/cuda/suppress.cu
  ops/pooling/cuda/backward.cu ops/pooling/cuda/forward.cc ops/pooling/cuda/forward_direct.cu
  ops/pooling/cuda/forward_lines.cu ops/pooling/cuda/forward_taps.cu ops/pooling/cuda/forward_vectors.cu
  ops/rows/cuda/list.cu)
set(roideploy_cuda_sources ${sources} PARENT_SCOPE)
if(NOT cuda_architectures)
  set(sources attention deform images keypoints nms pooling rows)
  list(TRANSFORM sources REPLACE .+ ops/\\0/cuda/absent.cc)
endif()
add_library(roideploy_cuda OBJECT ${sources})
target_link_libraries(roideploy_cuda PRIVATE roideploy_internal)

add_library(roideploy_kernels INTERFACE)
target_sources(roideploy_kernels INTERFACE $<TARGET_OBJECTS:roideploy_cuda>)
target_link_libraries(roideploy_kernels INTERFACE roideploy_cpu)
if(cuda_architectures)
  # A private copy of the runtime loads with no driver, and beside any other release of it.
  target_link_libraries(roideploy_kernels INTERFACE CUDA::cudart_static)
  if(ROIDEPLOY_TESTS)
    # Keeps what ptxas says of each kernel's registers, shared memory and spills.
    target_compile_options(roideploy_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--resource-usage>)
    set_target_properties(roideploy_cuda PROPERTIES CUDA_COMPILER_LAUNCHER
      "sh;${PROJECT_SOURCE_DIR}/tests/native/keep_report.sh")
  endif()
endif()

file(STRINGS include/roideploy/roideploy.h declarations REGEX "^ROIDEPLOY_API ")
string(REGEX MATCHALL "roideploy_[a-z_]+" entry_points "${declarations}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/roideploy/roideploy.h)
roideploy_library(roideploy EXPORTS ${entry_points} LINK roideploy_kernels)
target_include_directories(roideploy INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS roideploy EXPORT roideploy)
install(DIRECTORY include/ TYPE INCLUDE)

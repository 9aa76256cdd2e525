roideploy_headers(highway hwy/highway.h ROIDEPLOY_HIGHWAY_ROOT include)

add_library(roideploy_internal INTERFACE)
target_include_directories(roideploy_internal INTERFACE .)
target_compile_definitions(roideploy_internal INTERFACE HWY_HEADER_ONLY)
target_link_libraries(roideploy_internal INTERFACE roideploy_options highway_headers)

add_library(roideploy_host OBJECT
  core/api.cc core/attributes.cc core/operator_list.cc core/signature.cc core/tensor.cc
  pooling/operator.cc
  cpu/direct.cc cpu/isa.cc cpu/nms.cc cpu/plan.cc cpu/pooling.cc cpu/schedule.cc cpu/scratch.cc cpu/threads.cc)
target_link_libraries(roideploy_host PRIVATE roideploy_internal)
list(JOIN cuda_architectures " " architectures)
set_source_files_properties(core/api.cc PROPERTIES COMPILE_DEFINITIONS
  "ROIDEPLOY_VERSION=\"${PROJECT_VERSION}\";ROIDEPLOY_CUDA_ARCHITECTURES=\"${architectures}\"")

# Everything but the CUDA executors.
add_library(roideploy_cpu INTERFACE)
target_sources(roideploy_cpu INTERFACE $<TARGET_OBJECTS:roideploy_host>)
target_link_libraries(roideploy_cpu INTERFACE Threads::Threads)

# `name` is the namespace that cpu/isa.cc knows, and `target` is Highway's name for it.
function(roideploy_isa name target)
  add_library(roideploy_${name} OBJECT cpu/simd/forward.cc cpu/simd/backward.cc)
  target_link_libraries(roideploy_${name} PRIVATE roideploy_internal)
  target_compile_definitions(roideploy_${name} PRIVATE ROIDEPLOY_ISA=${name}
    HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=${target} HWY_DISABLE_PCLMUL_AES ${ARGN})
  target_sources(roideploy_cpu INTERFACE $<TARGET_OBJECTS:roideploy_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  roideploy_isa(avx512 HWY_AVX3)
  roideploy_isa(avx2 HWY_AVX2)
  roideploy_isa(sse2 HWY_SSE2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  roideploy_isa(neon HWY_NEON_WITHOUT_AES)
else()
  roideploy_isa(portable HWY_EMU128 HWY_BROKEN_EMU128=0)
endif()

set(sources cuda/backward.cu cuda/forward.cu cuda/nms.cu)
set(roideploy_cuda_sources ${sources} PARENT_SCOPE)
if(NOT cuda_architectures)
  set(sources cuda/absent.cc)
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
    target_compile_options(roideploy_cuda PRIVATE --resource-usage)
    set_target_properties(roideploy_cuda PROPERTIES CUDA_COMPILER_LAUNCHER
      "sh;${PROJECT_SOURCE_DIR}/tests/native/keep_report.sh")
  endif()
endif()

roideploy_library(roideploy EXPORTS "roideploy_*" LINK roideploy_kernels)
target_include_directories(roideploy INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS roideploy EXPORT roideploy)
install(DIRECTORY include/ TYPE INCLUDE)

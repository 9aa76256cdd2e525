add_library(driver_main OBJECT driver.cc)
target_link_libraries(driver_main PUBLIC roideploy_options)
add_executable(driver)
if(WIN32)  # so that the tests run the DLL that is shipped
  target_link_libraries(driver PRIVATE driver_main roideploy)
  set_target_properties(driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
else()
  target_link_libraries(driver PRIVATE driver_main roideploy_kernels)
endif()

if(CMAKE_CROSSCOMPILING OR ROIDEPLOY_SANITIZE MATCHES thread)
  return()
endif()

set(cuda_folder "${PROJECT_SOURCE_DIR}/kernels/ops/pooling/cuda")

# Compiles CUDA sources for the host. Headers in `folder` come before the real ones.
function(emulated name folder)
  add_library(${name} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_include_directories(${name} BEFORE PRIVATE emulator "${folder}")
  target_link_libraries(${name} PRIVATE roideploy_internal)
  target_compile_options(${name} PRIVATE -Wno-unknown-pragmas)
endfunction()

list(TRANSFORM roideploy_cuda_sources PREPEND "${PROJECT_SOURCE_DIR}/kernels/" OUTPUT_VARIABLE others)
list(REMOVE_ITEM others "${cuda_folder}/forward_taps.cu")
emulated(emulated_forward . "${cuda_folder}/forward_taps.cu")
emulated(emulated_others . ${others} emulator/emulator.cc)

if(NOT ROIDEPLOY_SANITIZE)
  # For the Python plugins of TensorRT, and for ONNX Runtime's CUDA provider, to run on.
  roideploy_library(roideploy_emulated EXPORTS "roideploy_*" RegisterCustomOps
    LINK roideploy_ort_plugin roideploy_cpu emulated_forward emulated_others)
  target_compile_options(emulated_forward PRIVATE -O1)
  target_compile_options(emulated_others PRIVATE -O1)
  return()
endif()

foreach(major IN LISTS tensorrt_majors)
  add_executable(tensorrt${major}_driver tensorrt_driver.cc)
  target_link_libraries(tensorrt${major}_driver PRIVATE roideploy_trt${major}_plugin roideploy_cpu emulated_forward emulated_others)
endforeach()

add_executable(fuzz fuzz.cc)
target_link_libraries(fuzz PRIVATE roideploy_options roideploy_cpu emulated_forward emulated_others)
if(tensorrt_majors)
  list(GET tensorrt_majors 0 major)
  target_sources(fuzz PRIVATE ../../plugins/trt/fields.cc)
  target_link_libraries(fuzz PRIVATE tensorrt${major}_headers)
  target_compile_definitions(fuzz PRIVATE ROIDEPLOY_FUZZ_FIELDS)
endif()
if(ROIDEPLOY_SANITIZE MATCHES fuzzer)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_sources(fuzz PRIVATE fuzz_main.cc)
endif()

add_executable(emulated_driver)
target_link_libraries(emulated_driver PRIVATE driver_main roideploy_cpu emulated_forward emulated_others)

# A driver whose variant "taps" lacks one bounds check, to show that the tests notice.
function(mutant name check replacement)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  foreach(file forward_taps.cu table.h)
    file(READ "${cuda_folder}/${file}" text)
    string(REPLACE "${check}" "${replacement}" text "${text}")
    file(CONFIGURE OUTPUT "${folder}/ops/pooling/cuda/${file}" CONTENT "@text@" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${cuda_folder}/${file}")
  endforeach()
  emulated(${name}_forward "${folder}" "${folder}/ops/pooling/cuda/forward_taps.cu")
  target_compile_options(${name}_forward PRIVATE -w)
  add_executable(${name}_driver)
  target_link_libraries(${name}_driver PRIVATE driver_main roideploy_cpu ${name}_forward emulated_others)
endfunction()

mutant(no_capacity_check "count == capacity" false)
mutant(no_channel_check "c < channels ?" "true ?")

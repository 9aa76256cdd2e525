cmake_minimum_required(VERSION 3.24)

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(roideploy VERSION ${version} LANGUAGES CXX)

option(ROIDEPLOY_WERROR "Treat compiler warnings as errors" OFF)
option(ROIDEPLOY_TESTS "Build the programs that the tests drive" OFF)
set(ROIDEPLOY_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)  # so that no redistributable is needed
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${ROIDEPLOY_WERROR})

include(GNUInstallDirs)
include(cmake/Cuda.cmake)
include(cmake/Headers.cmake)
include(cmake/Library.cmake)
include(cmake/TensorRT.cmake)
find_package(Threads REQUIRED)

if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR roideploy/lib)
  set(CMAKE_INSTALL_BINDIR roideploy/lib)
  set(CMAKE_INSTALL_INCLUDEDIR roideploy/include)
endif()

add_library(roideploy_options INTERFACE)
target_include_directories(roideploy_options INTERFACE kernels/include)
# The geometry must round alike on every device, so only explicit multiply-adds are fused.
if(MSVC)
  set(host_options /fp:precise /permissive- /Zc:__cplusplus /Zc:lambda /utf-8 /bigobj)
  set(host_options_of_nvcc /utf-8,/bigobj)
else()
  set(host_options -Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
  set(host_options_of_nvcc -Wall,-Wextra)
endif()
target_compile_options(roideploy_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${host_options}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_code_options};--fmad=false;-Xfatbin=-compress-all;-Xcompiler=${host_options_of_nvcc}>")
if(WIN32)
  target_compile_definitions(roideploy_options INTERFACE NOMINMAX _CRT_SECURE_NO_WARNINGS)
endif()
if(ROIDEPLOY_SANITIZE)
  target_compile_options(roideploy_options INTERFACE -fsanitize=${ROIDEPLOY_SANITIZE}
                         -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  target_link_options(roideploy_options INTERFACE -fsanitize=${ROIDEPLOY_SANITIZE})
endif()

add_subdirectory(kernels)
add_subdirectory(plugins/ort)
add_subdirectory(plugins/trt)
if(ROIDEPLOY_TESTS)
  add_subdirectory(tests/native)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(roideploy-config-version.cmake COMPATIBILITY AnyNewerVersion)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/roideploy)
install(EXPORT roideploy NAMESPACE roideploy:: FILE roideploy-targets.cmake DESTINATION ${package_folder})
install(FILES cmake/roideploy-config.cmake "${PROJECT_BINARY_DIR}/roideploy-config-version.cmake"
        DESTINATION ${package_folder})

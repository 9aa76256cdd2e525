# Its libraries may come from the system, or from any folder in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.24)
project(detect CXX C)

# roideploy pastes the masks. One that pip installed is found through the Python on the PATH.
find_program(python NAMES python3 python NAMES_PER_DIR)
execute_process(COMMAND "${python}" -c "import roideploy; print(roideploy.ort_library_path())"
                OUTPUT_VARIABLE installed OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
file(TO_CMAKE_PATH "${installed}" installed)
cmake_path(GET installed PARENT_PATH installed)
find_package(roideploy 0.1 REQUIRED HINTS "${installed}/cmake")
find_package(libjpeg-turbo REQUIRED)
find_package(PNG REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
# It has no CMake package in most of its builds.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(detect main.cc detector.cc orientation.cc photo.cc)
target_compile_features(detect PRIVATE cxx_std_17)
target_include_directories(detect SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(detect PRIVATE roideploy::roideploy libjpeg-turbo::turbojpeg PNG::PNG
                                     nlohmann_json::nlohmann_json ${ONNXRUNTIME_LIBRARY})
if(MINGW)
  target_link_options(detect PRIVATE -municode)  # for wmain
endif()

# roideploy_headers(NAME HEADER ROOT_VARIABLE SUFFIXES...) makes the interface target NAME_headers.
# A local copy at ROOT_VARIABLE (a CMake or an environment variable) comes first, for offline builds.
function(roideploy_headers name header variable)
  set(${variable} "$ENV{${variable}}" CACHE PATH "A folder that holds ${header}; empty to download it")
  set(root "${${variable}}")
  if(NOT root)
    set(root "${PROJECT_BINARY_DIR}/headers/${name}")
    if(NOT EXISTS "${root}")
      find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
      message(STATUS "Downloading the headers of ${name}")
      execute_process(
        COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/fetch_headers.py" ${name} "${root}"
        ERROR_VARIABLE trace)
      if(NOT EXISTS "${root}")
        string(STRIP "${trace}" trace)
        string(REGEX MATCH "[^\n]*$" cause "${trace}")
        message(FATAL_ERROR
          "Could not download the headers of ${name}: ${cause}\n"
          "The download needs a network and `${Python_EXECUTABLE} -m pip install py-rattler`. "
          "Or set ${variable} to a folder that holds ${header}.")
      endif()
    endif()
  endif()
  find_path(folder ${header} PATHS "${root}" PATH_SUFFIXES ${ARGN}
            NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  if(NOT folder)
    message(FATAL_ERROR "There is no ${header} in ${root}. Correct ${variable}.")
  endif()
  add_library(${name}_headers INTERFACE)
  target_include_directories(${name}_headers SYSTEM INTERFACE "${folder}")
endfunction()

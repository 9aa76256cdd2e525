# A toolchain that compiles for Windows on another system, with the Clang of the Python package
# ziglang. It links the C++ library in. MinGW's GCC will not do: it misaligns AVX values on the stack.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
find_program(ROIDEPLOY_ZIG zig PATHS ENV ZIG_FOLDER REQUIRED)
set(CMAKE_C_COMPILER "${ROIDEPLOY_ZIG}" cc -target x86_64-windows-gnu)
set(CMAKE_CXX_COMPILER "${ROIDEPLOY_ZIG}" c++ -target x86_64-windows-gnu)
set(CMAKE_RC_COMPILER "${ROIDEPLOY_ZIG}")  # which nothing calls
# Its libraries are compiled anew for each set of flags, so CMake's trials get a release's.
set(CMAKE_C_FLAGS_INIT "-O3 -g0")
set(CMAKE_CXX_FLAGS_INIT "-O3 -g0 -Wpedantic")  # which names what MSVC would not take

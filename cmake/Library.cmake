# roideploy_library(NAME EXPORTS symbols... SOURCES files... LINK targets...) makes a shared library
# that exports those symbols and nothing else. Each holds its own copy of the kernels, so that it
# works alone when it is copied to a server or embedded in an engine.
function(roideploy_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXPORTS;SOURCES;LINK")
  add_library(${name} SHARED ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE roideploy_options ${arg_LINK})
  set(folder "${PROJECT_BINARY_DIR}/lib")
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}"
                        RUNTIME_OUTPUT_DIRECTORY "${folder}")
  if(WIN32)
    list(JOIN arg_EXPORTS "\n" symbols)
    file(CONFIGURE OUTPUT ${name}.def CONTENT "EXPORTS\n@symbols@\n" @ONLY)
    target_sources(${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${name}.def")
    set_target_properties(${name} PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
  else()
    set(script "${CMAKE_CURRENT_BINARY_DIR}/${name}.map")
    list(JOIN arg_EXPORTS "; " symbols)
    if(symbols)
      set(symbols "global: ${symbols}; ")
    endif()
    file(CONFIGURE OUTPUT "${script}" CONTENT "{ @symbols@local: *; };\n" @ONLY)
    # Hosts keep pointers into a plugin after they close it, so it is never unloaded.
    target_link_options(${name} PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
    set_target_properties(${name} PROPERTIES LINK_DEPENDS "${script}")
  endif()
endfunction()

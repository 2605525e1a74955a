# One target a folder. Each links only to folders above it in this file.

if(APPLE)
  set(other_platform linux)
else()
  set(other_platform macos)
endif()

function(add_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "_${other_platform}\\.cpp$")
  add_library(mpsrun_${name} STATIC ${sources})
  target_link_libraries(mpsrun_${name} PUBLIC ${ARGN})
endfunction()

function(precompile_libtorch target)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM mpsrun_formats)
  endif()
endfunction()

function(add_libtorch_folder name)
  add_folder(${name} ${ARGN})
  precompile_libtorch(mpsrun_${name})
endfunction()

add_folder(protocol nlohmann_json::nlohmann_json plain::fast_float plain::xxhash Threads::Threads)
target_include_directories(mpsrun_protocol PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_BINARY_DIR}")
add_folder(supervise mpsrun_protocol)
add_folder(batch mpsrun_supervise)
add_folder(report mpsrun_protocol)

add_folder(formats mpsrun_protocol LibTorch::LibTorch plain::exif plain::jpeg plain::png plain::sndfile plain::soxr
           plain::zip)
target_precompile_headers(mpsrun_formats PRIVATE precompiled.h)
add_libtorch_folder(values mpsrun_formats)
add_libtorch_folder(model mpsrun_values ${CMAKE_DL_LIBS})
add_libtorch_folder(device mpsrun_formats ${CMAKE_DL_LIBS})
add_libtorch_folder(passes mpsrun_model mpsrun_device)
add_libtorch_folder(measure mpsrun_passes)
add_libtorch_folder(jobs mpsrun_measure)

# The newest list of operators that is not newer than libtorch.
file(GLOB operator_lists CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/device/operators" device/operators/*.txt)
list(TRANSFORM operator_lists REPLACE "\\.txt$" "")
list(SORT operator_lists COMPARE NATURAL)
foreach(version IN LISTS operator_lists)
  if(version VERSION_LESS_EQUAL LibTorch_VERSION)
    set(operator_list_version ${version})
  endif()
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/operators/${operator_list_version}.txt)
file(READ device/operators/${operator_list_version}.txt operator_list)
configure_file(device/operators/list.h.in device/operators/list.h @ONLY)

add_library(worker_main OBJECT worker/main.cpp worker/crash_handler.cpp)
target_link_libraries(worker_main PUBLIC mpsrun_commands)
precompile_libtorch(worker_main)

add_executable(mpsrun-worker)
target_link_libraries(mpsrun-worker PRIVATE worker_main)
set_target_properties(mpsrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")

add_library(no_python SHARED worker/no_python.cpp)
set_target_properties(no_python PROPERTIES
  OUTPUT_NAME torch_python LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
add_dependencies(mpsrun-worker no_python)
set_source_files_properties(worker/main.cpp PROPERTIES
  COMPILE_DEFINITIONS MPSRUN_NO_PYTHON="$<TARGET_FILE_NAME:no_python>" SKIP_PRECOMPILE_HEADERS ON)

file(GLOB front_sources CONFIGURE_DEPENDS mpsrun/*.cpp)
add_executable(mpsrun ${front_sources})
target_link_libraries(mpsrun PRIVATE
  mpsrun_chat mpsrun_compare mpsrun_doctor mpsrun_suite mpsrun_report CLI11::CLI11 spdlog::spdlog)
target_precompile_headers(mpsrun PRIVATE <CLI/CLI.hpp>)
target_compile_definitions(mpsrun PRIVATE
  MPSRUN_VERSION="${PROJECT_VERSION}" MPSRUN_LIBTORCH_VERSION="${LibTorch_VERSION}")
set_target_properties(mpsrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(mpsrun mpsrun-worker)

set_source_files_properties(mpsrun/export_command.cpp mpsrun/options.cpp
  PROPERTIES COMPILE_DEFINITIONS MPSRUN_PYTHON="${MPSRUN_PYTHON}")
file(GLOB_RECURSE exporter_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" exporter/*.py)
foreach(source IN LISTS exporter_sources)
  configure_file("${source}" "${PROJECT_BINARY_DIR}/libexec/${source}" COPYONLY)
endforeach()

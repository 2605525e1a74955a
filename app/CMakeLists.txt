add_executable(mpsrun-worker worker/main.cpp worker/last_words.cpp)
target_link_libraries(mpsrun-worker PRIVATE mpsrun_jobs)
precompile_libtorch(mpsrun-worker)
set_target_properties(mpsrun-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")

add_library(no_python SHARED worker/no_python.cpp)
set_target_properties(no_python PROPERTIES
  OUTPUT_NAME torch_python LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec")
add_dependencies(mpsrun-worker no_python)
set_source_files_properties(worker/main.cpp PROPERTIES
  COMPILE_DEFINITIONS MPSRUN_NO_PYTHON="$<TARGET_FILE_NAME:no_python>" SKIP_PRECOMPILE_HEADERS ON)

file(GLOB front_sources CONFIGURE_DEPENDS mpsrun/*.cpp)
add_executable(mpsrun ${front_sources})
target_link_libraries(mpsrun PRIVATE mpsrun_batch mpsrun_suite mpsrun_report CLI11::CLI11 spdlog::spdlog)
target_precompile_headers(mpsrun PRIVATE <CLI/CLI.hpp>)
target_compile_definitions(mpsrun PRIVATE
  MPSRUN_VERSION="${PROJECT_VERSION}" MPSRUN_LIBTORCH_VERSION="${LibTorch_VERSION}")
set_target_properties(mpsrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(mpsrun mpsrun-worker)

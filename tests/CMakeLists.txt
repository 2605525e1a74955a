find_package(doctest REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE mpsrun_commands mpsrun_batch mpsrun_suite mpsrun_report doctest::doctest)
precompile_libtorch(unit_tests)
set_source_files_properties(unit/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
# With Clang 22, doctest names each case by its line, so two files cannot be compiled together.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  set_target_properties(unit_tests PROPERTIES UNITY_BUILD OFF)
endif()

add_test(NAME unit COMMAND unit_tests)
add_test(NAME unit_with_emulator_on_privateuse1 COMMAND unit_tests)
set_tests_properties(unit_with_emulator_on_privateuse1 PROPERTIES ENVIRONMENT MPSRUN_EMULATOR_KEY=privateuse1)

add_library(custom_operator MODULE custom_operator.cpp)
target_link_libraries(custom_operator PRIVATE LibTorch::LibTorch)

# A second mpsrun, whose worker times the emulator on a simulated clock. It is never installed.
add_executable(simulated_worker simulated_time.cpp)
target_link_libraries(simulated_worker PRIVATE worker_main)
precompile_libtorch(simulated_worker)
set_target_properties(simulated_worker PROPERTIES
  OUTPUT_NAME mpsrun-worker RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/simulated/libexec")
add_custom_target(simulated_front ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different $<TARGET_FILE:mpsrun> simulated/bin/mpsrun DEPENDS mpsrun)

# Every build compiles it, so that it cannot rot. Only scripts/fuzz links it.
add_library(fuzz_entry OBJECT fuzz/parsers.cpp)
target_link_libraries(fuzz_entry PUBLIC mpsrun_import mpsrun_inputs mpsrun_suite)
precompile_libtorch(fuzz_entry)
if(MPSRUN_FUZZ)
  add_executable(fuzz_parsers)
  target_link_libraries(fuzz_parsers PRIVATE fuzz_entry)
  target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
endif()

find_package(doctest REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE mpsrun_jobs mpsrun_batch mpsrun_report doctest::doctest)
precompile_libtorch(unit_tests)

add_test(NAME unit COMMAND unit_tests)
add_test(NAME unit_with_emulator_on_privateuse1 COMMAND unit_tests)
set_tests_properties(unit_with_emulator_on_privateuse1 PROPERTIES ENVIRONMENT MPSRUN_EMULATOR_KEY=privateuse1)

add_library(custom_operator MODULE custom_operator.cpp)
target_link_libraries(custom_operator PRIVATE LibTorch::LibTorch)

# Finds libtorch in a torch wheel, a conda environment or a libtorch zip, and defines LibTorch::LibTorch.
#
# Torch's own package file is not used: with the Linux wheel it demands the CUDA toolkit, which mpsrun does not need.

if(MPSRUN_PYTHON)
  # pip hides the environment from a build through PYTHONPATH, which -E ignores.
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env --unset=PYTHONNOUSERSITE "${MPSRUN_PYTHON}" -E -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

# A wheel holds its own libraries, which must win over any on CMAKE_PREFIX_PATH. conda's are in the prefix.
file(GLOB in_wheel "${torch_package}/lib/libtorch_cpu.*")
if(torch_package AND in_wheel AND NOT IS_SYMLINK "${in_wheel}")
  set(only_there NO_DEFAULT_PATH)
endif()
find_path(LibTorch_INCLUDE_DIR torch/csrc/jit/api/module.h HINTS "${torch_package}/include" ${only_there})
foreach(library torch torch_cpu c10)
  find_library(LibTorch_${library}_LIBRARY ${library} HINTS "${torch_package}/lib" ${only_there})
endforeach()

if(LibTorch_INCLUDE_DIR)
  file(STRINGS "${LibTorch_INCLUDE_DIR}/torch/headeronly/version.h" version_lines
       REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
  list(JOIN version_parts . LibTorch_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_torch_LIBRARY LibTorch_torch_cpu_LIBRARY LibTorch_c10_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Install torch before mpsrun: run scripts/setup, or set MPSRUN_PYTHON to a Python with torch, or CMAKE_PREFIX_PATH to libtorch.")

set(LibTorch_INCLUDE_DIRS "${LibTorch_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
if(LibTorch_FOUND AND NOT TARGET LibTorch::LibTorch)
  add_library(LibTorch::LibTorch INTERFACE IMPORTED)
  target_include_directories(LibTorch::LibTorch INTERFACE ${LibTorch_INCLUDE_DIRS})
  target_link_libraries(LibTorch::LibTorch INTERFACE
    "${LibTorch_torch_LIBRARY}" "${LibTorch_torch_cpu_LIBRARY}" "${LibTorch_c10_LIBRARY}")
  if(NOT APPLE)
    # No symbol of libtorch.so is used, but it is what loads the CUDA kernels.
    target_link_options(LibTorch::LibTorch INTERFACE "LINKER:--no-as-needed,--allow-shlib-undefined")
    # The wheel's libtorch.so exports its own std::filesystem, whose remove_all crashes. The real one must come first.
    target_link_options(LibTorch::LibTorch INTERFACE -lstdc++)
  endif()
endif()

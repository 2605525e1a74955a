# Defines Mlx::Mlx from the wheel's folder in MPSRUN_MLX. MLX's own CMake files name Xcode.app and the CUDA toolkit.

set(Mlx_FOLDERS "${MPSRUN_MLX}")
if(SKBUILD AND NOT MPSRUN_MLX)
  # pip has installed it for the build alone.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(*u.find_spec('mlx').submodule_search_locations, sep=';')"
    OUTPUT_VARIABLE Mlx_FOLDERS OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(Mlx_FOLDERS)
  find_path(Mlx_INCLUDE_DIR mlx/mlx.h PATHS ${Mlx_FOLDERS} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
  find_library(Mlx_LIBRARY mlx PATHS ${Mlx_FOLDERS} PATH_SUFFIXES lib NO_DEFAULT_PATH NO_CACHE)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Mlx REQUIRED_VARS Mlx_LIBRARY Mlx_INCLUDE_DIR)

if(Mlx_FOUND)
  add_library(Mlx::Mlx SHARED IMPORTED)
  set_target_properties(Mlx::Mlx PROPERTIES
    IMPORTED_LOCATION "${Mlx_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${Mlx_INCLUDE_DIR}")
endif()

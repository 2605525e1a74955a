# Defines Mlx::Mlx from the wheel's folder in MPSRUN_MLX. MLX's own CMake files name Xcode.app and the CUDA toolkit.

if(MPSRUN_MLX)
  find_path(Mlx_INCLUDE_DIR mlx/mlx.h PATHS "${MPSRUN_MLX}/include" NO_DEFAULT_PATH NO_CACHE)
  find_library(Mlx_LIBRARY mlx PATHS "${MPSRUN_MLX}/lib" NO_DEFAULT_PATH NO_CACHE)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Mlx REQUIRED_VARS Mlx_LIBRARY Mlx_INCLUDE_DIR)

if(Mlx_FOUND)
  add_library(Mlx::Mlx SHARED IMPORTED)
  set_target_properties(Mlx::Mlx PROPERTIES
    IMPORTED_LOCATION "${Mlx_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${Mlx_INCLUDE_DIR}")
endif()

# What `cmake --install`, CPack and pip put into a package. The tree can be moved: mpsrun finds its worker from its own
# path, and the worker looks for libraries in the tree before it looks where they were at build time.

if(APPLE)
  set(origin "@loader_path")
else()
  set(origin "$ORIGIN")
endif()
if(SKBUILD)
  set(beside "${origin}/../../torch/lib")
  file(WRITE "${PROJECT_BINARY_DIR}/torch-version" "${LibTorch_VERSION}")
  install(FILES "${PROJECT_BINARY_DIR}/torch-version" DESTINATION .)
else()
  set(beside "${origin}/../lib")
endif()
# In the build tree too, where CMake would pad the path with empty entries, which stand for the working folder.
set_target_properties(mpsrun mpsrun-worker PROPERTIES
  INSTALL_RPATH "${beside}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
# CMake leaves out of those paths what is inside the source tree, as .deps/ is.
foreach(library IN ITEMS "${LibTorch_torch_LIBRARY}" "${zip_LIBRARY}")
  get_filename_component(folder "${library}" DIRECTORY)
  cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${folder}" inside)
  if(inside)
    set_property(TARGET mpsrun mpsrun-worker APPEND PROPERTY INSTALL_RPATH "${folder}")
  endif()
endforeach()

install(TARGETS mpsrun DESTINATION bin)
install(TARGETS mpsrun-worker no_python DESTINATION libexec)
if(TARGET mpsrun-mlx)
  if(SKBUILD)
    set(mlx_places "${origin}/../../mlx/lib")
  else()
    # In the wheel's own layout, in which libmlx finds its kernels and the libraries that it brings.
    set(mlx_places "${origin}/mlx/lib")
    file(GLOB libraries_of_mlx "${MPSRUN_MLX}/../mlx_*.libs")
    install(DIRECTORY "${MPSRUN_MLX}/lib" DESTINATION libexec/mlx USE_SOURCE_PERMISSIONS PATTERN cmake EXCLUDE)
    install(DIRECTORY ${libraries_of_mlx} DESTINATION libexec USE_SOURCE_PERMISSIONS)
  endif()
  if(MPSRUN_MLX)
    list(APPEND mlx_places "${MPSRUN_MLX}/lib")
  endif()
  set_target_properties(mpsrun-mlx PROPERTIES INSTALL_RPATH "${mlx_places}" BUILD_WITH_INSTALL_RPATH ON)
  add_dependencies(mpsrun-worker mpsrun-mlx)
  install(TARGETS mpsrun-mlx DESTINATION libexec)
endif()
install(DIRECTORY app/exporter DESTINATION libexec FILES_MATCHING PATTERN "*.py")
install(DIRECTORY schemas DESTINATION share/mpsrun)

foreach(shell bash zsh)
  add_custom_command(OUTPUT completions.${shell} DEPENDS mpsrun
                     COMMAND mpsrun print ${shell}-completions > completions.${shell})
endforeach()
add_custom_target(completions ALL DEPENDS completions.bash completions.zsh)
install(FILES "${PROJECT_BINARY_DIR}/completions.bash" DESTINATION share/bash-completion/completions RENAME mpsrun)
install(FILES "${PROJECT_BINARY_DIR}/completions.zsh" DESTINATION share/zsh/site-functions RENAME _mpsrun)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME
    "mpsrun-${PROJECT_VERSION}-torch${LibTorch_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
include(CPack)

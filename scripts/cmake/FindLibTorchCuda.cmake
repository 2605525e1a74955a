# Defines LibTorch::Cuda if libtorch has CUDA and the toolkit's headers are there. Only graph replay needs it.

get_filename_component(torch_libraries "${LibTorch_torch_LIBRARY}" DIRECTORY)
foreach(library torch_cuda c10_cuda)
  find_library(LibTorchCuda_${library}_LIBRARY ${library} PATHS "${torch_libraries}" NO_DEFAULT_PATH)
endforeach()
if(LibTorchCuda_torch_cuda_LIBRARY)
  find_path(LibTorchCuda_INCLUDE_DIR crt/host_config.h
            HINTS "${torch_libraries}/../../nvidia/cu13/include" "$ENV{CUDA_HOME}/include" /usr/local/cuda/include)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorchCuda
  REQUIRED_VARS LibTorchCuda_torch_cuda_LIBRARY LibTorchCuda_c10_cuda_LIBRARY LibTorchCuda_INCLUDE_DIR)

if(LibTorchCuda_FOUND AND NOT TARGET LibTorch::Cuda)
  add_library(LibTorch::Cuda INTERFACE IMPORTED)
  target_include_directories(LibTorch::Cuda INTERFACE "${LibTorchCuda_INCLUDE_DIR}")
  target_link_libraries(LibTorch::Cuda INTERFACE "${LibTorchCuda_torch_cuda_LIBRARY}" "${LibTorchCuda_c10_cuda_LIBRARY}")
endif()

#include "lowering/host_memory.h"

#include <dlfcn.h>
#include <mlx/allocator.h>

#include <cstring>

#include "lowering/devices.h"

namespace mpsrun::lowering {
namespace {

// Apple's GPUs share the host's memory. On CUDA, MLX would move an array by a fault for each of its pages, which takes
// longer than a small model does. The driver's own copies leave the pages on the GPU.
template <class... Arguments>
void call_cuda(const std::string& function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, function.c_str()))(arguments...);
  if (status != 0) throw std::runtime_error(function + " failed with CUDA's error " + std::to_string(status));
}

Array copied_by_cuda(const void* elements, const Tensor& tensor) {
  const size_t bytes = element_count(tensor) * mx::size_of(mlx_dtype(tensor.dtype));
  Array array(mx::allocator::malloc(bytes), mlx_shape(tensor.shape), mlx_dtype(tensor.dtype));
  call_cuda("cuMemcpyHtoD_v2", array.data<char>(), elements, bytes);
  return array;
}

}  // namespace

Arrays input_arrays(const std::vector<void*>& elements, const std::vector<Tensor>& tensors, Target target) {
  const bool copies = is_cuda(target);
  Arrays arrays;
  for (size_t i = 0; i < tensors.size(); ++i)
    arrays.push_back(copies ? copied_by_cuda(elements[i], tensors[i]) : array_over(elements[i], tensors[i]));
  // MLX's stream does not wait for that of the copies.
  if (copies) call_cuda("cuStreamSynchronize", nullptr);
  return arrays;
}

void copy_to_host(const Array& result, void* elements, Target target) {
  if (is_cuda(target)) {
    call_cuda("cuMemcpyDtoH_v2", elements, result.data<char>(), result.nbytes());
  } else {
    std::memcpy(elements, result.data<char>(), result.nbytes());
  }
}

}  // namespace mpsrun::lowering

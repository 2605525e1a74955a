#include "engine/mlx/module/cuda_copies.h"

#include <dlfcn.h>
#include <mlx/allocator.h>

#include <cstring>

namespace mpsrun::lowering {
namespace {

template <class... Arguments>
void call_cuda(const std::string& function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, function.c_str()))(arguments...);
  if (status != 0) throw std::runtime_error(function + " failed with CUDA's error " + std::to_string(status));
}

size_t bytes_of(const Tensor& tensor) { return element_count(tensor) * mx::size_of(mlx_dtype(tensor.dtype)); }

// Small inputs pass through it, so that the host need not wait for their copies.
constexpr size_t pinned_bytes = size_t{2} << 20;
constexpr size_t pinned_alignment = 256;

char* pinned_memory() {
  thread_local char* memory = nullptr;
  if (memory == nullptr) call_cuda("cuMemAllocHost_v2", &memory, pinned_bytes);
  return memory;
}

// As in mlx/backend/cuda/allocator.h, which needs CUDA's headers.
struct CudaBuffer {
  void* data;
  size_t size;
  int device = -1;  // The host can read it too.
};

// A kernel makes the copy, since each later one would otherwise read over the bus.
Array copied_through(char* pinned, const void* elements, const Tensor& tensor) {
  std::memcpy(pinned, elements, bytes_of(tensor));
  const auto buffer = std::make_shared<CudaBuffer>(CudaBuffer{pinned, bytes_of(tensor)});
  Array::Data data(mx::allocator::Buffer(buffer.get()), [buffer](mx::allocator::Buffer) {});
  const mx::Shape shape = mlx_shape(tensor.shape);
  return mx::full(shape, Array(std::move(data), shape, mlx_dtype(tensor.dtype)));
}

Array copied_by_the_driver(const void* elements, const Tensor& tensor) {
  Array array(mx::allocator::malloc(bytes_of(tensor)), mlx_shape(tensor.shape), mlx_dtype(tensor.dtype));
  call_cuda("cuMemcpyHtoD_v2", array.data<char>(), elements, bytes_of(tensor));
  // MLX's stream does not wait for that of the copy.
  call_cuda("cuStreamSynchronize", nullptr);
  return array;
}

}  // namespace

Arrays copied_to_cuda(const std::vector<void*>& elements, const std::vector<Tensor>& tensors) {
  Arrays arrays;
  size_t taken = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const size_t room = (bytes_of(tensors[i]) + pinned_alignment - 1) / pinned_alignment * pinned_alignment;
    if (taken + room > pinned_bytes) {
      arrays.push_back(copied_by_the_driver(elements[i], tensors[i]));
    } else {
      arrays.push_back(copied_through(pinned_memory() + taken, elements[i], tensors[i]));
      taken += room;
    }
  }
  return arrays;
}

void copy_from_cuda(const Array& result, void* elements) {
  call_cuda("cuMemcpyDtoH_v2", elements, result.data<char>(), result.nbytes());
}

}  // namespace mpsrun::lowering

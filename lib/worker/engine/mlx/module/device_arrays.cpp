#include "engine/mlx/module/device_arrays.h"

#include <mlx/transforms.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "engine/mlx/module/constants.h"
#include "engine/mlx/module/cuda_copies.h"
#include "engine/mlx/module/devices.h"

namespace mpsrun::lowering {
namespace {

class HeldArray : public DeviceArray {
 public:
  HeldArray(Array array, Target target) : array_(std::move(array)), target_(target) {}

  const Array& array() const { return array_; }

  void copy_to(void* host) override {
    if (is_cuda(target_)) {
      copy_from_cuda(elements(), host, array_.nbytes());
    } else {
      std::memcpy(host, elements(), array_.nbytes());
    }
  }

  void* elements() override {
    wait_for({array_}, target_);
    return array_.data<char>();
  }

 private:
  Array array_;
  Target target_;
};

}  // namespace

ArrayHandle handle_of(Array array, Target target) { return std::make_shared<HeldArray>(std::move(array), target); }

const Array& array_behind(const ArrayHandle& handle) { return static_cast<const HeldArray&>(*handle).array(); }

Array uploaded(const void* elements, const Tensor& tensor, Target target) {
  const mx::Dtype dtype = mlx_dtype(tensor.dtype);
  Array array(mx::allocator::malloc(element_count(tensor) * mx::size_of(dtype)), mlx_shape(tensor.shape), dtype);
  if (elements == nullptr) return array;
  if (is_cuda(target)) {
    copy_to_cuda(elements, array.data<char>(), array.nbytes());
  } else {
    std::memcpy(array.data<char>(), elements, array.nbytes());
  }
  return array;
}

void wait_for(const Arrays& results, Target target) {
  if (is_cuda(target)) {
    // MLX would sleep, and waking takes as long as several kernels. libtorch polls too.
    mx::async_eval(results);
    const auto time_to_sleep = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
    while (!std::ranges::all_of(results, &Array::is_available) && std::chrono::steady_clock::now() < time_to_sleep) {
    }
  }
  mx::eval(results);
}

}  // namespace mpsrun::lowering

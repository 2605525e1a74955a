#include "data/formats/raw.h"

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {

uint64_t byte_count(at::IntArrayRef shape, c10::ScalarType dtype) {
  // An empty tensor's strides can overflow too.
  uint64_t span = c10::elementSize(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || c10::mul_overflows(span, std::max<uint64_t>(size, 1), &span) || span > INT64_MAX)
      throw Error(ExitCode::BadInput, "its shape is impossibly large");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  require_within(Limit::TensorBytes, span);
  return span;
}

at::Tensor tensor_from_bytes(std::string_view bytes, at::IntArrayRef shape, c10::ScalarType dtype) {
  const uint64_t needed = byte_count(shape, dtype);
  if (bytes.size() != needed) {
    throw Error(ExitCode::BadInput,
                concat(bytes.size() < needed ? "it is cut short: " : "it is damaged: ", bytes.size(), " of ", needed,
                       " bytes of data"),
                copy_again_hint);
  }
  const at::Tensor tensor = at::empty(shape, dtype == at::kBool ? at::kByte : dtype);
  if (needed > 0) std::memcpy(tensor.data_ptr(), bytes.data(), needed);
  // Kernels assume that a bool is 0 or 1.
  return dtype == at::kBool ? tensor.ne(0) : tensor;
}

void append_bytes(std::string& bytes, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.resolve_conj().resolve_neg().contiguous();
  if (dense.nbytes() > 0) bytes.append(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
}

}  // namespace mpsrun

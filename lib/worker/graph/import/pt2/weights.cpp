#include "graph/import/pt2/weights.h"

#include <ATen/ops/empty.h>

#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"

namespace mpsrun::pt2 {
namespace {

at::Tensor read_bytes(const ZipReader& archive, const MappedRecords& mapped, const std::string& file) {
  const auto size = static_cast<int64_t>(archive.size_of(file));
  byte_count({size}, at::kByte);
  if (const auto storage = mapped.storage_of(file)) return at::empty({0}, at::kByte).set_(*storage);
  const at::Tensor bytes = at::empty({size}, at::kByte);
  archive.read_into(file, {static_cast<char*>(bytes.data_ptr()), bytes.nbytes()});
  return bytes;
}

at::Tensor view_of(const at::Tensor& bytes, const StoredTensor& stored, const std::string& path) {
  const c10::ScalarType dtype = stored.meta.dtype;
  const std::vector<int64_t> shape = stored.meta.example_shape();
  if (byte_count(shape, dtype) == 0) return at::empty(shape, dtype);
  if (bytes.numel() == 0) {
    throw Error(ExitCode::BadModelFile, concat("has no values for the weight ", excerpt(path)),
                "It was exported with fake or meta tensors. Load the weights first, and export it again.");
  }
  // Kernels assume that a bool is 0 or 1.
  if (dtype == at::kBool && bytes.max().item<int>() > 1) bytes.clamp_max_(1);
  return bytes.view(dtype).as_strided(shape, stored.strides, stored.offset).detach();
}

}  // namespace

Weights read_weights(const ZipReader& archive, const MappedRecords& mapped, const StoredTensors& stored) {
  std::map<std::string, at::Tensor> files;
  std::map<std::string, at::Tensor> views;
  Weights weights;
  for (const auto& [path, tensor] : stored) {
    at::Tensor& bytes = files[tensor.file];
    if (!bytes.defined()) bytes = read_bytes(archive, mapped, tensor.file);
    at::Tensor& view = views[concat(tensor.file, tensor.meta.dtype, at::IntArrayRef(tensor.meta.example_shape()),
                                    at::IntArrayRef(tensor.strides), tensor.offset)];
    if (!view.defined()) view = view_of(bytes, tensor, path);
    weights[path] = view;
  }
  return weights;
}

}  // namespace mpsrun::pt2

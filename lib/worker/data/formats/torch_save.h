// The archives of torch.save.
#pragma once

#include "data/formats/zip.h"
#include "data/tensor/nested.h"

namespace mpsrun {

bool is_torch_archive(const ZipReader& archive);

// Whether the bytes are in the format from before PyTorch 1.6.
bool starts_like_old_torch_save(std::string_view bytes);

// A dict's items under their keys; a list's or tuple's, or a single value, without names. Throws BadInput.
Leaves read_torch_save(const ZipReader& archive);

// A dict by name, or the one leaf that is all of the output. torch.load reads it with weights_only=True.
std::string encode_torch_save(const Leaves& leaves);

}  // namespace mpsrun

// The part of Python's pickle format that torch.save uses for data. Nothing in a pickle is ever run.
// libtorch's own reader refuses an OrderedDict, a Parameter and tensors that were saved on a GPU.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <string_view>

namespace mpsrun {

// Gives the bytes of the storage with this key.
using ReadStorage = std::function<std::string(const std::string& key)>;

// Tensors and plain values, in tuples, lists and dicts. Throws BadInput.
c10::IValue unpickle(std::string_view pickle, const ReadStorage& read_storage);

}  // namespace mpsrun

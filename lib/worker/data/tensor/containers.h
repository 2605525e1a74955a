// Builds a tuple, list, dict or object of a TorchScript type from its items.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <functional>
#include <string>
#include <vector>

namespace mpsrun {

bool is_container(const c10::TypePtr& type);

// Makes item `index` as `type`; `key` is its index, key or field name in the container.
using MakeItem = std::function<c10::IValue(size_t index, const c10::TypePtr& type, const std::string& key)>;

// `keys` has one entry an item, empty where items have no names. Throws BadInput if they do not fit the type.
c10::IValue build_container(const c10::TypePtr& type, const std::vector<std::string>& keys, const MakeItem& make);

// Each load of a file has classes and enums of its own. This is the value as the load that `type` is from takes it.
c10::IValue with_classes_of(const c10::TypePtr& type, const c10::IValue& value);

}  // namespace mpsrun

#include "data/tensor/nested.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/jit_type.h>

#include <iomanip>
#include <unordered_map>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/storage.h"

namespace mpsrun {
namespace {

// Null for a plain tuple, whose type libtorch works out on demand, and fails to if it holds an undefined tensor.
c10::TupleTypePtr named_type_of(const c10::ivalue::Tuple& tuple) {
  try {
    return tuple.type()->schema() ? tuple.type() : nullptr;
  } catch (const c10::Error&) {
    return nullptr;
  }
}

// A C++ class such as packed quantized weights is opaque.
bool is_script_object(const c10::IValue& value) { return value.isObject() && !value.isCustomClass(); }

class Mapper {
 public:
  explicit Mapper(const TensorMap& map) : map_(map) {}

  c10::IValue operator()(const c10::IValue& value) {
    if (!value.isPtrType()) return value;
    const auto known = done_.find(value.internalToPointer());
    if (known != done_.end()) return known->second;
    return done_[value.internalToPointer()] = copy(value);
  }

 private:
  c10::IValue copy(const c10::IValue& value) {
    if (value.isTensor()) return map_(value.toTensor());
    if (value.isTuple()) {
      std::vector<c10::IValue> items;
      for (const c10::IValue& item : value.toTupleRef().elements()) items.push_back((*this)(item));
      const auto type = named_type_of(value.toTupleRef());
      return type ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                  : c10::ivalue::Tuple::create(std::move(items));
    }
    if (value.isList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (const c10::IValue& item : value.toListRef()) list.push_back((*this)(item));
      return list;
    }
    if (value.isGenericDict()) {
      const auto source = value.toGenericDict();
      c10::impl::GenericDict dict(source.keyType(), source.valueType());
      for (const auto& entry : source) dict.insert((*this)(entry.key()), (*this)(entry.value()));
      return dict;
    }
    if (!is_script_object(value)) return value;
    const auto object = value.toObjectRef().copy();
    for (size_t i = 0; i < object->slots().size(); ++i) object->setSlot(i, (*this)(object->getSlot(i)));
    return object;
  }

  const TensorMap& map_;
  std::unordered_map<const void*, c10::IValue> done_;
};

}  // namespace

c10::IValue map_tensors(const c10::IValue& value, const TensorMap& map) { return Mapper(map)(value); }

std::vector<c10::IValue> map_tensors(const std::vector<c10::IValue>& values, const TensorMap& map) {
  std::vector<c10::IValue> mapped(values.size());
  std::ranges::transform(values, mapped.begin(), Mapper(map));
  return mapped;
}

std::optional<std::vector<std::pair<std::string, c10::IValue>>> items_of(const c10::IValue& value) {
  std::vector<std::pair<std::string, c10::IValue>> items;
  if (value.isTuple()) {
    const auto type = named_type_of(value.toTupleRef());
    const auto fields = type ? type->schema() : nullptr;
    for (const c10::IValue& item : value.toTupleRef().elements()) {
      items.emplace_back(fields ? fields->arguments()[items.size()].name() : std::to_string(items.size()), item);
    }
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) items.emplace_back(std::to_string(items.size()), item);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      items.emplace_back(entry.key().isTensor() ? std::to_string(items.size()) : concat(entry.key()), entry.value());
    }
  } else if (is_script_object(value)) {
    const c10::ivalue::Object& object = value.toObjectRef();
    for (const c10::IValue& slot : object.slots())
      items.emplace_back(object.type()->getAttributeName(items.size()), slot);
  } else {
    return std::nullopt;
  }
  return items;
}

void visit_leaves(const c10::IValue& value, const std::string& name,
                  const std::function<void(const std::string&, const c10::IValue&)>& visit) {
  if (const auto items = items_of(value)) {
    for (const auto& [key, item] : *items) visit_leaves(item, name.empty() ? key : concat(name, '.', key), visit);
  } else {
    visit(name, value);
  }
}

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  std::vector<at::Tensor> tensors;
  if (value.isIntList()) return tensors;
  visit_leaves(value, "", [&](const std::string& /*name*/, const c10::IValue& leaf) {
    if (leaf.isTensor() && leaf.toTensor().defined()) tensors.push_back(leaf.toTensor());
  });
  return tensors;
}

std::vector<at::Tensor> tensors_in(const std::vector<c10::IValue>& values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) std::ranges::copy(tensors_in(value), std::back_inserter(tensors));
  return tensors;
}

std::string call_signature(const std::vector<c10::IValue>& values, bool with_plain_values) {
  std::string signature;
  visit_leaves(c10::ivalue::Tuple::create(values), "", [&](const std::string& name, const c10::IValue& leaf) {
    if (leaf.isTensor() && leaf.toTensor().defined()) {
      signature += concat(name, '=', describe_tensor(leaf.toTensor()), ';');
    } else if (with_plain_values) {
      signature += concat(name, '=', exact_text(leaf), ';');
    }
  });
  return signature;
}

std::string sharing_signature(const std::vector<at::Tensor>& tensors) {
  std::unordered_map<const void*, size_t> numbers;
  std::string signature;
  for (const at::Tensor& tensor : tensors) {
    for (const void* address : {static_cast<const void*>(tensor.unsafeGetTensorImpl()), storage_of(tensor)})
      signature += std::to_string(numbers.try_emplace(address, numbers.size()).first->second) + ' ';
  }
  return signature;
}

Leaves unpacked(const Leaf& leaf) {
  const auto items = leaf.name.empty() ? items_of(leaf.value) : std::nullopt;
  if (!items) return {leaf};
  Leaves leaves;
  for (const auto& [key, item] : *items) leaves.push_back({leaf.value.isGenericDict() ? key : "", item});
  return leaves;
}

std::string exact_text(const c10::IValue& value) {
  return concat(value.tagKind(),
                std::quoted(value.isDouble() ? concat(std::hexfloat, value.toDouble()) : concat(value)));
}

}  // namespace mpsrun

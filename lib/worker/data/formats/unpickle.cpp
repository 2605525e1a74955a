#include "data/formats/unpickle.h"

#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>

#include <bit>

#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "data/formats/raw.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

using Values = std::vector<c10::IValue>;

Error damaged_pickle() { return {ExitCode::BadInput, "its pickle is damaged", copy_again_hint}; }

Error not_data(const std::string& what) {
  return {ExitCode::BadInput, concat("it holds ", what, ", which only Python can load"),
          "Save a dense tensor, or a list or dict of them, with torch.save."};
}

// "torch.FloatStorage" or "torch.float32".
c10::ScalarType dtype_named(const std::string& name) {
  static const std::map<std::string, std::string> storages{{"byte", "uint8"},
                                                           {"char", "int8"},
                                                           {"complexfloat", "complex64"},
                                                           {"complexdouble", "complex128"},
                                                           {"storage.untyped", "uint8"}};
  std::string word = lowercase(name.substr(name.find('.') + 1));
  if (word.ends_with("storage")) word.resize(word.size() - 7);
  const auto dtype = parse_dtype(storages.contains(word) ? storages.at(word) : word);
  if (!dtype) throw not_data(name);
  return *dtype;
}

std::vector<int64_t> integers(const c10::IValue& tuple) {
  std::vector<int64_t> values;
  for (const c10::IValue& item : tuple.toTupleRef().elements()) values.push_back(item.toInt());
  return values;
}

// The arguments are storage, offset, sizes, strides, requires_grad, hooks, then a dtype in version 3, then metadata.
at::Tensor rebuild_tensor(const Values& arguments, bool with_dtype) {
  at::Tensor storage = arguments.at(0).toTensor();
  if (with_dtype) storage = storage.view(dtype_named(arguments.at(6).toStringRef()));
  const std::vector<int64_t> shape = integers(arguments.at(2));
  byte_count(shape, storage.scalar_type());
  at::Tensor tensor = storage.as_strided(shape, integers(arguments.at(3)), arguments.at(1).toInt());
  if (arguments.size() > (with_dtype ? 7 : 6) && arguments.back().isGenericDict()) {
    const auto marks = arguments.back().toGenericDict();
    if (marks.contains("conj")) tensor = tensor.conj_physical();
    if (marks.contains("neg")) tensor = tensor.neg();
  }
  return tensor;
}

c10::IValue empty_dict() { return c10::impl::GenericDict(c10::AnyType::get(), c10::AnyType::get()); }

c10::IValue call(const std::string& function, const Values& arguments) {
  if (function == "collections.OrderedDict" && arguments.empty()) return empty_dict();
  if (function == "torch._utils._rebuild_tensor_v2") return rebuild_tensor(arguments, false);
  if (function == "torch._utils._rebuild_tensor_v3") return rebuild_tensor(arguments, true);
  if (function == "torch._utils._rebuild_parameter" || function == "torch.Size" ||
      function.starts_with("torch.jit._pickle."))
    return arguments.at(0);
  throw not_data(function);
}

// A container can hold the same one many times over. Each item of a plain tree takes a byte to write.
void require_tree(const c10::IValue& value, size_t& items_left) {
  if (items_left-- == 0) throw not_data("one container many times over");
  const auto descend = [&](const c10::IValue& item) { require_tree(item, items_left); };
  if (value.isTuple()) std::ranges::for_each(value.toTupleRef().elements(), descend);
  if (value.isList()) std::ranges::for_each(value.toListRef(), descend);
  if (!value.isGenericDict()) return;
  for (const auto& entry : value.toGenericDict()) descend(entry.value());
}

class Machine {
 public:
  Machine(std::string_view pickle, const ReadStorage& read_storage) : rest_(pickle), read_storage_(read_storage) {}

  c10::IValue run() {
    for (uint64_t code = number(1); code != '.'; code = number(1)) {
      if (!push_literal(code) && !remember(code) && !fill_container(code)) rebuild(code);
    }
    return pop();
  }

 private:
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) throw damaged_pickle();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  uint64_t number(size_t width) { return little_endian(take(width)); }
  std::string line() {
    const std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  Values pop_from(size_t first) {
    if (first > stack_.size()) throw damaged_pickle();
    Values items(stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end());
    stack_.resize(first);
    return items;
  }
  Values pop(size_t count) { return pop_from(stack_.size() - count); }
  c10::IValue pop() { return pop(1).front(); }
  c10::IValue& top() { return stack_.at(stack_.size() - 1); }
  Values pop_to_mark() {
    if (marks_.empty()) throw damaged_pickle();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_from(mark);
  }

  int64_t long_integer() {
    const uint64_t width = number(1);
    if (width > 8) throw not_data("an integer of more than 64 bits");
    const uint64_t unused = 64 - 8 * width;
    return width == 0 ? 0 : static_cast<int64_t>(number(width) << unused) >> unused;
  }

  double big_endian_double() {
    const std::string_view bytes = take(8);
    return std::bit_cast<double>(little_endian(std::string(bytes.rbegin(), bytes.rend())));
  }

  bool push_literal(uint64_t code) {
    switch (code) {
      case 'N': stack_.emplace_back(); break;
      case 0x88:
      case 0x89: stack_.emplace_back(code == 0x88); break;
      case 'K': stack_.emplace_back(static_cast<int64_t>(number(1))); break;
      case 'M': stack_.emplace_back(static_cast<int64_t>(number(2))); break;
      case 'J': stack_.emplace_back(static_cast<int32_t>(number(4))); break;
      case 0x8a: stack_.emplace_back(long_integer()); break;
      case 'G': stack_.emplace_back(big_endian_double()); break;
      case 'X': stack_.emplace_back(std::string(take(number(4)))); break;
      case 0x8c: stack_.emplace_back(std::string(take(number(1)))); break;
      case ']': stack_.emplace_back(c10::impl::GenericList(c10::AnyType::get())); break;
      case '}': stack_.push_back(empty_dict()); break;
      default: return false;
    }
    return true;
  }

  bool remember(uint64_t code) {
    switch (code) {
      case 0x80: take(1); break;  // The protocol.
      case 0x95: take(8); break;  // A frame's length.
      case '(': marks_.push_back(stack_.size()); break;
      case 'q': memo_[number(1)] = top(); break;
      case 'r': memo_[number(4)] = top(); break;
      case 0x94: memo_.emplace(memo_.size(), top()); break;
      case 'h': stack_.push_back(memo_.at(number(1))); break;
      case 'j': stack_.push_back(memo_.at(number(4))); break;
      default: return false;
    }
    return true;
  }

  // Containers are freed by recursion, and one that held itself never would be. So each is finished once it is in
  // another.
  void put_into(const c10::IValue& container, const Values& items) {
    size_t& depth = depths_[container.internalToPointer()];
    for (const c10::IValue& item : items) {
      if (!item.isTuple() && !item.isList() && !item.isGenericDict()) continue;
      finished_.emplace(item.internalToPointer(), item);
      depth = std::max(depth, depths_[item.internalToPointer()] + 1);
    }
    require_within(Limit::Nesting, depth);
    if (finished_.contains(container.internalToPointer())) throw not_data("a container that holds itself");
  }

  void push_tuple(const Values& items) { put_into(stack_.emplace_back(c10::ivalue::Tuple::create(items)), items); }
  void append(const Values& items) {
    const c10::impl::GenericList list = top().toList();
    put_into(list, items);
    for (const c10::IValue& item : items) list.push_back(item);
  }
  void set_items(const Values& items) {
    const c10::impl::GenericDict dict = top().toGenericDict();
    put_into(dict, items);
    for (size_t i = 0; i < items.size(); i += 2) dict.insert_or_assign(items[i], items.at(i + 1));
  }

  bool fill_container(uint64_t code) {
    switch (code) {
      case ')': push_tuple({}); break;
      case 0x85:
      case 0x86:
      case 0x87: push_tuple(pop(code - 0x84)); break;
      case 't': push_tuple(pop_to_mark()); break;
      case 'a': append(pop(1)); break;
      case 'e': append(pop_to_mark()); break;
      case 's': set_items(pop(2)); break;
      case 'u': set_items(pop_to_mark()); break;
      default: return false;
    }
    return true;
  }

  // The id is ("storage", type, key, device, size).
  at::Tensor storage(const Values& id) {
    at::Tensor& tensor = storages_[id.at(2).toStringRef()];
    if (!tensor.defined())
      tensor = tensor_from_bytes(read_storage_(id.at(2).toStringRef()), {id.at(4).toInt()},
                                 dtype_named(id.at(1).toStringRef()));
    return tensor;
  }

  // A class or function is on the stack as its name.
  void rebuild(uint64_t code) {
    if (code == 'c') {
      const std::string module = line();
      stack_.emplace_back(concat(module, '.', line()));
    } else if (code == 0x93) {
      const Values name = pop(2);
      stack_.emplace_back(concat(name[0].toStringRef(), '.', name[1].toStringRef()));
    } else if (code == 'Q') {
      stack_.emplace_back(storage(pop().toTupleRef().elements().vec()));
    } else if (code == 'R' || code == 0x81) {
      const Values parts = pop(2);
      stack_.push_back(call(parts[0].toStringRef(), parts[1].toTupleRef().elements().vec()));
    } else if (code == 'b') {
      pop();  // A state dict's versions.
    } else {
      throw not_data("Python objects");
    }
  }

  std::string_view rest_;
  const ReadStorage& read_storage_;
  Values stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, c10::IValue> memo_;
  std::map<std::string, at::Tensor> storages_;
  std::map<const void*, size_t> depths_;
  std::map<const void*, c10::IValue> finished_;
};

}  // namespace

c10::IValue unpickle(std::string_view pickle, const ReadStorage& read_storage) {
  try {
    c10::IValue value = Machine(pickle, read_storage).run();
    size_t items_left = std::max<size_t>(pickle.size(), 1'000'000);
    require_tree(value, items_left);
    return value;
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw damaged_pickle();
  }
}

}  // namespace mpsrun

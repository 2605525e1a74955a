#include "graph/import/pt2/nesting.h"

#include "base/fingerprint.h"
#include "base/text.h"
#include "data/tensor/containers.h"
#include "graph/import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

// Null if they differ.
c10::TypePtr common_type(const std::vector<c10::TypePtr>& types) {
  if (types.empty()) return c10::TensorType::get();
  const auto is_as_first = [&](const c10::TypePtr& type) { return *type == *types.front(); };
  return std::ranges::all_of(types, is_as_first) ? types.front() : nullptr;
}

// A saved module must not have two classes of one name.
c10::TupleTypePtr named_tuple(const std::vector<std::string>& fields, const std::vector<c10::TypePtr>& types) {
  const auto spelled = [](const c10::TypePtr& type) { return type->annotation_str(); };
  const std::string hash = fingerprint(join(fields) + join(texts_of(types, spelled))).substr(0, 8);
  return c10::TupleType::createNamed(c10::QualifiedName("__torch__.Fields_" + hash), fields, types);
}

c10::TypePtr container_type(const Tree& tree, const std::vector<c10::TypePtr>& types) {
  const c10::TypePtr common = common_type(types);
  if (tree.kind == Tree::Kind::List && common) return c10::ListType::create(common);
  if (tree.kind == Tree::Kind::Dict && common) return c10::DictType::create(c10::StringType::get(), common);
  if (tree.kind == Tree::Kind::Dict || tree.kind == Tree::Kind::NamedTuple) return named_tuple(tree.keys, types);
  return c10::TupleType::create(types);
}

std::vector<Value*> insert_items(const Tree& tree, Value* container) {
  Graph& graph = *container->owningGraph();
  if (container->type()->kind() == c10::TypeKind::TupleType)
    return graph.insertNode(graph.createTupleUnpack(container))->outputs().vec();
  if (container->type()->kind() == c10::TypeKind::ListType)
    return graph.insertNode(graph.createListUnpack(container, tree.keys.size()))->outputs().vec();
  std::vector<Value*> items(tree.keys.size());
  std::ranges::transform(tree.keys, items.begin(), [&](const std::string& key) {
    return graph.insert(c10::aten::__getitem__, {container, key});
  });
  return items;
}

}  // namespace

c10::TypePtr input_type(const Tree& tree, const NextLeaf<c10::TypePtr>& next) {
  if (tree.kind == Tree::Kind::Leaf) return next();
  std::vector<c10::TypePtr> types;
  types.reserve(tree.children.size());
  for (const Tree& child : tree.children) types.push_back(input_type(child, next));
  return container_type(tree, types);
}

c10::IValue build_input(const Tree& tree, const c10::TypePtr& type, const NextLeaf<c10::IValue>& next) {
  if (tree.kind == Tree::Kind::Leaf) return next();
  return build_container(type, tree.keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& /*key*/) {
    return build_input(tree.children[index], item_type, next);
  });
}

void add_leaf_names(const Tree& tree, const std::string& name, std::vector<std::string>& names) {
  if (tree.kind == Tree::Kind::Leaf) names.push_back(name);
  for (size_t i = 0; i < tree.children.size(); ++i)
    add_leaf_names(tree.children[i], concat(name, '.', tree.keys[i]), names);
}

void unpack_input(const Tree& tree, Value* input, bool counts_keys, std::vector<Value*>& leaves) {
  if (tree.kind == Tree::Kind::Leaf) {
    leaves.push_back(input);
    return;
  }
  if (counts_keys && input->type()->kind() == c10::TypeKind::DictType) {
    Graph& graph = *input->owningGraph();
    insert_check(graph.insert(c10::aten::eq, {graph.insert(c10::aten::len, {input}), int64_t{std::ssize(tree.keys)}}),
                 "the model was exported for a dict with the keys " + join(tree.keys));
  }
  const std::vector<Value*> items = insert_items(tree, input);
  for (size_t i = 0; i < items.size(); ++i) unpack_input(tree.children[i], items[i], counts_keys, leaves);
}

Value* pack_output(Graph& graph, const Tree& tree, const NextLeaf<Value*>& next) {
  if (tree.kind == Tree::Kind::Leaf) return next();
  std::vector<Value*> items;
  std::vector<c10::TypePtr> types;
  for (const Tree& child : tree.children) {
    items.push_back(pack_output(graph, child, next));
    types.push_back(c10::unshapedType(items.back()->type()));
  }
  if (tree.kind == Tree::Kind::Dict) {
    std::vector<Value*> keys(items.size());
    std::ranges::transform(tree.keys, keys.begin(), [&](const std::string& key) { return graph.insertConstant(key); });
    const c10::TypePtr common = common_type(types);
    return graph
        .insertNode(graph.createDict(c10::StringType::get(), common ? common : c10::AnyType::get(), keys, items))
        ->output();
  }
  const c10::TypePtr type = container_type(tree, types);
  if (const auto list = type->cast<c10::ListType>())
    return graph.insertNode(graph.createList(list->getElementType(), items))->output();
  const bool is_named = tree.kind == Tree::Kind::NamedTuple;
  return graph.insertNode(graph.createTuple(items, is_named ? type->expect<c10::TupleType>() : nullptr))->output();
}

}  // namespace mpsrun::pt2

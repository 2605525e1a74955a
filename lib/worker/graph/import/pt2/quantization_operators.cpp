// torchao's and PT2E's operators, which only Python has, as the arithmetic that they stand for. Each rounds in the
// order in which Python does, since another could move a value by a whole step.
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "graph/import/pt2/scope.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun::pt2 {
namespace {

using torch::jit::NamedValue;

// The sizes with which a tensor's blocks get dimensions of their own, and its scales broadcast against them.
struct Blocks {
  std::vector<Value*> whole;
  std::vector<Value*> blocked;
  std::vector<Value*> of_scales;
  std::vector<Value*> counts;
  std::vector<Value*> counts_unless_whole;
  std::vector<int64_t> inner_dimensions;
};

class QuantizationCall {
 public:
  QuantizationCall(Scope& scope, const Call& call) : scope_(scope), graph_(scope.graph()), call_(call) {}

  // Null if it is left out, or None.
  const Argument* find(const std::string& name) const {
    const auto found = std::ranges::find(call_.inputs, name, &Argument::parameter);
    const bool is_given =
        found != call_.inputs.end() && (found->kind != Argument::Kind::Constant || !found->constant.isNone());
    return is_given ? &*found : nullptr;
  }

  const Argument& argument(const std::string& name) const {
    if (const Argument* given = find(name)) return *given;
    throw damaged(concat(excerpt(call_.target), " is given no ", name));
  }

  Value* value(const std::string& name) const { return scope_.value_of(argument(name)); }

  const TensorMeta& meta(const Argument& tensor) const {
    if (const TensorMeta* found = scope_.meta_of(tensor)) return *found;
    throw damaged(excerpt(call_.target) + " has a tensor that is not described");
  }

  c10::ScalarType result_dtype(size_t index = 0) const { return meta(call_.outputs.at(index)).dtype; }

  Value* apply(const char* name, const std::vector<NamedValue>& operands) const {
    return graph_.insert(c10::Symbol::aten(name), operands);
  }

  Value* cast(Value* tensor, c10::ScalarType dtype) const { return apply("to", {tensor, static_cast<int64_t>(dtype)}); }

  Value* reshaped(Value* tensor, const std::vector<Value*>& sizes) const {
    return apply("reshape", {tensor, graph_.insertNode(graph_.createList(c10::IntType::get(), sizes))->output()});
  }

  // A number, or a tensor of one, which must not bring float64 to the device.
  Value* scalar(const std::string& name) const {
    Value* given = value(name);
    return is_tensor(given) ? cast(reshaped(given, {}), at::kFloat) : given;
  }

  Value* along_axis(const std::string& name) const {
    const int64_t rank = std::ssize(meta(argument("input")).sizes);
    std::vector<int64_t> sizes(rank, 1);
    sizes.at(c10::maybe_wrap_dim(argument("axis").constant.toInt(), rank)) = -1;
    return apply("reshape", {value(name), sizes});
  }

  std::pair<double, double> range(const std::string& dtype_parameter) const {
    static const std::map<c10::ScalarType, std::pair<double, double>> ranges{
        {at::kChar, {INT8_MIN, INT8_MAX}}, {at::kByte, {0, UINT8_MAX}}, {at::kShort, {INT16_MIN, INT16_MAX}}};
    const c10::ScalarType dtype = argument(dtype_parameter).constant.toScalarType();
    if (!ranges.contains(dtype))
      throw unsupported("quantization to " + dtype_name(dtype), "Use a recipe for 8 or 16 bits.");
    const auto bound = [&](const char* name, double otherwise) {
      const Argument* given = find(name);
      return given != nullptr ? given->constant.toScalar().toDouble() : otherwise;
    };
    return {bound("quant_min", ranges.at(dtype).first), bound("quant_max", ranges.at(dtype).second)};
  }

  Value* codes_of(Value* steps, Value* zero_point, const std::string& dtype_parameter) const {
    const auto [lowest, highest] = range(dtype_parameter);
    Value* rounded = apply("round", {steps});
    mark_as_quantizing(*rounded->node());
    return cast(apply("clamp", {apply("add", {rounded, zero_point}), lowest, highest}), result_dtype());
  }

  Blocks blocks() const {
    const std::vector<Size>& sizes = meta(argument("input")).sizes;
    const std::vector<Argument>& block = argument("block_size").items;
    if (block.size() != sizes.size()) throw damaged(excerpt(call_.target) + " has blocks of another rank");
    Blocks all;
    for (int64_t i = 0; i < std::ssize(sizes); ++i) {
      const bool is_fixed = sizes[i].expression.empty();
      const int64_t length = block[i].constant.isInt() ? block[i].constant.toInt() : 0;  // 0 if it is dynamic.
      Value* size = is_fixed ? graph_.insertConstant(sizes[i].example) : apply("size", {value("input"), i});
      Value* count = is_fixed && length > 0 ? graph_.insertConstant(sizes[i].example / length)
                                            : apply("floordiv", {size, scope_.value_of(block[i])});
      all.whole.push_back(size);
      for (auto* each : {&all.blocked, &all.of_scales, &all.counts}) each->push_back(count);
      if (length == 1 || (length > 0 && (!is_fixed || length != sizes[i].example)))
        all.counts_unless_whole.push_back(count);
      if (length == 1) continue;
      all.inner_dimensions.push_back(std::ssize(all.blocked));
      all.blocked.push_back(scope_.value_of(block[i]));
      all.of_scales.push_back(graph_.insertConstant(1));
    }
    return all;
  }

  void give(const std::vector<Value*>& results) const { scope_.bind(call_.outputs, results); }

 private:
  Scope& scope_;
  Graph& graph_;
  const Call& call_;
};

void quantize_affine(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  const Blocks blocks = call.blocks();
  Value* inverse = call.apply("reciprocal", {call.reshaped(call.value("scale"), blocks.of_scales)});
  Value* steps = call.apply("mul", {call.reshaped(call.value("input"), blocks.blocked), inverse});
  Value* zero_point = call.reshaped(call.value("zero_point"), blocks.of_scales);
  call.give({call.reshaped(call.codes_of(steps, zero_point, "output_dtype"), blocks.whole)});
}

void dequantize_affine(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  const Blocks blocks = call.blocks();
  const c10::ScalarType dtype = call.result_dtype();
  Value* steps = call.cast(call.reshaped(call.value("input"), blocks.blocked), dtype);
  if (call.find("zero_point") != nullptr)
    steps = call.apply("sub", {steps, call.cast(call.reshaped(call.value("zero_point"), blocks.of_scales), dtype)});
  Value* values = call.apply("mul", {steps, call.reshaped(call.value("scale"), blocks.of_scales)});
  call.give({call.cast(call.reshaped(values, blocks.whole), dtype)});
}

// Of values from `least` to `most`, and of zero.
struct Span {
  Value* least;
  Value* most;
  std::pair<double, double> codes;
  double smallest_scale;
};

std::pair<Value*, Value*> scale_and_zero_point(const QuantizationCall& call, const Span& span,
                                               const std::string& mapping) {
  const auto [lowest, highest] = span.codes;
  Value* least = call.apply("clamp_max", {span.least, 0});
  Value* most = call.apply("clamp_min", {span.most, 0});
  Value* scale = nullptr;
  if (mapping == "ASYMMETRIC") {
    scale = call.apply("div", {call.apply("sub", {most, least}), highest - lowest});
  } else if (mapping == "SYMMETRIC") {
    scale = call.apply("div", {call.apply("maximum", {call.apply("neg", {least}), most}), (highest - lowest) / 2});
  } else if (mapping == "SYMMETRIC_NO_CLIPPING_ERR") {
    scale = call.apply("maximum", {call.apply("div", {least, lowest}), call.apply("div", {most, highest})});
  } else {
    throw unsupported("the quantization mapping " + excerpt(mapping), "Use a symmetric or an asymmetric one.");
  }
  scale = call.apply("clamp_min", {scale, span.smallest_scale});
  if (mapping != "ASYMMETRIC") return {scale, call.apply("full_like", {scale, std::trunc((highest + lowest + 1) / 2)})};
  Value* steps_below_zero = call.apply("neg", {call.apply("round", {call.apply("div", {least, scale})})});
  return {scale, call.apply("clamp", {call.apply("add", {steps_below_zero, lowest}), lowest, highest})};
}

void choose_qparams_affine(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  const Blocks blocks = call.blocks();
  const Argument* epsilon = call.find("eps");
  const bool is_float16 = call.meta(call.argument("input")).dtype == at::kHalf;
  const double smallest_normal = is_float16 ? 0x1p-14 : 0x1p-126;
  Value* input = call.reshaped(call.value("input"), blocks.blocked);
  const Span span{call.apply("amin", {input, blocks.inner_dimensions}),
                  call.apply("amax", {input, blocks.inner_dimensions}), call.range("target_dtype"),
                  epsilon != nullptr ? epsilon->constant.toDouble() : smallest_normal};
  const auto [scale, zero_point] =
      scale_and_zero_point(call, span, call.argument("mapping_type").constant.toStringRef());
  const Argument* keeps = call.find("keepdim");
  const std::vector<Value*>& sizes =
      keeps != nullptr && keeps->constant.toBool() ? blocks.counts : blocks.counts_unless_whole;
  call.give({call.cast(call.reshaped(scale, sizes), call.result_dtype(0)),
             call.cast(call.reshaped(zero_point, sizes), call.result_dtype(1))});
}

// Python gives the scale as float64, with the digits of float32.
void choose_qparams_per_tensor(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  const bool is_symmetric = contains(source.target, "symmetric");
  Value* input = call.apply("flatten", {call.cast(call.value("input"), at::kFloat)});
  const std::vector<int64_t> only{0};
  const Span span{call.apply("amin", {input, only, true}), call.apply("amax", {input, only, true}), call.range("dtype"),
                  call.argument("eps").constant.toDouble()};
  auto [scale, zero_point] = scale_and_zero_point(call, span, is_symmetric ? "SYMMETRIC" : "ASYMMETRIC");
  if (is_symmetric)
    zero_point =
        call.apply("full_like", {scale, call.argument("dtype").constant.toScalarType() == at::kByte ? 128 : 0});
  call.give({scale, call.cast(zero_point, at::kLong)});
}

void quantize_per_tensor(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  Value* scale = call.scalar("scale");
  Value* inverse = is_tensor(scale) ? call.apply("reciprocal", {scale}) : call.apply("div", {1.0, scale});
  Value* steps = call.apply("mul", {call.cast(call.value("input"), at::kFloat), inverse});
  call.give({call.codes_of(steps, call.scalar("zero_point"), "dtype")});
}

void dequantize_per_tensor(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  Value* steps = call.apply("sub", {call.cast(call.value("input"), call.result_dtype()), call.scalar("zero_point")});
  call.give({call.apply("mul", {steps, call.scalar("scale")})});
}

void quantize_per_channel(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  Value* inverse = call.apply("reciprocal", {call.along_axis("scales")});
  Value* steps = call.apply("mul", {call.cast(call.value("input"), at::kFloat), inverse});
  call.give({call.codes_of(steps, call.along_axis("zero_points"), "dtype")});
}

void dequantize_per_channel(Scope& scope, const Call& source) {
  const QuantizationCall call(scope, source);
  Value* steps = call.cast(call.value("input"), at::kFloat);
  if (call.find("zero_points") != nullptr) steps = call.apply("sub", {steps, call.along_axis("zero_points")});
  call.give(
      {call.cast(call.apply("mul", {steps, call.cast(call.along_axis("scales"), at::kFloat)}), call.result_dtype())});
}

}  // namespace

ImportCall quantization_operator(const std::string& name) {
  static const std::map<std::string, ImportCall> all{
      {"torchao::choose_qparams_affine", choose_qparams_affine},
      {"torchao::quantize_affine", quantize_affine},
      {"torchao::dequantize_affine", dequantize_affine},
      {"quantized_decomposed::choose_qparams", choose_qparams_per_tensor},
      {"quantized_decomposed::choose_qparams_symmetric", choose_qparams_per_tensor},
      {"quantized_decomposed::quantize_per_tensor", quantize_per_tensor},
      {"quantized_decomposed::dequantize_per_tensor", dequantize_per_tensor},
      {"quantized_decomposed::quantize_per_channel", quantize_per_channel},
      {"quantized_decomposed::dequantize_per_channel", dequantize_per_channel}};
  return all.contains(name) ? all.at(name) : nullptr;
}

}  // namespace mpsrun::pt2

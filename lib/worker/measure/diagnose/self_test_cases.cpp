#include "measure/diagnose/self_test_cases.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

namespace mpsrun {
namespace {

constexpr std::array expressions{
    // Pointwise
    "x + y", "x - 2 * y", "x * y", "x / (y.abs() + 1)", "x.remainder(3)", "torch.floor_divide(x, 2)", "x.pow(2)",
    "x.abs().sqrt()", "(x.abs() + 1).rsqrt()", "x.exp()", "x.expm1()", "x.abs().log1p()", "x.sin()", "x.tanh()",
    "x.erf()", "torch.atan2(x, y)", "x.round()", "x.floor()", "x.sign()", "x.clamp(-1, 1)", "torch.maximum(x, y)",
    "torch.addcmul(x, x, y)", "torch.lerp(x, y, 0.25)", "x > y", "torch.logical_xor(x > 0, y > 0)",
    "torch.where(x > y, x, y)", "x.masked_fill(y > 0, 1)", "x.int()", "x.half()", "x.relu()", "x.sigmoid()",
    "torch.gelu(x)", "torch.gelu(x, approximate='tanh')", "torch.silu(x)", "torch.mish(x)", "torch.elu(x)",
    "torch.hardswish(x)", "torch.leaky_relu(x)", "torch.softplus(x)", "torch.glu(x)",
    // In place, through the strides
    "x.add_(y)", "x.mul_(y)", "x.addcmul_(y, y)", "x.copy_(y)", "x.clamp_(0, 1)", "x.masked_fill_(y > 0, 1)",
    // Reductions and order
    "x.sum(1)", "x.mean([2, 3])", "x.prod(0)", "x.amax(2)", "x.min(3)[0]", "x.var(3)", "x.logsumexp(1)", "x.norm(2, 3)",
    "(x > 0).any(0)", "x.cumsum(2)", "x.cummax(3)[0]", "x.gather(3, x.argmax(3, True))", "x.sort(3)[0]", "x.topk(3)[0]",
    "x.median(3)[0]", "x.softmax(1)", "x.log_softmax(3)",
    // Moving elements
    "torch.cat([x, y], 1)", "torch.stack([x, y], 2)", "x.flip([1, 3])", "x.roll([1], [2])", "x.repeat(1, 2, 1, 1)",
    "x.tril()", "x.index_select(2, (y[0, 0, 0] > 0).long())", "x.gather(3, (y > 0).long())",
    "x.scatter_add(3, (y > 0).long(), y)", "x[y > 0]", "(x > 0).nonzero()", "torch.embedding(x[0, 0], (y > 0).long())",
    "torch.pad(x, [1, 2, 0, 1])", "torch.pad(x, [1, 2, 2, 1], 'reflect')", "torch.pixel_shuffle(x, 2)",
    "torch.im2col(x, [2, 2], [1, 1], [0, 0], [1, 1])",
    // Layers
    "x @ y.transpose(2, 3)", "torch.linear(x, y[0, 0], y[1, 0, :, 0])", "torch.einsum('bhid,bhjd->bhij', [x, y])",
    "torch.scaled_dot_product_attention(x / 4, y / 4, y)", "torch.conv1d(x[0], y[0, :, :, :3])",
    "torch.conv2d(x, y[:, :, :3, :3], None, [2, 1], [1, 1])",
    "torch.conv2d(x, y[0, :, None, :3, :3], None, [1, 1], [1, 1], [1, 1], 4)",
    "torch.conv_transpose2d(x[:, :2], y[:, :, :2, :2], None, [2, 2])",
    "torch.conv3d(x[:, None], y[:, None, :2, :2, :2])", "torch.conv_transpose3d(x[:, None], y[None, :, :2, :2, :2])",
    "torch.layer_norm(x, [8], y[0, 0, 0], y[0, 0, 1])", "torch.group_norm(x, 2)",
    "torch.batch_norm(x, y[0, :, 0, 0], y[0, :, 0, 1], y[0, :, 0, 2], y[0, :, 0, 3].abs() + 1, False, 0.1, 1e-5, "
    "False)",
    "torch.max_pool2d(x, [3, 3], [2, 2], [1, 1])", "torch.avg_pool2d(x, [2, 2])",
    "torch.adaptive_avg_pool2d(x, [3, 2])", "torch.upsample_nearest2d(x, [9, 16], None)",
    "torch.upsample_bilinear2d(x, [12, 16], False, None)", "torch.upsample_bicubic2d(x, [12, 16], False, None)",
    "torch.grid_sampler(x, y[:, :, :, :2] / 4, 0, 0, False)", "torch.fft_rfft(x).abs()",
    "torch.linalg_inv(x[0, 0, :, :6] + 20 * torch.eye(6, device=x.device))",
    // What the rules say that MPS lacks
    "torch.adaptive_avg_pool2d(x, [4, 5])", "torch.adaptive_max_pool2d(x, [4, 5])[0]",
    "torch.adaptive_avg_pool3d(x, [2, 3, 4])", "(x[:, :, :, 1:] > 0).float().mode(3)[0]", "x.take((y > 0).long())",
    "torch.channel_shuffle(x, 2)", "x.double()"};

constexpr std::array for_other_handlers{
    // Pointwise
    "(x / 4).acos()", "(x / 4).asin()", "x.atan()", "(x.abs() + 1).acosh()", "x.asinh()", "(x / 4).atanh()", "x.cos()",
    "x.cosh()", "x.sinh()", "(x / 4).tan()", "(x / 4).erfinv()", "x.exp2()", "(x.abs() + 1).log()",
    "(x.abs() + 1).log2()", "(x.abs() + 1).log10()", "x.ceil()", "x.trunc()", "x.frac()", "x.neg().square()",
    "(x.abs() + 1).reciprocal()", "x.deg2rad()", "x.rad2deg()", "(x / 0).nan_to_num(1., 2., 3.)", "torch.rsub(x, y)",
    "x.fmod(2)", "x.round() + 1", "x.div(2, rounding_mode='trunc')", "(x.abs() + 1).pow(y)", "torch.logaddexp(x, y)",
    "torch.minimum(x, y)", "torch.addcdiv(x, y, y.abs() + 1)", "(x == y) | (x != 0) & (x <= y) ^ (x >= 1) & ~(x < 0)",
    "x.logical_not().logical_or(y > 0).logical_and(x > -1)", "(x / 0).isnan() | (y / 0).isposinf()",
    "(x / 0).isinf() & (y / 0).isneginf()", "(x / 0).isfinite()", "x.clone().fill_(2) + y.clone().zero_()",
    // Activations
    "torch.relu6(x * 4)", "torch.hardtanh(x)", "torch.hardsigmoid(x)", "torch.threshold(x, 1, 2)",
    "torch.hardshrink(x)", "torch.log_sigmoid(x)", "torch.celu(x)", "torch.selu(x)", "torch.prelu(x, y[0, :, 0, 0])",
    "torch._safe_softmax(x, 3)",
    // Reductions and order
    "x.amin(1)", "x.std(3)", "torch.var_mean(x, 3)[1]", "torch.std_mean(x, 3)[0]", "torch.aminmax(x, dim=1)[1]",
    "(x > -2).all(3)", "x.cumprod(0)", "x.max(3)[1]", "x.argmin(1)", "x.argsort(3)", "x.gather(3, x.topk(3)[1])",
    "torch.cosine_similarity(x, y)",
    // Moving elements
    "x.permute(0, 2, 3, 1).flatten(1)", "x.movedim(1, 3).swapaxes(0, 1).mT", "x[0, 0].t().expand(2, 8, 6)",
    "x.split([1, 3], 1)[1]", "x.diagonal(1, 2, 3)", "x.tile([2, 1])", "x.repeat_interleave(2, 1)", "x.unfold(3, 3, 2)",
    "x.triu(1)", "torch.pad(x, [1, 2, 2, 1], 'replicate')", "torch.pad(x, [1, 2, 2, 1], 'circular')",
    "torch.pixel_unshuffle(x, 2)", "x[:, (y[0, 0, 0] > 0).long() - 1]", "x.scatter(3, y.argsort(3), y)",
    "x.index_put([y > 0], y[0, 0, 0, 0])", "x.slice_scatter(y[:, 1:3], 1, 0, 2)", "x.select_scatter(y[0], 0, 1)",
    // Layers
    "x[0, 0].mv(y[0, 0, 0])", "x[0, 0, 0].dot(y[0, 0, 0])", "x[0, 0, 0].outer(y[0, 0, 0])",
    "torch.addmm(x[0, 0, 0], x[0, 0, :, :6], y[0, 0])", "torch.addmv(x[0, 0, :, 0], x[0, 0], y[0, 0, 0])",
    "torch.baddbmm(x[0], x[0, :, :, :6], y[0], beta=2)",
    "torch.conv1d(x[0], y[0, 0, :, None, :2], None, [1], 'same', [1], 6)", "torch.rms_norm(x, [8], y[0, 0, 0])",
    "torch.instance_norm(x, None, None, None, None, True, 0.1, 1e-5, False)",
    "torch.scaled_dot_product_attention(x / 4, y / 4, y, y[:, :, :, :6] > 2)",
    "torch.scaled_dot_product_attention(x / 4, y / 4, y, x[:, :, :, :6])",
    "torch.scaled_dot_product_attention(x / 4, y / 4, y, None, 0., True)",
    "torch.scaled_dot_product_attention(x.tile([8]) / 4, y.tile([8]) / 4, y.tile([8]), y[:, :, :, :6] > 2)",
    "torch.max_pool2d(x, [4, 4], [3, 3], [2, 2])", "torch.adaptive_avg_pool2d(x, [1, 1])",
    "torch._upsample_nearest_exact2d(x, [9, 16], None)", "torch.grid_sampler(x, y[:, :, :, :2] / 2, 1, 1, True)",
    "torch.lstm_cell(x[0, 0], [x[1, 0, :, :2], x[1, 1, :, :2]], y.view(48, 8)[:8], y.view(192, 2)[:8])[0]",
    "torch.gru_cell(x[0, 0], x[1, 0, :, :2], y[0, 0], y[0, 1, :, :2])",
    "torch.rnn_tanh_cell(x[0, 0], x[1, 0, :, :6], y[0, 0] / 4, y[0, 1, :, :6] / 4)",
    "torch.rnn_relu_cell(x[0, 0], x[1, 0, :, :6], y[0, 0], y[0, 1, :, :6])",
    "torch.gru(x[0], x[1, :1, :, :2], [y[0, 0] / 4, y[0, 1, :, :2] / 4], False, 1, 0., False, False, False)[0]"};

// One row takes another kernel than many do, and 39 rows of weights end in a part of a tile.
constexpr std::array for_packed_layers{
    "mpsrun.packed_linear(x.reshape(3, 128)[:1], (y * 32).char().reshape(3, 128).repeat(13, 1)[:32], None, "
    "y.reshape(-1, 1)[:32] / 64, None, 8)",
    "mpsrun.packed_linear(x.reshape(3, 128).repeat(11, 1), (y * 32).char().reshape(3, 128).repeat(13, 1), "
    "x.flatten()[:39], y.reshape(-1, 1)[:39] / 64, None, 8)",
    "mpsrun.packed_linear(x.reshape(3, 128)[:1], (y.abs() * 64).byte().reshape(3, 128), None, y.reshape(-1, 2)[:3] / "
    "64, x.reshape(-1, 2)[:3], 8)",
    "mpsrun.packed_linear(x.reshape(3, 128)[:1], (y.abs() * 64).byte().reshape(6, 64), None, y.reshape(-1, 2)[:6] / 8, "
    "x.reshape(-1, 2)[:6], 4)",
    "mpsrun.packed_linear(x.reshape(3, 128).repeat(11, 1), (y.abs() * 64).byte().reshape(6, 64), None, y.reshape(-1, "
    "4)[:6] / 8, x.reshape(-1, 4)[:6], 4)",
    "mpsrun.packed_embedding((y * 32).char().reshape(3, 128), (x > 0).long(), -1, y.reshape(-1, 1)[:3], None, 8)",
    "mpsrun.packed_embedding((y.abs() * 64).byte().reshape(6, 64), (x > 0).long(), -1, y.reshape(-1, 2)[:6], "
    "x.reshape(-1, 2)[:6], 4)"};

constexpr std::array layouts{"contiguous", "transposed", "channels-last", "sliced"};

}  // namespace

std::span<const char* const> check_expressions() { return expressions; }

std::span<const char* const> handler_expressions() { return for_other_handlers; }

std::span<const char* const> packed_expressions() { return for_packed_layers; }

std::span<const char* const> check_layouts() { return layouts; }

at::Tensor check_values(c10::ScalarType dtype, int64_t stride) {
  constexpr int64_t count = 384;
  const at::Tensor shuffled = at::arange(count).mul(stride).remainder(count).sub(count / 2).reshape({2, 4, 6, 8});
  if (c10::isFloatingType(dtype)) return shuffled.div(64).to(dtype);
  return dtype == at::kBool ? shuffled.gt(0) : shuffled.floor_divide(16).to(dtype);
}

at::Tensor laid_out(const at::Tensor& values, std::string_view layout,
                    const std::function<at::Tensor(const at::Tensor&)>& move) {
  if (layout == "transposed") return move(values.transpose(2, 3).contiguous()).transpose(2, 3);
  if (layout == "channels-last") return move(values.permute({0, 2, 3, 1}).contiguous()).permute({0, 3, 1, 2});
  return layout == "sliced" ? move(at::stack({values.flip(0), values}, 4)).select(4, 1) : move(values);
}

}  // namespace mpsrun

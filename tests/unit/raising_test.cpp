// The rewrites that raise, fold and gather, on both sides of the condition under which each is exact.
#include "graph/plan/formula.h"
#include "planning.h"

namespace mpsrun {
namespace {

bool is_kept_by(auto rewrite, const std::string& body) { return after(rewrite, body) == after(merge_views, body); }

TEST_CASE("formulas are alike if they multiply out alike, and nothing cancels") {
  const Formula x = Formula::variable("x");
  CHECK((x * (x + 1)).is_like(x.power(2) + x));
  CHECK(x.power(0.5).power(-1).is_like(x.power(-0.5)));
  CHECK_FALSE((x * 1.00001).is_like(x));
  CHECK_FALSE((x * 2 + x * -1).is_like(x));
  CHECK_FALSE((x * x * x.power(-1)).is_like(x));
  CHECK_FALSE(x.power(0.5).power(2).is_like(x));
}

TEST_CASE("an activation is raised if its constants are the operator's") {
  CHECK(after(raise_formulas, "return x * torch.sigmoid(x)") == "silu");
  CHECK(after(raise_formulas, "return x * 0.5 * (1 + torch.erf(x / 1.4142135623730951))") == "gelu");
  CHECK(after(raise_formulas, "return (torch.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)) + 1) * x / 2") == "gelu");
  CHECK(is_kept_by(raise_formulas, "return x * 0.5 * (1 + torch.erf(x / 1.41))"));
  CHECK(is_kept_by(raise_formulas, "return x * torch.sigmoid(x.sin())"));
  CHECK(is_kept_by(raise_formulas, "y = x.double(); return y * torch.sigmoid(y)"));
}

TEST_CASE("a norm is raised if it has the operator's variance and epsilon") {
  CHECK(after(raise_formulas, "return x / torch.sqrt((x * x).sum(-1, True) / 2 + 1e-6)") == "rms_norm");
  CHECK(after(raise_formulas, "return (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, False, True) + 1e-5)") ==
        "layer_norm");
  CHECK(is_kept_by(raise_formulas, "return x / (torch.sqrt((x * x).mean(-1, True)) + 1e-6)"));
  CHECK(is_kept_by(raise_formulas, "return (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, True, True) + 1e-5)"));
  CHECK(is_kept_by(raise_formulas, "return x * torch.rsqrt(x.pow(2).mean(-1) + 1e-6)"));
  CHECK(is_kept_by(raise_formulas, "y = x.half(); return y * torch.rsqrt(y.pow(2).mean(-1, True) + 1e-6)"));
}

TEST_CASE("a product becomes a linear layer if its matrix is constant") {
  CHECK(after(raise_linear_layers, "return x @ self.a.t()") == "linear");
  CHECK(is_kept_by(raise_linear_layers, "return x @ x[0, 0]"));
  CHECK(is_kept_by(raise_linear_layers, "return torch.addmm(self.scale, x[0, 0], self.a.t(), beta=2)"));
}

TEST_CASE("a 1x1 convolution becomes a linear layer if its image is one pixel") {
  const std::string of_one_pixel = "return torch.conv2d(x[:, :, :1, :1], self.kernel)";
  CHECK(after(raise_convolutions_of_one_pixel, of_one_pixel).ends_with("linear reshape"));
  CHECK(is_kept_by(raise_convolutions_of_one_pixel, "return torch.conv2d(x, self.kernel)"));
}

TEST_CASE("a scale is folded if it varies with the features, and nothing else reads the layer") {
  const std::string layer = "y = torch.linear(x, self.a).transpose(2, 3); ";
  CHECK(after(fold_scales, layer + "return y * self.scale.unsqueeze(1)") == "linear transpose");
  CHECK(is_kept_by(fold_scales, layer + "return y * self.scale[:2]"));
  CHECK(is_kept_by(fold_scales, layer + "return y * self.scale.unsqueeze(1), y"));
  CHECK(is_kept_by(fold_scales, layer + "return y * self.scale.unsqueeze(1).div(0)"));
  CHECK(is_kept_by(fold_scales, "return torch.linear(x.half(), self.b.half()) * self.scale.half()"));
}

TEST_CASE("heads are shared if each stands next to its copies") {
  const auto attention = [](const std::string& repeated) {
    return concat("k = ", repeated,
                  ".reshape(1, 4, 2, 2); return torch.scaled_dot_product_attention(x.repeat(1, 2, 1, 1), k, k)");
  };
  CHECK_FALSE(contains(after(share_grouped_heads, attention("x.unsqueeze(2).expand(1, 2, 2, 2, 2)")), "expand"));
  CHECK(is_kept_by(share_grouped_heads, attention("x.unsqueeze(1).expand(1, 2, 2, 2, 2)")));
}

TEST_CASE("a rotation is fused if it turns each pair the usual way") {
  const auto rotary = [](const std::string& parts) {
    return concat("y = torch.linear(x, self.a); a, b = y.chunk(2, -1); return y * self.scale + torch.cat(", parts,
                  ", -1) * self.scale");
  };
  CHECK(after(fuse_rotary_embeddings, rotary("[-b, a]")) == "linear reshape narrow mul narrow addcmul reshape");
  CHECK(is_kept_by(fuse_rotary_embeddings, rotary("[b, -a]")));
  CHECK(is_kept_by(fuse_rotary_embeddings, rotary("[-b.sin(), a]")));
}

TEST_CASE("a product and a sum are fused if they have one dtype, and the product has no other reader") {
  CHECK(after(fuse_multiply_adds, "return x * x.sin() + x") == "sin addcmul");
  CHECK(is_kept_by(fuse_multiply_adds, "return x * x + x.double()"));
  CHECK(is_kept_by(fuse_multiply_adds, "y = x * x; return y + x, y"));
  CHECK(is_kept_by(fuse_multiply_adds, "y = x.half(); return y * y + y"));
}

TEST_CASE("a recurrent layer becomes a cell if it takes one step") {
  const auto gru = [](const std::string& input) {
    return concat("return torch.gru(", input,
                  ", x[:, 0], [self.gates, self.gates], False, 1, 0.0, False, False, False)");
  };
  CHECK(contains(after(use_recurrent_cells, gru("x[:, 1]")), "gru_cell"));
  CHECK(is_kept_by(use_recurrent_cells, gru("x[0]")));
}

TEST_CASE("copies become one gather if they are several, and keep rows whole") {
  CHECK(after(gather_rows, "return x.roll(1, 1).flip(2)") == "reshape index_select reshape");
  CHECK(is_kept_by(gather_rows, "return x.roll(1, 1).flip(3)"));
  CHECK(is_kept_by(gather_rows, "return x.roll(1, 1).transpose(1, 2)"));
}

}  // namespace
}  // namespace mpsrun

#include "engine/mlx/module/tf32.h"

#include <mlx/config.h>
#include <mlx/primitives.h>

namespace mpsrun::lowering {
namespace {

class InTf32 : public mx::Primitive {
 public:
  explicit InTf32(std::shared_ptr<mx::Primitive> inner) : Primitive(inner->stream()), inner_(std::move(inner)) {}

  const char* name() const override { return inner_->name(); }
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { inner_->eval_cpu(inputs, outputs); }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    const auto setting = mx::config::scoped_update({{"MLX_ENABLE_TF32", 1}});
    inner_->eval_gpu(inputs, outputs);
  }

 private:
  std::shared_ptr<mx::Primitive> inner_;
};

}  // namespace

void allow_tf32(const Array& result) {
  Array step = result;
  while (!is_product(step) && maker_of(step) != "Convolution") step = Array(step.inputs().at(0));
  step.primitive_ptr() = std::make_shared<InTf32>(step.primitive_ptr());
}

}  // namespace mpsrun::lowering

// A run of MLX's operations, recorded so that it can be made again for other inputs.
#pragma once

#include <functional>
#include <optional>

#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

class Tape {
 public:
  // Is given the outputs of each operation, before the next one is made.
  using Observer = std::function<void(Arrays& outputs)>;

  // Whatever the operations read that is neither an input nor made by one of them is kept as a constant.
  Tape(const Arrays& inputs, const Arrays& operations, const Arrays& results);

  // The results for these inputs. The tape itself evaluates nothing.
  Arrays replay(Arrays inputs, const Observer& observe = {}) const;

 private:
  struct Operand {
    std::optional<Array> constant{};
    size_t slot = 0;  // A replay numbers its arrays: the inputs, and then the outputs of each operation.
    bool is_last_use = false;
  };
  using Operands = std::vector<Operand>;

  struct Recorded {
    std::shared_ptr<mx::Primitive> primitive;
    Operands operands;
    std::vector<mx::Shape> shapes{};
    std::vector<mx::Dtype> dtypes{};
  };

  void mark_last_uses();
  static Arrays take(const Operands& operands, Arrays& slots);

  std::vector<Recorded> operations_;
  Operands results_;
  size_t slots_ = 0;
};

}  // namespace mpsrun::lowering

#include "engine/mlx/module/bundles.h"

#include <mlx/primitives.h>

#include <unordered_map>
#include <unordered_set>

#include "engine/mlx/module/devices.h"

namespace mpsrun::lowering {
namespace {

using Buffers = std::vector<std::shared_ptr<Array::Data>>;

// Its last output is empty, and holds the buffers of the primitives. MLX keeps each output until the device has
// finished.
class Bundle : public mx::Primitive {
 public:
  Bundle(mx::Stream stream, Tape tape, size_t bytes) : Primitive(stream), tape_(std::move(tape)), bytes_(bytes) {}

  size_t bytes() const { return bytes_; }
  const char* name() const override { return "Bundle"; }
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { evaluate(&Primitive::eval_cpu, inputs, outputs); }
  void eval_gpu(const Arrays& inputs, Arrays& outputs) override { evaluate(&Primitive::eval_gpu, inputs, outputs); }

 private:
  using Evaluation = void (Primitive::*)(const Arrays&, Arrays&);

  void evaluate(Evaluation evaluation, const Arrays& inputs, Arrays& outputs) {
    Buffers in_use;
    const Arrays results = tape_.replay(inputs, [&](Arrays& made) { evaluate_one(evaluation, made, in_use); });
    for (size_t i = 0; i < results.size(); ++i) outputs[i].copy_shared_buffer(results[i]);
    outputs.back().set_data({mx::allocator::Buffer(nullptr), [held = std::move(in_use)](mx::allocator::Buffer) {}});
  }

  void evaluate_one(Evaluation evaluation, Arrays& outputs, Buffers& in_use) {
    Array& primitive = outputs.front();
    try {
      (primitive.primitive().*evaluation)(primitive.inputs(), outputs);
    } catch (...) {
      // The device may still use the buffers of earlier primitives.
      mx::synchronize(stream());
      throw;
    }
    for (const Array& input : primitive.inputs()) {
      if (input.data_shared_ptr() != primitive.data_shared_ptr()) in_use.push_back(input.data_shared_ptr());
    }
    for (const Array& output : outputs) {
      output.set_status(Array::Status::evaluated);
      // One of several may have no reader to hold it.
      if (outputs.size() > 1) in_use.push_back(output.data_shared_ptr());
    }
    primitive.detach();
  }

  Tape tape_;
  size_t bytes_;
};

struct BundleLimits {
  size_t primitives;
  size_t bytes;  // Of its results, none of which is freed before its end.
};

// Metal starts on a bundle only once it is whole, so there it is smaller than one of MLX's own command buffers.
BundleLimits limits_on(Target target) {
  return is_cuda(target) ? BundleLimits{512, size_t{256} << 20} : BundleLimits{16, size_t{32} << 20};
}

std::vector<Arrays> cut_into_bundles(const Arrays& primitives, BundleLimits limits) {
  std::vector<Arrays> bundles;
  size_t bytes = 0;
  for (const Array& primitive : primitives) {
    if (bundles.empty() || is_update(primitive) || is_update(bundles.back().back()) ||
        bundles.back().size() == limits.primitives || bytes >= limits.bytes) {
      bundles.emplace_back();
      bytes = 0;
    }
    bundles.back().push_back(primitive);
    bytes += bytes_made_by(primitive);
  }
  return bundles;
}

// Builds a second graph, with one primitive for each bundle of the first.
class Bundler {
 public:
  Bundler(const Arrays& inputs, const std::vector<Arrays>& bundles, const Arrays& results) {
    for (const Array& input : inputs) counterparts_.emplace(input.id(), input);
    for (size_t i = 0; i < bundles.size(); ++i) {
      for (const Array& primitive : bundles[i]) {
        for (const Array& input : primitive.inputs()) last_readers_[input.id()] = i;
      }
    }
    for (const Array& result : results) last_readers_[result.id()] = bundles.size();
    for (const Arrays& bundle : bundles) {
      if (is_update(bundle.front())) {
        add_alone(bundle.front());
      } else {
        add(bundle);
      }
    }
  }

  const Arrays& primitives() const { return primitives_; }

  // A constant stands for itself.
  Arrays counterparts_of(Arrays arrays) const {
    for (Array& array : arrays) {
      if (const auto found = counterparts_.find(array.id()); found != counterparts_.end()) array = found->second;
    }
    return arrays;
  }

 private:
  void add_alone(const Array& update) {
    primitives_.emplace_back(update.shape(), update.dtype(), update.primitive_ptr(), counterparts_of(update.inputs()));
    counterparts_.emplace(update.id(), primitives_.back());
  }

  void add(const Arrays& bundle) {
    const Arrays inputs = inputs_of(bundle);
    const Arrays results = results_of(bundle);
    std::vector<mx::Shape> shapes;
    std::vector<mx::Dtype> dtypes;
    for (const Array& result : results) {
      shapes.push_back(result.shape());
      dtypes.push_back(result.dtype());
    }
    shapes.push_back({0});
    dtypes.push_back(mx::uint8);
    size_t bytes = 0;
    for (const Array& member : bundle) bytes += bytes_made_by(member);
    const auto primitive =
        std::make_shared<Bundle>(bundle[0].primitive().stream(), Tape(inputs, bundle, results), bytes);
    const Arrays outputs = Array::make_arrays(shapes, dtypes, primitive, counterparts_of(inputs));
    for (size_t i = 0; i < results.size(); ++i) counterparts_.emplace(results[i].id(), outputs[i]);
    primitives_.push_back(outputs.front());
  }

  Arrays inputs_of(const Arrays& bundle) const {
    Arrays inputs;
    std::unordered_set<uintptr_t> seen;
    for (const Array& primitive : bundle) {
      for (const Array& input : primitive.inputs()) {
        if (counterparts_.contains(input.id()) && seen.insert(input.id()).second) inputs.push_back(input);
      }
    }
    return inputs;
  }

  Arrays results_of(const Arrays& bundle) const {
    Arrays results;
    for (const Array& primitive : bundle) {
      for (const Array& output : primitive.outputs()) {
        const auto reader = last_readers_.find(output.id());
        if (reader != last_readers_.end() && reader->second > primitives_.size()) results.push_back(output);
      }
    }
    return results;
  }

  std::unordered_map<uintptr_t, size_t> last_readers_;  // The number of the last bundle that reads each array.
  std::unordered_map<uintptr_t, Array> counterparts_;   // Of the inputs, and of the results of the bundles so far.
  Arrays primitives_;
};

}  // namespace

size_t bytes_made_by(const Array& primitive) {
  if (const auto* bundle = dynamic_cast<const Bundle*>(&primitive.primitive())) return bundle->bytes();
  if (is_view(primitive) || is_update(primitive)) return 0;
  size_t bytes = 0;
  for (const Array& output : primitive.outputs()) bytes += output.nbytes();
  return bytes;
}

Tape tape_of_bundles(const Arrays& inputs, const Arrays& primitives, const Arrays& results, Target target,
                     size_t most_bytes) {
  BundleLimits limits = limits_on(target);
  limits.bytes = std::min(limits.bytes, most_bytes);
  const Bundler bundler(inputs, cut_into_bundles(primitives, limits), results);
  return {inputs, bundler.primitives(), bundler.counterparts_of(results)};
}

}  // namespace mpsrun::lowering

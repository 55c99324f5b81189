#include "lib/nn/layers/linear.h"
#include "lib/tensor/random_key.h"

namespace embtrain {

void add_dropout(Frame& frame, View x, View y, int sequence, double rate, const std::string& name) {
  const auto body = [sequence, rate, name](const Context& context, Matrix in, Matrix out) {
    if (context.step().dropout) {
      context.ops.dropout({in, out, static_cast<float>(rate), random_key(context.seed, name),
                           context.step().dropout->step, context.step().dropout->first_sample,
                           context.segments(sequence)});
    } else if (in.data != out.data) {
      context.device.copy_matrix(out, in, false);
    }
  };
  frame.add({.flops = 1.0 * x.columns, .floats = 2.0 * x.columns, .reads_step = true}, body, x, y);
}

class DropoutLayer final : public Layer {
 public:
  void keys(Keys& key) override {
    key("rate", rate_, kFraction, "The share that is zeroed. The rest is divided by 1 - rate")
        .required("a number from 0 and below 1");
  }

  Shape declare(Declaration& declaration) override {
    name_ = declaration.name();
    return (x_ = declaration.inputs()).shape;
  }

  void forward(Frame& frame) const override {
    add_dropout(frame, frame.input(x_), frame.output(), x_.shape.sequence, rate_, name_);
  }

  // The mask is drawn again, so nothing is saved.
  void backward(Frame& frame) const override {
    const View dx = frame.room_for_gradient(x_);
    add_dropout(frame, frame.output_gradient(), dx, x_.shape.sequence, rate_, name_);
    frame.give_gradient(x_, dx);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override { return frame.input(x_); }
  Positions widen(Widener& widener) const override { return widener.of(x_); }

 private:
  double rate_ = 0;
  std::string name_;
  Input x_;
};

template std::unique_ptr<Layer> make_layer<DropoutLayer>();

}  // namespace embtrain

#include "kernels/self_attention.h"
#include "lib/nn/layers/self_attention.h"

namespace embtrain {

void add_position_sums(Frame& frame, View dy, const DenseTensor& gradient) {
  const auto body = [&gradient](const Context& context, Matrix dout) {
    Matrix rows = gradient.in(context.gradients);
    if (gradient.is_vector) rows = {rows.data, rows.columns, 1, 1};
    context.ops.sum_positions({dout, rows, context.sums});
  };
  frame.add({.flops = 1.0 * dy.columns, .floats = 1.0 * dy.columns}, body, dy);
}

class PositionLayer final : public Layer {
 public:
  void keys(Keys& /*key*/) override {}

  Shape declare(Declaration& declaration) override {
    constexpr float kDeviation = 0.02f;
    const int64_t length = declaration.longest_sequence("no matrix has a row for each position");
    x_ = declaration.inputs();
    weight_ = declaration.normal_matrix("weight", length, x_.shape.width, kDeviation);
    return x_.shape;
  }

  void forward(Frame& frame) const override {
    const auto body = [this](const Context& context, Matrix x, Matrix y) {
      context.ops.add_position({context.segments(x_.shape.sequence), x, weight_.in(context.weights), y});
    };
    frame.add({.flops = 1.0 * x_.shape.width, .floats = 2.0 * x_.shape.width}, body, frame.input(x_),
              frame.output());
  }

  void backward(Frame& frame) const override {
    add_position_sums(frame, frame.output_gradient(), weight_);
    frame.give_gradient(x_, frame.output_gradient());
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    return graph.node("Add",
                      {frame.input(x_), graph.node("Gather", {weight_.name, frame.bags->places_from_end()})});
  }

  Positions widen(Widener& widener) const override {
    widener.require_same(x_);
    return {};
  }

 private:
  Input x_;
  DenseTensor weight_;
};

template std::unique_ptr<Layer> make_layer<PositionLayer>();

}  // namespace embtrain

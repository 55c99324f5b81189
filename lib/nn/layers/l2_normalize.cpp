#include "lib/nn/layers/linear.h"

namespace embtrain {

void add_bare_norm(Frame& frame, BareNorm norm, View x, View y) {
  const auto body = [norm](const Context& context, Matrix in, Matrix out) {
    context.ops.normalize_forward({.x = in, .y = out, .is_bare = norm == BareNorm::layer});
  };
  frame.add({.flops = 3.0 * x.columns, .floats = 2.0 * x.columns}, body, x, y);
}

void add_bare_norm_backward(Frame& frame, BareNorm norm, View x, View dy, Sink dx) {
  const auto body = [norm, add = dx.add](const Context& context, Matrix in, Matrix dout, Matrix din) {
    context.ops.normalize_backward(
        {.x = in, .y = dout, .dx = din, .add_to_dx = add, .is_bare = norm == BareNorm::layer});
  };
  frame.add({.flops = 8.0 * x.columns, .floats = 3.0 * x.columns}, body, x, dy, dx.view);
}

class L2NormalizeLayer final : public Layer {
 public:
  void keys(Keys& /*key*/) override {}
  Shape declare(Declaration& declaration) override { return (x_ = declaration.inputs()).shape; }

  void forward(Frame& frame) const override {
    add_bare_norm(frame, BareNorm::l2, frame.save(frame.input(x_)), frame.output());
  }

  void backward(Frame& frame) const override {
    const Sink sink = frame.gradient_over(x_);
    add_bare_norm_backward(frame, BareNorm::l2, frame.saved()[0], frame.output_gradient(), sink);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    const OnnxValue norms = graph.reduce_columns("ReduceL2", frame.input(x_));
    return graph.node("Div", {frame.input(x_), graph.node("Max", {norms, graph.real(kLeastL2Norm)})});
  }

  Positions widen(Widener& widener) const override {
    widener.require_same(x_);
    return {};
  }

 private:
  Input x_;
};

template std::unique_ptr<Layer> make_layer<L2NormalizeLayer>();

}  // namespace embtrain

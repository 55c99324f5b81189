#include "lib/nn/layers/linear.h"

namespace embtrain {

// A softmax gate over experts, as each task of MMoE has.
class MixtureLayer final : public Layer {
 public:
  void keys(Keys& key) override {
    key("gate", gate_names_, ListOf{Text{}}, "The inputs that weigh them")
        .required("a name, or a list of names");
  }

  Shape declare(Declaration& declaration) override {
    width_ = declaration.common_width("End each expert in the same width.");
    gate_input_ = declaration.join_beside_inputs("gate", gate_names_);
    experts_ = declaration.inputs();
    gate_ = Linear(declaration, "weight", "bias", gate_input_.shape.width, experts_.shape.width / width_);
    return {width_, experts_.shape.sequence};
  }

  void forward(Frame& frame) const override {
    const View experts = frame.save(frame.input(experts_));
    const View shares = frame.save(frame.fp32_temporary({gate_.weight.rows, experts_.shape.sequence}));
    gate_.forward(frame, frame.save(frame.input(gate_input_)), shares);
    const auto body = [](const Context& context, Matrix x, Matrix gates, Matrix out) {
      context.ops.mixture_forward({x, gates, out});
    };
    frame.add({.flops = 2.0 * experts.columns, .floats = 1.0 * (experts.columns + width_)}, body, experts,
              shares, frame.output());
  }

  // The gradient of the gate's logits replaces the shares.
  void backward(Frame& frame) const override {
    const View experts = frame.saved()[0], shares = frame.saved()[1];
    Sink dexperts = frame.gradient_of(experts_);
    if (!dexperts.view) dexperts.view = frame.temporary(experts_.shape);
    const auto body = [add = dexperts.add](const Context& context, Matrix x, Matrix gates, Matrix dout,
                                           Matrix dx) {
      context.ops.mixture_backward({x, gates, dout, dx, add});
    };
    frame.add({.flops = 4.0 * experts.columns, .floats = 2.0 * experts.columns + width_}, body, experts,
              shares, frame.output_gradient(), dexperts.view);
    gate_.backward(frame, frame.saved()[2], shares, frame.gradient_over(gate_input_));
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    const int64_t count = gate_.weight.rows;
    const OnnxValue shares =
        graph.node("Softmax", {gate_.to_onnx(graph, frame.input(gate_input_))}, {{"axis", 1}});
    const OnnxValue mixed = graph.node("MatMul", {graph.reshape(shares, {-1, 1, count}),
                                                  graph.reshape(frame.input(experts_), {-1, count, width_})});
    return graph.reshape(mixed, {-1, width_});
  }

  Positions widen(Widener& widener) const override {
    widener.require_same(experts_);
    widener.move_columns(gate_.weight, widener.of(gate_input_));
    return {};
  }

 private:
  std::vector<std::string> gate_names_;
  int64_t width_ = 0;
  Input experts_, gate_input_;
  Linear gate_;
};

template std::unique_ptr<Layer> make_layer<MixtureLayer>();

}  // namespace embtrain

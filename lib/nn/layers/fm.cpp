#include <fmt/core.h>

#include "lib/nn/layer.h"

namespace embtrain {

// The second-order term of a factorization machine. Unlike `dot`, it takes time in proportion to its inputs.
class FmLayer final : public Layer {
 public:
  void keys(Keys& key) override {
    key("dim", given_dim_, Count{1, kMaxInputWidth}, "As for `dot`").by_default("their width");
  }

  Shape declare(Declaration& declaration) override {
    z_ = declaration.inputs();
    dim_ = declaration.vector_width(given_dim_);
    if (z_.shape.width == dim_) {
      declaration.fail(
          "inputs",
          fmt::format("give only {}, but a dot product needs two. Add an input, or cut it with `dim`.",
                      declaration.graph().describe(z_.shape)));
    }
    return {1, z_.shape.sequence};
  }

  void forward(Frame& frame) const override {
    const auto body = [this](const Context& context, Matrix z, Matrix out) {
      context.ops.fm_forward({z, dim_, out});
    };
    frame.add({.flops = 3.0 * z_.shape.width, .floats = 1.0 * z_.shape.width}, body,
              frame.save(frame.input(z_)), frame.output());
  }

  void backward(Frame& frame) const override {
    const Sink sink = frame.gradient_of(z_);
    const auto body = [this, add = sink.add](const Context& context, Matrix z, Matrix dout, Matrix dz) {
      context.ops.fm_backward({z, dim_, dout, dz, add});
    };
    frame.add({.flops = 6.0 * z_.shape.width, .floats = 3.0 * z_.shape.width}, body, frame.saved()[0],
              frame.output_gradient(), sink.view);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    const OnnxValue vectors = graph.reshape(frame.input(z_), {-1, z_.shape.width / dim_, dim_});
    const OnnxValue earlier = graph.node("CumSum", {vectors, graph.integer(1)}, {{"exclusive", 1}});
    return graph.reduce_columns("ReduceSum",
                                graph.reshape(graph.node("Mul", {vectors, earlier}), {-1, z_.shape.width}));
  }

  // Its output is one sum, which new inputs join.
  Positions widen(Widener& /*widener*/) const override { return {}; }

 private:
  std::optional<int64_t> given_dim_;
  int64_t dim_ = 0;
  Input z_;
};

template std::unique_ptr<Layer> make_layer<FmLayer>();

}  // namespace embtrain

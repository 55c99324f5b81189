#include <fmt/core.h>

#include <bit>
#include <numbers>

#include "lib/nn/layers/linear.h"

namespace embtrain {

Choice activations() { return {{"relu", "gelu", "silu", "sigmoid", "tanh"}}; }

void NormAndActivation::add_layer_norm(Declaration& declaration, std::string_view prefix, int64_t width) {
  scale.emplace().weight = declaration.constant(fmt::format("{}weight", prefix), width, 1);
  shift.emplace().weight = declaration.constant(fmt::format("{}bias", prefix), width, 0);
  scale->precision = shift->precision = Precision::fp32;
}

namespace {

Work work_of(const NormAndActivation& part, double passes, int64_t width) {
  const double flops = (part.function == Activation::relu || part.function == Activation::none ? 1 : 25) +
                       (part.scale ? 7 : 0);
  return {.flops = flops * width, .floats = passes * width};
}

Normalize norm_of(const NormAndActivation& part, const Context& context, Matrix x, Matrix y) {
  return {context.weights + part.scale->weight.offset, context.weights + part.shift->weight.offset,
          part.function, x, y};
}

}  // namespace

void NormAndActivation::forward(Frame& frame, View x, View y) const {
  const auto body = [this](const Context& context, Matrix in, Matrix out) {
    scale ? context.ops.normalize_forward(norm_of(*this, context, in, out))
          : context.ops.activate_forward({function, in, out});
  };
  frame.add(work_of(*this, 2, x.columns), body, x, y);
}

void NormAndActivation::backward(Frame& frame, View x, View dy, Sink dx, int sequence) const {
  if (!scale) {
    const auto body = [this, add = dx.add](const Context& context, Matrix in, Matrix dout, Matrix din) {
      context.ops.activate_backward({function, in, dout, din, add});
    };
    return frame.add(work_of(*this, 3, x.columns), body, x, dy, dx.view);
  }
  const auto body = [this, add = dx.add](const Context& context, Matrix in, Matrix dout, Matrix din,
                                         Matrix terms, Matrix ones) {
    Normalize task = norm_of(*this, context, in, dout);
    task.dx = din;
    task.add_to_dx = add;
    task.terms = terms;
    context.ops.normalize_backward(task);
    context.device.fill(ones.data, std::bit_cast<uint32_t>(1.0f), ones.rows);
  };
  const View terms = frame.fp32_temporary({2 * x.columns, sequence}), ones = frame.temporary({1, sequence});
  frame.add(work_of(*this, 7, x.columns), body, x, dy, dx.view, terms, ones);
  // The terms' sum over the samples is the weight gradient of a linear map whose output's gradient is 1. That
  // gives it the same order as all other gradients.
  scale->backward(frame, terms.slice(0, x.columns), ones, {});
  shift->backward(frame, terms.slice(x.columns, x.columns), ones, {});
}

OnnxValue NormAndActivation::to_onnx(OnnxGraph& graph, OnnxValue x) const {
  if (scale) x = graph.node("LayerNormalization", {x, scale->weight.name, shift->weight.name});
  switch (function) {
    case Activation::relu:
      return graph.node("Relu", {x});
    case Activation::gelu: {
      const OnnxValue erf =
          graph.node("Erf", {graph.node("Div", {x, graph.real(std::numbers::sqrt2_v<float>)})});
      return graph.node("Mul",
                        {graph.node("Mul", {x, graph.node("Add", {erf, graph.real(1)})}), graph.real(0.5)});
    }
    case Activation::silu:
      return graph.node("Mul", {x, graph.node("Sigmoid", {x})});
    case Activation::sigmoid:
      return graph.node("Sigmoid", {x});
    case Activation::tanh:
      return graph.node("Tanh", {x});
    case Activation::none:
      break;
  }
  return x;
}

// A layer that is one NormAndActivation.
class PointwiseLayer : public Layer {
 public:
  void forward(Frame& frame) const override {
    part_.forward(frame, frame.save(frame.input(x_)), frame.output());
  }

  void backward(Frame& frame) const override {
    const View dy = frame.output_gradient();
    const Sink dx = frame.gradient_over(x_);
    part_.backward(frame, frame.saved()[0], dy, dx.view ? dx : Sink{dy}, x_.shape.sequence);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override { return part_.to_onnx(frame.graph, frame.input(x_)); }

 protected:
  Input x_;
  NormAndActivation part_;
};

class ActivationLayer final : public PointwiseLayer {
 public:
  void keys(Keys& key) override {
    key("function", function_, activations(), "`relu`, `gelu` (by erf), `silu`, `sigmoid` or `tanh`")
        .required("one of relu, gelu, silu, sigmoid, tanh");
  }

  Shape declare(Declaration& declaration) override {
    part_.function = function_;
    return (x_ = declaration.inputs()).shape;
  }

  Positions widen(Widener& widener) const override { return widener.of(x_); }

 private:
  Activation function_ = Activation::relu;
};

class LayerNormLayer final : public PointwiseLayer {
 public:
  void keys(Keys& /*key*/) override {}

  Shape declare(Declaration& declaration) override {
    x_ = declaration.inputs();
    part_.add_layer_norm(declaration, "", x_.shape.width);
    return x_.shape;
  }

  Positions widen(Widener& widener) const override {
    widener.require_same(x_);
    return {};
  }
};

template std::unique_ptr<Layer> make_layer<ActivationLayer>();
template std::unique_ptr<Layer> make_layer<LayerNormLayer>();

}  // namespace embtrain

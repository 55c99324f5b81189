#include "lib/nn/layers/linear.h"

namespace embtrain {

Linear::Linear(Declaration& declaration, std::string_view weight_suffix, std::string_view bias_suffix,
               int64_t inputs, int64_t outputs)
    : weight(declaration.matrix(weight_suffix, outputs, inputs)) {
  if (!bias_suffix.empty()) bias = declaration.bias(bias_suffix, outputs, inputs);
}

namespace {

Precision precision_of(const Linear& map, const Context& context) {
  return map.precision.value_or(context.precision);
}

Matrix factor_of(const Linear& map, const Context& context) {
  Matrix factor = map.weight.in(context.weights);
  factor.is_bf16 = context.bf16_weights != nullptr && !map.precision;
  if (factor.is_bf16) factor.data = reinterpret_cast<float*>(context.bf16_weights + map.weight.offset);
  return factor;
}

LinearForward forward_task(const Linear& map, const Context& context, Matrix x, Matrix y) {
  const bool has_bf16_bias = map.bias && context.bf16_weights != nullptr;
  return {.x = x,
          .weight = factor_of(map, context),
          .bias = map.bias ? context.weights + map.bias->offset : nullptr,
          .y = y,
          .precision = precision_of(map, context),
          .bf16_bias = has_bf16_bias ? context.bf16_weights + map.bias->offset : nullptr,
          .backward_follows = context.gradients != nullptr};
}

}  // namespace

void Linear::forward(Frame& frame, View x, View y, bool relu) const {
  const auto body = [this, relu](const Context& context, Matrix in, Matrix out) {
    LinearForward task = forward_task(*this, context, in, out);
    task.relu = relu;
    context.ops.linear_forward(task);
  };
  frame.add({.products = 2.0 * x.columns * y.columns, .floats = 1.0 * (x.columns + y.columns)}, body, x, y);
}

void Linear::cross_forward(Frame& frame, View low_rank, View u, View x0, View x, View y) const {
  const auto body = [this](const Context& context, Matrix in, Matrix out, Matrix a, Matrix b, Matrix c) {
    LinearForward task = forward_task(*this, context, in, out);
    task.cross = {a, b, c};
    context.ops.linear_forward(task);
  };
  frame.add({.products = 2.0 * low_rank.columns * u.columns,
             .flops = 2.0 * u.columns,
             .floats = low_rank.columns + 5.0 * u.columns},
            body, low_rank, u, x0, x, y);
}

// The rate of products is measured with their traffic, of which forward's stands for the rest.
void Linear::backward(Frame& frame, const LinearGradients& views) const {
  const bool waits = views.may_wait && weight.rows > 1 && frame.gains_by_waiting();
  const auto body = [this, waits, relu_scale = views.relu_scale, x_was_x0 = views.x_was_x0](
                        const Context& context, Matrix x, Matrix dy, Matrix dx, Matrix addend, Matrix y,
                        Matrix x0, Matrix cross_dy, Matrix dx0, Matrix dx0_addend) {
    context.ops.linear_backward({.x = x,
                                 .weight = factor_of(*this, context),
                                 .y = y,
                                 .relu_scale = relu_scale,
                                 .dy = dy,
                                 .dweight = waits ? Matrix{} : weight.in(context.gradients),
                                 .dbias = bias ? context.gradients + bias->offset : nullptr,
                                 .dx = dx,
                                 .addend = addend,
                                 .precision = precision_of(*this, context),
                                 .sums = context.sums,
                                 .cross = {x0, cross_dy, dx0, dx0_addend, x_was_x0}});
  };
  const double product = 2.0 * views.x.columns * views.dy.columns;
  frame.add({.products = (views.dx ? product : 0) + (waits ? 0 : product),
             .flops = 3.0 * views.x0.columns,
             .floats = 6.0 * views.x0.columns},
            body, views.x, views.dy, views.dx, views.addend, views.relu_output, views.x0, views.cross_dy,
            views.dx0, views.dx0_addend);
  if (!waits) return;
  const auto weights_alone = [this](const Context& context, Matrix x, Matrix dy) {
    context.ops.linear_backward({.x = x,
                                 .dy = dy,
                                 .dweight = weight.in(context.gradients),
                                 .precision = precision_of(*this, context),
                                 .sums = context.sums});
  };
  frame.add_late({.products = product}, weights_alone, views.x, views.dy);
}

OnnxValue Linear::to_onnx(OnnxGraph& graph, const OnnxValue& x) const {
  std::vector<OnnxValue> inputs{x, weight.name};
  if (bias) inputs.push_back(bias->name);
  return graph.node("Gemm", inputs, {{"transB", 1}});
}

class LinearLayer final : public Layer {
 public:
  void keys(Keys& key) override {
    key("width", width_, Count{1, kMaxWidth}, "Its outputs").required("the number of outputs, such as 1");
    key("bias", has_bias_, Flag{}, "Whether it has one");
  }

  Shape declare(Declaration& declaration) override {
    x_ = declaration.inputs();
    linear_ = Linear(declaration, "weight", has_bias_ ? "bias" : "", x_.shape.width, width_);
    return {width_, x_.shape.sequence};
  }

  void forward(Frame& frame) const override {
    linear_.forward(frame, frame.save(frame.input(x_)), frame.output());
  }

  void backward(Frame& frame) const override {
    linear_.backward(frame, frame.saved()[0], frame.output_gradient(), frame.gradient_over(x_));
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override { return linear_.to_onnx(frame.graph, frame.input(x_)); }

  Positions widen(Widener& widener) const override {
    widener.move_columns(linear_.weight, widener.of(x_));
    return {};
  }

 private:
  int64_t width_ = 0;
  bool has_bias_ = true;
  Input x_;
  Linear linear_;
};

template std::unique_ptr<Layer> make_layer<LinearLayer>();

}  // namespace embtrain

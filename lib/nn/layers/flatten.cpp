#include "lib/nn/layer.h"

namespace embtrain {

class FlattenLayer final : public Layer {
 public:
  void keys(Keys& /*key*/) override {}

  Shape declare(Declaration& declaration) override {
    x_ = declaration.inputs();
    length_ = declaration.longest_sequence("no vector can hold it");
    return {length_ * x_.shape.width};
  }

  void forward(Frame& frame) const override {
    copy(frame, SequenceCopy::Kind::pad, frame.output(), frame.input(x_));
  }

  void backward(Frame& frame) const override {
    const View dx = frame.room_for_gradient(x_);
    copy(frame, SequenceCopy::Kind::unpad, frame.output_gradient(), dx);
    frame.give_gradient(x_, dx);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    const OnnxBags& bags = *frame.bags;
    const OnnxValue length = graph.integer(length_);
    const OnnxValue slots = graph.node("Add", {graph.node("Mul", {bags.samples, length}), bags.places()});
    const OnnxValue laid_out =
        bags.scatter(graph.node("Mul", {bags.sample_count, length}), x_.shape.width, slots, frame.input(x_));
    return graph.reshape(laid_out, {-1, length_ * x_.shape.width});
  }

  Positions widen(Widener& widener) const override {
    widener.require_same(x_);
    return {};
  }

 private:
  void copy(Frame& frame, SequenceCopy::Kind kind, View rows, View vectors) const {
    const auto body = [kind, sequence = x_.shape.sequence](const Context& context, Matrix padded_rows,
                                                           Matrix x) {
      context.batch.copies.push_back({kind, context.offsets[sequence], x, padded_rows});
    };
    frame.add_batched({.floats = 2.0 * rows.columns}, body, rows, vectors);
  }

  Input x_;
  int64_t length_ = 0;
};

template std::unique_ptr<Layer> make_layer<FlattenLayer>();

}  // namespace embtrain

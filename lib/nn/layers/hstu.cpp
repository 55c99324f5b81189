#include "kernels/self_attention.h"
#include "lib/nn/layers/self_attention.h"

namespace embtrain {

// Zhai et al., 2024, with a bias for each distance and none for time.
class HstuLayer final : public ResidualLayer {
  struct Block {
    Linear uvqk, out;
    DenseTensor position;
  };

  // In the order in which forward saves them.
  enum Saved : uint8_t { kX, kNormed, kMapped, kParts, kMixed, kGated };
  // Side by side, so that the first two are one product's factors, and the last four one activation's output.
  enum Part : uint8_t { kNormedMixed, kU, kV, kQ, kK, kPartCount };

  void declare_block(Declaration& declaration, const std::string& prefix) override {
    length_ = declaration.longest_sequence("there is no bias for each distance");
    Block& block = blocks_.emplace_back();
    block.uvqk = Linear(declaration, prefix + "uvqk.weight", "", width(), 4 * width());
    block.position = declaration.constant(prefix + "position", length_, 0);
    block.out = Linear(declaration, prefix + "out.weight", prefix + "out.bias", width(), width());
  }

  template <typename Columns>
  Columns part(const Columns& parts, Part first, int64_t count = 1) const {
    return parts.slice(first * width(), count * width());
  }

  SelfAttention task_of(const Context& context, const Block& block, Matrix parts, Matrix running) const {
    return {.kind = SelfAttention::Kind::hstu,
            .samples = context.segments(sequence()),
            .heads = heads_,
            .scale = 1.0f / static_cast<float>(length_),
            .q = part(parts, kQ),
            .k = part(parts, kK),
            .v = part(parts, kV),
            .position = context.weights + block.position.offset,
            .running_sums = running};
  }

  void forward_block(Frame& frame, size_t index, View x, View y) const override {
    const Block& block = blocks_[index];
    const auto kept = [&](int64_t widths) { return frame.save(room(frame, widths * width())); };
    frame.save(x);
    const View normed = kept(1), mapped = kept(4), parts = kept(kPartCount), mixed = kept(1), gated = kept(1);
    add_bare_norm(frame, BareNorm::layer, x, normed);
    block.uvqk.forward(frame, normed, mapped);
    silu_.forward(frame, mapped, part(parts, kU, 4));
    const auto attend = [this, &block](const Context& context, Matrix in, Matrix out, Matrix running) {
      SelfAttention task = task_of(context, block, in, running);
      task.out = out;
      context.ops.self_attention_forward(task);
    };
    frame.add({.floats = 4.0 * width(), .pair_flops = 2.0 * width()}, attend, parts, mixed,
              running_sums(frame, 1));
    add_bare_norm(frame, BareNorm::layer, mixed, part(parts, kNormedMixed));
    const auto gate = [](const Context& context, Matrix in, Matrix out) {
      context.ops.combine_forward({Combine::Kind::multiply, 2, in, out});
    };
    frame.add({.flops = 1.0 * width(), .floats = 3.0 * width()}, gate, part(parts, kNormedMixed, 2), gated);
    drop(frame, gated, block.out.weight);
    block.out.forward(frame, gated, y);
    frame.copy(y, x, true);
  }

  void backward_block(Frame& frame, size_t index, std::span<const View> saved, View dy) const override {
    const Block& block = blocks_[index];
    const View dgated = saved[kGated], dparts = room(frame, kPartCount * width());
    const View dmixed = part(dparts, kNormedMixed), dmapped = part(dparts, kU, 4), dposition = room(frame, 1);
    block.out.backward(frame, saved[kGated], dy, {dgated});
    drop(frame, dgated, block.out.weight);
    const auto gate = [](const Context& context, Matrix in, Matrix dout, Matrix din) {
      context.ops.combine_backward({Combine::Kind::multiply, 2, in, dout, din});
    };
    frame.add({.flops = 2.0 * width(), .floats = 5.0 * width()}, gate, part(saved[kParts], kNormedMixed, 2),
              dgated, part(dparts, kNormedMixed, 2));
    add_bare_norm_backward(frame, BareNorm::layer, saved[kMixed], dmixed, {dmixed});
    const auto attend = [this, &block](const Context& context, Matrix in, Matrix din, Matrix each, Matrix sum,
                                       Matrix running) {
      SelfAttention task = task_of(context, block, in, running);
      task.dout = part(din, kNormedMixed);
      task.dq = part(din, kQ);
      task.dk = part(din, kK);
      task.dv = part(din, kV);
      task.dposition = heads_ > 1 ? each : sum;
      context.ops.self_attention_backward(task);
      if (heads_ > 1) context.ops.combine_forward({Combine::Kind::add, heads_, each, sum});
    };
    frame.add({.floats = 7.0 * width(), .pair_flops = 5.0 * width()}, attend, saved[kParts], dparts,
              by_head(frame), dposition, running_sums(frame, 3));
    add_position_sums(frame, dposition, block.position);
    silu_.backward(frame, saved[kMapped], dmapped, {dmapped}, sequence());
    block.uvqk.backward(frame, saved[kNormed], dmapped, {saved[kNormed]});
    add_bare_norm_backward(frame, BareNorm::layer, saved[kX], saved[kNormed], {dy, true});
  }

  static OnnxValue norm_to_onnx(OnnxGraph& graph, const OnnxValue& x) {
    const OnnxValue centered = graph.node("Sub", {x, graph.reduce_columns("ReduceMean", x)});
    const OnnxValue variance = graph.reduce_columns("ReduceMean", graph.node("Mul", {centered, centered}));
    return graph.node(
        "Div", {centered, graph.node("Sqrt", {graph.node("Add", {variance, graph.real(kBareNormEps)})})});
  }

  OnnxValue block_to_onnx(OnnxFrame& frame, size_t index, OnnxValue x) const override {
    const Block& block = blocks_[index];
    OnnxGraph& graph = frame.graph;
    const PaddedHeads heads(*frame.bags, width(), heads_);
    const OnnxValue parts = silu_.to_onnx(graph, block.uvqk.to_onnx(graph, norm_to_onnx(graph, x)));
    const auto columns = [&](Part which) { return graph.columns(parts, (which - kU) * width(), width()); };
    const OnnxValue biases =
        graph.node("Gather", {block.position.name, graph.node("Abs", {heads.distances()})});
    const OnnxValue gates =
        silu_.to_onnx(graph, graph.node("Add", {heads.products(columns(kQ), columns(kK)), biases}));
    const OnnxValue shares = graph.node(
        "Where", {heads.seen(true), graph.node("Div", {gates, graph.real(static_cast<float>(length_))}),
                  graph.real(0)});
    const OnnxValue mixed = heads.join(graph.node("MatMul", {shares, heads.split(columns(kV))}));
    return graph.node(
        "Add", {x, block.out.to_onnx(graph, graph.node("Mul", {columns(kU), norm_to_onnx(graph, mixed)}))});
  }

  int64_t length_ = 0;
  NormAndActivation silu_{Activation::silu};
  std::vector<Block> blocks_;
};

template std::unique_ptr<Layer> make_layer<HstuLayer>();

}  // namespace embtrain

#include <cmath>
#include <limits>

#include "kernels/self_attention.h"
#include "lib/nn/layers/self_attention.h"
#include "lib/tensor/random_key.h"

namespace embtrain {

class TransformerLayer final : public ResidualLayer {
 public:
  void keys(Keys& key) override {
    ResidualLayer::keys(key);
    key("hidden", hidden_, Count{1, kMaxWidth}, "The width between a block's two linear maps")
        .by_default("4 × width");
    key("causal", is_causal_, Flag{}, "A position sees no later one");
  }

 private:
  struct Block {
    NormAndActivation norm1, norm2, gelu{Activation::gelu};
    Linear in_proj, out_proj, linear1, linear2;
  };

  // In the order in which forward saves them.
  enum Saved : uint8_t { kX, kNormed, kQkv, kMixed, kLogSums, kMiddle, kNormedMiddle, kHidden, kActivated };

  void declare_block(Declaration& declaration, const std::string& prefix) override {
    const auto linear = [&](const char* name, int64_t inputs, int64_t outputs) {
      return Linear(declaration, prefix + name + "weight", prefix + name + "bias", inputs, outputs);
    };
    hidden_ = hidden_.value_or(4 * width());
    Block& block = blocks_.emplace_back();
    block.norm1.add_layer_norm(declaration, prefix + "norm1.", width());
    block.in_proj = linear("self_attn.in_proj_", width(), 3 * width());
    block.out_proj = linear("self_attn.out_proj.", width(), width());
    block.norm2.add_layer_norm(declaration, prefix + "norm2.", width());
    block.linear1 = linear("linear1.", width(), *hidden_);
    block.linear2 = linear("linear2.", *hidden_, width());
  }

  float scale() const { return static_cast<float>(1 / std::sqrt(1.0 * width() / heads_)); }

  SelfAttention task_of(const Context& context, const Block& block, Matrix qkv, Matrix out, Matrix log_sums,
                        Matrix running) const {
    SelfAttention task{is_causal_ ? SelfAttention::Kind::causal : SelfAttention::Kind::softmax,
                       context.segments(sequence()),
                       heads_,
                       scale(),
                       qkv.slice(0, width()),
                       qkv.slice(width(), width()),
                       qkv.slice(2 * width(), width()),
                       out,
                       log_sums};
    task.running_sums = running;
    if (dropout_ > 0 && context.step().dropout) {
      task.dropout = {.rate = static_cast<float>(dropout_),
                      .key = random_key(context.seed, block.in_proj.weight.name),
                      .step = context.step().dropout->step,
                      .first_sample = context.step().dropout->first_sample};
    }
    return task;
  }

  Work attention_work(double products) const {
    return {.floats = 2 * products * width(),
            .pair_flops = (is_causal_ ? 1 : 2) * products * width(),
            .reads_step = dropout_ > 0};
  }

  void forward_block(Frame& frame, size_t index, View x, View y) const override {
    const Block& block = blocks_[index];
    const auto kept = [&](int64_t columns) { return frame.save(room(frame, columns)); };
    frame.save(x);
    const View normed = kept(width()), qkv = kept(3 * width()), mixed = kept(width()),
               log_sums = frame.save(by_head(frame));
    const View middle = kept(width()), normed_middle = kept(width()), hidden = kept(*hidden_),
               activated = kept(*hidden_);
    block.norm1.forward(frame, x, normed);
    block.in_proj.forward(frame, normed, qkv);
    const auto attend = [this, &block](const Context& context, Matrix in, Matrix out, Matrix sums,
                                       Matrix running) {
      context.ops.self_attention_forward(task_of(context, block, in, out, sums, running));
    };
    frame.add(attention_work(2), attend, qkv, mixed, log_sums, running_sums(frame, 1));
    block.out_proj.forward(frame, mixed, middle);
    drop(frame, middle, block.out_proj.weight);
    frame.copy(middle, x, true);

    block.norm2.forward(frame, middle, normed_middle);
    block.linear1.forward(frame, normed_middle, hidden);
    block.gelu.forward(frame, hidden, activated);
    drop(frame, activated, block.linear1.weight);
    block.linear2.forward(frame, activated, y);
    drop(frame, y, block.linear2.weight);
    frame.copy(y, middle, true);
  }

  // The gradient of a branch that ends in dropout.
  View into_branch(Frame& frame, View dy, const Linear& last) const {
    if (dropout_ == 0) return dy;
    const View masked = room(frame, width());
    add_dropout(frame, dy, masked, sequence(), dropout_, last.weight.name);
    return masked;
  }

  void backward_block(Frame& frame, size_t index, std::span<const View> saved, View dy) const override {
    const Block& block = blocks_[index];
    const View dhidden = saved[kActivated];
    block.linear2.backward(frame, saved[kActivated], into_branch(frame, dy, block.linear2), {dhidden});
    drop(frame, dhidden, block.linear1.weight);
    block.gelu.backward(frame, saved[kHidden], dhidden, {dhidden}, sequence());
    block.linear1.backward(frame, saved[kNormedMiddle], dhidden, {saved[kNormedMiddle]});
    block.norm2.backward(frame, saved[kMiddle], saved[kNormedMiddle], {dy, true}, sequence());

    const View dmixed = room(frame, width()), dqkv = room(frame, 3 * width());
    block.out_proj.backward(frame, saved[kMixed], into_branch(frame, dy, block.out_proj), {dmixed});
    const auto attend = [this, &block](const Context& context, Matrix in, Matrix out, Matrix sums,
                                       Matrix dout, Matrix din, Matrix running) {
      SelfAttention task = task_of(context, block, in, out, sums, running);
      task.dout = dout;
      task.dq = din.slice(0, width());
      task.dk = din.slice(width(), width());
      task.dv = din.slice(2 * width(), width());
      context.ops.self_attention_backward(task);
    };
    frame.add(attention_work(5), attend, saved[kQkv], saved[kMixed], saved[kLogSums], dmixed, dqkv,
              running_sums(frame, 3));
    block.in_proj.backward(frame, saved[kNormed], dqkv, {saved[kNormed]});
    block.norm1.backward(frame, saved[kX], saved[kNormed], {dy, true}, sequence());
  }

  OnnxValue block_to_onnx(OnnxFrame& frame, size_t index, OnnxValue x) const override {
    const Block& block = blocks_[index];
    OnnxGraph& graph = frame.graph;
    const PaddedHeads heads(*frame.bags, width(), heads_);
    const OnnxValue qkv = block.in_proj.to_onnx(graph, block.norm1.to_onnx(graph, x));
    const auto part = [&](int64_t i) { return graph.columns(qkv, i * width(), width()); };
    const OnnxValue scores = graph.node("Mul", {heads.products(part(0), part(1)), graph.real(scale())});
    const OnnxValue masked = graph.node(
        "Where", {heads.seen(is_causal_), scores, graph.real(std::numeric_limits<float>::lowest())});
    const OnnxValue mixed =
        heads.join(graph.node("MatMul", {graph.node("Softmax", {masked}), heads.split(part(2))}));
    x = graph.node("Add", {x, block.out_proj.to_onnx(graph, mixed)});
    const OnnxValue hidden =
        block.gelu.to_onnx(graph, block.linear1.to_onnx(graph, block.norm2.to_onnx(graph, x)));
    return graph.node("Add", {x, block.linear2.to_onnx(graph, hidden)});
  }

  std::optional<int64_t> hidden_;
  bool is_causal_ = false;
  std::vector<Block> blocks_;
};

template std::unique_ptr<Layer> make_layer<TransformerLayer>();

}  // namespace embtrain

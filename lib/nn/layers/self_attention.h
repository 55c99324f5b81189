#pragma once

#include "lib/nn/layers/linear.h"

// What the layers that relate a sequence's positions share.
namespace embtrain {

// Row k of `gradient`, a tensor's place in the flat buffer, sums the samples' k-th vectors from the end.
void add_position_sums(Frame& frame, View dy, const DenseTensor& gradient);

// A layer of blocks, each of which adds to the sequence that it is given.
class ResidualLayer : public Layer {
 public:
  void keys(Keys& key) override;
  Shape declare(Declaration& declaration) final;
  void forward(Frame& frame) const final;
  void backward(Frame& frame) const final;
  OnnxValue to_onnx(OnnxFrame& frame) const final;
  Positions widen(Widener& widener) const final;

 protected:
  virtual void declare_block(Declaration& declaration, const std::string& prefix) = 0;
  // Every block saves equally many views.
  virtual void forward_block(Frame& frame, size_t block, View x, View y) const = 0;
  // Adds to the output's gradient, which so becomes the input's.
  virtual void backward_block(Frame& frame, size_t block, std::span<const View> saved, View dy) const = 0;
  virtual OnnxValue block_to_onnx(OnnxFrame& frame, size_t block, OnnxValue x) const = 0;

  int64_t width() const { return x_.shape.width; }
  int sequence() const { return x_.shape.sequence; }
  View room(Frame& frame, int64_t columns) const { return frame.temporary({columns, sequence()}); }
  View by_head(Frame& frame) const { return frame.fp32_temporary({heads_, sequence()}); }
  // SelfAttention::running_sums for so many results, if they need any.
  View running_sums(Frame& frame, int64_t results) const {
    return frame.stores_bf16() ? frame.fp32_temporary({results * width(), sequence()}) : View{};
  }
  // In place. The tensor's name keys the random numbers.
  void drop(Frame& frame, View values, const DenseTensor& key) const;

  int64_t heads_ = 1;
  double dropout_ = 0;

 private:
  int64_t blocks_ = 1;
  Input x_;
};

// ONNX has no attention over bags, so there they are padded to the batch's longest.
class PaddedHeads {
 public:
  PaddedHeads(const OnnxBags& bags, int64_t width, int64_t heads);

  // From [ids, width] to [samples, heads, positions, the width of a head], and back.
  OnnxValue split(const OnnxValue& vectors) const;
  OnnxValue join(const OnnxValue& heads) const;
  // [samples, heads, queries, keys], of [ids, width] each.
  OnnxValue products(const OnnxValue& queries, const OnnxValue& keys) const;
  // [queries, keys]: how far the key lies before the query.
  OnnxValue distances() const;
  // Broadcasts to the products: whether a query sees a key.
  OnnxValue seen(bool is_causal) const;

 private:
  OnnxValue reshape(const OnnxValue& values, const std::vector<OnnxValue>& extents) const;

  const OnnxBags& bags_;
  OnnxGraph& graph_;
  int64_t width_, heads_;
  OnnxValue longest_, padded_ids_;  // [1]
  OnnxValue positions_, slots_;     // [longest] and [ids]
};

}  // namespace embtrain

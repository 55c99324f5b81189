#include <algorithm>
#include <numeric>

#include "lib/base/error.h"
#include "lib/nn/layer.h"

namespace embtrain {

class DotLayer final : public Layer {
 public:
  void keys(Keys& key) override {
    key("dim", given_dim_, Count{1, kMaxInputWidth}, "Cuts the inputs into vectors of this width")
        .by_default("their width");
    key("keep_first", keeps_first_, Flag{}, "Puts the first vector before the products, as DLRM does");
  }

  Shape declare(Declaration& declaration) override {
    z_ = declaration.inputs();
    dim_ = declaration.vector_width(given_dim_);
    if (width() == 0) {
      declaration.fail("inputs", fmt::format("give only {}, but a dot product needs two. Add an input.",
                                             declaration.graph().describe(z_.shape)));
    }
    return {width(), z_.shape.sequence};
  }

  void forward(Frame& frame) const override {
    const auto body = [this](const Context& context, Matrix z, Matrix out) {
      context.ops.dot_forward({z, dim_, kept(), out});
    };
    frame.add(work(1), body, frame.save(frame.input(z_)), frame.output());
  }

  void backward(Frame& frame) const override {
    const auto body = [this](const Context& context, Matrix z, Matrix dout) {
      context.ops.dot_backward({z, dim_, kept(), dout});
    };
    const View z = frame.consume(z_);
    frame.add(work(3), body, z, frame.output_gradient());
    frame.give_gradient(z_, z);
  }

  OnnxValue to_onnx(OnnxFrame& frame) const override {
    OnnxGraph& graph = frame.graph;
    const int64_t count = vectors();
    std::vector<int64_t> pairs;
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = i + 1; j < count; ++j) pairs.push_back(i * count + j);
    }
    if (pairs.empty()) return frame.input(z_);
    const OnnxValue stacked = graph.reshape(frame.input(z_), {-1, count, dim_});
    const OnnxValue turned = graph.node("Transpose", {stacked}, {{"perm", std::vector<int64_t>{0, 2, 1}}});
    const OnnxValue products = graph.reshape(graph.node("MatMul", {stacked, turned}), {-1, count * count});
    OnnxValue above_diagonal = graph.node("Gather", {products, graph.integers(pairs)}, {{"axis", 1}});
    if (!keeps_first_) return above_diagonal;
    return graph.concat({graph.columns(frame.input(z_), 0, dim_), above_diagonal}, 1);
  }

  Positions widen(Widener& widener) const override {
    const auto& old = static_cast<const DotLayer&>(*widener.before.layer);
    const Positions& z = widener.of(z_);
    if (old.dim_ != dim_)
      throw InputError("the vectors of layer {} are {} wide there, but {} here.", widener.now.name, old.dim_,
                       dim_);
    if (z.empty()) return {};
    if (old.keeps_first_ != keeps_first_ || (keeps_first_ && z[0] != 0) || !moves_whole_vectors(z))
      widener.require_same(z_);
    Positions positions(kept());
    std::iota(positions.begin(), positions.end(), 0);
    for (size_t a = 0; a < z.size(); a += dim_) {
      for (size_t b = a + dim_; b < z.size(); b += dim_) {
        const int64_t i = std::min(z[a], z[b]) / dim_, j = std::max(z[a], z[b]) / dim_;
        const int64_t pair = i * old.vectors() - i * (i + 1) / 2 + (j - i - 1);
        positions.push_back(z[a] == kNewPosition || z[b] == kNewPosition ? kNewPosition : kept() + pair);
      }
    }
    return positions;
  }

 private:
  int64_t vectors() const { return z_.shape.width / dim_; }
  int64_t kept() const { return keeps_first_ ? dim_ : 0; }
  int64_t width() const { return kept() + vectors() * (vectors() - 1) / 2; }
  // Backward has twice the arithmetic of forward, and runs less efficiently.
  Work work(double factor) const {
    return {.flops = factor * (vectors() - 1) * z_.shape.width,
            .floats = 1.0 * (z_.shape.width + width()),
            .dot_vectors = vectors()};
  }

  bool moves_whole_vectors(const Positions& z) const {
    for (int64_t i = 0; i < std::ssize(z); ++i) {
      const int64_t first = z[i - i % dim_];
      if (z[i] != (first == kNewPosition ? kNewPosition : first - first % dim_ + i % dim_)) return false;
    }
    return true;
  }

  std::optional<int64_t> given_dim_;
  bool keeps_first_ = false;
  int64_t dim_ = 0;
  Input z_;
};

template std::unique_ptr<Layer> make_layer<DotLayer>();

}  // namespace embtrain

#pragma once

#include <span>
#include <utility>

#include "lib/nn/program.h"

namespace embtrain {

// One of a layer's joins.
struct Input {
  size_t index = 0;
  Shape shape;
};

// Where a gradient goes, and whether something is there already. No view if nothing needs it.
struct Sink {
  View view;
  bool add = false;
};

// A layer records its operations here. It names no memory: joins are views where they can be, gradients
// replace the values that nothing needs any more, and other buffers share memory by their lifetimes.
class Frame {
 public:
  virtual ~Frame() = default;

  // Records body(context, matrix...), with a matrix for each view.
  template <typename Body, typename... Views>
  void add(Work work, Body body, Views... views) {
    record({bind<Views...>(std::move(body)), {views...}, work});
  }
  // The same for a body that only adds a task to context.batch.
  template <typename Body, typename... Views>
  void add_batched(Work work, Body body, Views... views) {
    record({bind<Views...>(std::move(body)), {views...}, work, true});
  }
  // The same for a body that writes only parameters' gradients, and may run at the end of backward. Nothing
  // may overwrite its views, which are the layer's temporaries or its output's gradient.
  template <typename Body, typename... Views>
  void add_late(Work work, Body body, Views... views) {
    record_late({bind<Views...>(std::move(body)), {views...}, work});
  }
  // Whether that is worth an operation of its own.
  virtual bool gains_by_waiting() const = 0;
  // to = from, or to += from.
  void copy(View to, View from, bool add = false);
  // Between a sequence and a row for each sample.
  virtual void copy_sequence(SequenceCopy::Kind kind, View vectors, View rows) = 0;
  // Whether views are bf16, unless something else is said of them.
  virtual bool stores_bf16() const = 0;
  // One of width 1 is contiguous, and fp32.
  virtual View temporary(Shape shape) = 0;
  // For what a softmax takes, and for running sums.
  virtual View fp32_temporary(Shape shape) = 0;

  // Forward only.
  virtual View input(Input input) = 0;
  virtual View output() = 0;
  // The output, for a layer that will save it.
  virtual View output_to_save() = 0;
  // In place of output(), for a layer that changes nothing.
  virtual void pass_on(View view) = 0;
  // Backward can read only what was saved.
  virtual View save(View view) = 0;

  // Backward only. The layer may overwrite its output's gradient and its own temporaries.
  virtual std::span<const View> saved() const = 0;
  virtual View output_gradient() = 0;
  // For the one operation that reads the saved input last, and can write its gradient over it.
  virtual Sink gradient_over(Input input) = 0;
  // For an operation that can add.
  virtual Sink gradient_of(Input input) = 0;
  // Room for an operation that cannot add, to be handed to give_gradient().
  virtual View room_for_gradient(Input input) = 0;
  // The saved input for an operation that replaces it by its gradient: a copy, if others still need it.
  virtual View consume(Input input) = 0;
  // Adds `gradient` to the input's. The layer must not use it afterwards.
  virtual void give_gradient(Input input, View gradient) = 0;

 protected:
  virtual void record(Operation operation) = 0;
  virtual void record_late(Operation operation) = 0;

 private:
  template <typename... Views, typename Body>
  static auto bind(Body body) {
    return [body = std::move(body)](const Context& context, const Matrix* matrices) {
      call(body, context, matrices, std::index_sequence_for<Views...>());
    };
  }

  template <typename Body, size_t... kIndex>
  static void call(const Body& body, const Context& context, const Matrix* matrices,
                   std::index_sequence<kIndex...>) {
    body(context, matrices[kIndex]...);
  }
};

inline void Frame::copy(View to, View from, bool add) {
  const auto body = [add](const Context& context, Matrix a, Matrix b) {
    context.batch.copies.push_back({add ? SequenceCopy::Kind::add : SequenceCopy::Kind::copy, nullptr, b, a});
  };
  add_batched({.floats = (add ? 3.0 : 2.0) * to.columns}, body, to, from);
}

}  // namespace embtrain

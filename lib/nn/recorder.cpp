#include "lib/nn/recorder.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>

#include "lib/nn/layer.h"

namespace embtrain {
namespace {

using Home = ProgramBuffer::Home;
using Source = Value::Source;

class Recorder final : Frame {
 public:
  Recorder(const Graph& graph, ProgramTarget target, std::span<const int> wanted, Program& program)
      : graph_(graph),
        target_(target),
        program_(program),
        trains_(wanted.empty()),
        outputs_(wanted.begin(), wanted.end()),
        order_(graph.nodes.size()),
        views_(graph.values.size()),
        nodes_(graph.nodes.size()) {
    for (size_t head = 0; trains_ && head < graph.heads.size(); ++head)
      outputs_.push_back(graph.heads[head].value);
    std::iota(order_.begin(), order_.end(), 0);
    const std::vector<bool> needed = graph.needed_for(outputs_);
    std::erase_if(order_, [&](int node) { return !trains_ && !needed[graph.nodes[node].output]; });
    const auto is_bottom = [&](int node) { return !graph.values[graph.nodes[node].output].needs_embeddings; };
    bottom_nodes_ = std::stable_partition(order_.begin(), order_.end(), is_bottom) - order_.begin();
  }

  void run() {
    place_values();
    run_forward(0, bottom_nodes_);
    end_phase(Phase::forward_bottom);
    run_forward(bottom_nodes_, order_.size());
    place_outputs();
    for (const Phase phase : {Phase::forward_top, Phase::backward_top, Phase::backward_bottom})
      end_phase(phase);
    if (!trains_) return;
    for (size_t head = 0; head < outputs_.size(); ++head)
      accumulate(views_[outputs_[head]], program_.doutputs[head]);
    run_backward(bottom_nodes_, order_.size());
    return_gradients();
    end_phase(Phase::backward_top);
    std::ranges::move(late_, std::back_inserter(program_.operations));
    run_backward(0, bottom_nodes_);
    end_phase(Phase::backward_bottom);
  }

 private:
  using JoinKey = std::pair<std::vector<int>, int>;

  struct BufferState {
    View gradient;                               // of all its columns, once it has a place
    std::vector<bool> started;                   // by column: its gradient has been written
    std::vector<std::pair<size_t, View>> saves;  // each with its layer's turn
  };

  // A value that was copied into a join, and so must get its gradient back from there.
  struct Copied {
    int value = 0;
    View place;
  };

  struct NodeState {
    std::vector<View> inputs, saved;
    std::vector<Copied> copied;
  };

  static JoinKey key_of(const Join& join) { return {join.values, join.shape.sequence}; }
  bool is_feature(size_t value) const { return graph_.values[value].source == Source::feature; }
  const Node& node() const { return graph_.nodes[order_[turn_]]; }
  NodeState& state() { return nodes_[turn_]; }
  const ProgramBuffer& buffer_of(View view) const { return program_.buffers[view.buffer]; }
  View whole(View view) const { return {view.buffer, 0, buffer_of(view).columns}; }
  void end_phase(Phase phase) {
    program_.phase_ends[static_cast<size_t>(phase)] = program_.operations.size();
  }

  View add_buffer(Home home, Shape shape, int64_t stride) {
    const bool is_bf16 = stores_bf16() && (home == Home::arena ? shape.width > 1 : home != Home::dense);
    program_.buffers.push_back({.home = home,
                                .sequence = shape.sequence,
                                .columns = shape.width,
                                .stride = stride,
                                .is_bf16 = is_bf16});
    buffers_.emplace_back();
    return {static_cast<int>(buffers_.size()) - 1, 0, shape.width};
  }

  View in_fp32(View view) {
    program_.buffers[view.buffer].is_bf16 = false;
    return view;
  }

  // As the losses take the heads' outputs.
  View contiguous(Shape shape) { return in_fp32(add_buffer(Home::arena, shape, shape.width)); }

  // Narrow buffers, such as a wide model's single weights, are not padded.
  View add_pooled(int64_t width) {
    const View view = add_buffer(Home::pooled, {width}, 0);
    const int64_t first = width < padded(1) ? program_.pooled_width : padded(program_.pooled_width);
    program_.buffers.back().first_column = first;
    program_.pooled_width = first + width;
    return view;
  }

  // Before anything is recorded: where values will be written, so that joining them takes no copies.

  void place_values() {
    const View dense = add_buffer(Home::dense, {graph_.dense_width}, padded(graph_.dense_width));
    int64_t dense_column = 0;
    for (size_t i = 0; i < views_.size(); ++i) {
      const Value& value = graph_.values[i];
      const int64_t width = value.shape.width;
      if (value.source == Source::dense)
        views_[i] = dense.slice(std::exchange(dense_column, dense_column + width), width);
      if (value.source == Source::feature && value.shape.is_sequence())
        views_[i] = add_buffer(Home::sequence, value.shape, width);
    }
    for (const int output : outputs_) {
      const Value& value = graph_.values[output];
      if (value.source == Source::layer && !views_[output]) views_[output] = contiguous(value.shape);
    }

    // The widest joins choose first, which leaves the narrow ones to be copied.
    std::vector<const Join*> joins;
    const std::vector<bool> needed = graph_.needed_for(outputs_);
    for (const Node& reader : graph_.nodes) {
      if (!trains_ && !needed[reader.output]) continue;
      for (const Join& join : reader.joins) joins.push_back(&join);
    }
    std::ranges::stable_sort(joins, std::greater(), [](const Join* join) { return join->shape.width; });
    for (const Join* join : joins) place_join(*join);

    for (size_t i = 0; i < views_.size(); ++i) {
      if (!is_feature(i)) continue;
      if (!views_[i]) views_[i] = add_pooled(graph_.values[i].shape.width);
      program_.pooled_columns.push_back(buffer_of(views_[i]).first_column + views_[i].first);
    }
  }

  // A single value is often a logit, whose digits count. So it stays out of bf16 joins, and a join of nothing
  // else is fp32, unless only embeddings are in it.
  bool joins_in_fp32(const Join& join) const {
    return stores_bf16() && join.shape.width == std::ssize(join.values) &&
           std::ranges::any_of(join.values, [&](int value) { return !is_feature(value); });
  }

  bool may_lie_in(const Join& join, int value) const {
    const Shape shape = graph_.values[value].shape;
    const bool is_fp32 = stores_bf16() && shape.width == 1 && !is_feature(value);
    return shape.sequence == join.shape.sequence && is_fp32 == joins_in_fp32(join);
  }

  View room_for(const Join& join) {
    return joins_in_fp32(join) ? fp32_temporary(join.shape) : temporary(join.shape);
  }

  void place_join(const Join& join) {
    const auto is_free = [&](int value) { return !views_[value] && may_lie_in(join, value); };
    if (join.values.size() == 1 || std::ranges::none_of(join.values, is_free)) return;
    const bool is_pooled =
        std::ranges::any_of(join.values, [&](int value) { return is_free(value) && is_feature(value); });
    const View view = planned_joins_[key_of(join)] =
        is_pooled ? add_pooled(join.shape.width) : room_for(join);
    int64_t column = 0;
    for (const int value : join.values) {
      const int64_t width = graph_.values[value].shape.width;
      if (is_free(value)) views_[value] = view.slice(column, width);
      column += width;
    }
  }

  // Forward

  void run_forward(size_t first, size_t end) {
    for (turn_ = first; turn_ < end; ++turn_) {
      for (const Join& join : node().joins) state().inputs.push_back(view_of(join));
      node().layer->forward(*this);
    }
  }

  // No view unless the values already lie side by side.
  View as_they_lie(const Join& join) const {
    const View view = views_[join.values[0]].slice(0, join.shape.width);
    int64_t column = 0;
    for (const int value : join.values) {
      const Shape shape = graph_.values[value].shape;
      if (views_[value] != view.slice(column, shape.width) || shape.is_sequence() != join.shape.is_sequence())
        return {};
      column += shape.width;
    }
    return view;
  }

  View view_of(const Join& join) {
    if (const View view = as_they_lie(join)) return view;
    View& view = made_joins_[key_of(join)];
    if (view) return view;
    const auto planned = planned_joins_.find(key_of(join));
    view = planned != planned_joins_.end() ? planned->second : room_for(join);
    int64_t column = 0;
    for (const int value : join.values) {
      const View place = view.slice(column, views_[value].columns);
      column += place.columns;
      if (place == views_[value]) continue;
      state().copied.push_back({value, place});
      is_repeated(value, place) ? copy_sequence(SequenceCopy::Kind::repeat, place, views_[value])
                                : copy(place, views_[value]);
    }
    return view;
  }

  bool is_repeated(int value, View place) const {
    return buffer_of(place).sequence != kVector && !graph_.values[value].shape.is_sequence();
  }

  void copy_sequence(SequenceCopy::Kind kind, View vectors, View rows) override {
    const int sequence = buffer_of(vectors).sequence;
    const auto body = [kind, sequence](const Context& context, Matrix a, Matrix b) {
      context.batch.copies.push_back({kind, context.offsets[sequence], a, b});
    };
    add_batched({.floats = 1.0 * vectors.columns}, body, vectors, rows);
  }

  // An operation that does nothing keeps the heads' buffers in use while the losses run.
  void place_outputs() {
    turn_ = order_.size() - 1;
    std::vector<View> both;
    for (const int value : outputs_) {
      const Shape shape = graph_.values[value].shape;
      View output = views_[value];
      if (buffer_of(output).home == Home::arena) in_fp32(output);
      if (buffer_of(output).stride != shape.width || buffer_of(output).home != Home::arena)
        copy(output = contiguous(shape), views_[value]);
      both.push_back(program_.outputs.emplace_back(output));
      if (trains_) both.push_back(program_.doutputs.emplace_back(contiguous(shape)));
    }
    record({[](const Context&, const Matrix*) {}, both});
  }

  View temporary(Shape shape) override {
    return add_buffer(Home::arena, shape, shape.width == 1 ? 1 : padded(shape.width));
  }

  View fp32_temporary(Shape shape) override { return in_fp32(temporary(shape)); }
  bool stores_bf16() const override { return target_.stores_bf16(); }

  View input(Input input) override {
    if (is_backward_) throw std::logic_error("a layer's backward reads an input that it has not saved");
    return state().inputs[input.index];
  }

  View output() override {
    View& view = views_[node().output];
    return view = view ? view : temporary(graph_.values[node().output].shape);
  }

  // Saving it among the pooled embeddings would keep their gradients from replacing them.
  View output_to_save() override {
    View& view = views_[node().output];
    if (view && buffer_of(view).home == Home::pooled) view = {};
    return output();
  }

  void pass_on(View view) override { views_[node().output] = view; }

  View save(View view) override {
    buffers_[view.buffer].saves.emplace_back(turn_, view);
    return state().saved.emplace_back(view);
  }

  // Backward

  void run_backward(size_t first, size_t end) {
    is_backward_ = true;
    for (turn_ = end; turn_-- > first;) {
      if (!graph_.values[node().output].needs_gradient) continue;
      node().layer->backward(*this);
      for (const auto& [value, place] : state().copied) {
        if (!graph_.values[value].needs_gradient) continue;
        View gradient = gradient_in(place);
        if (is_repeated(value, place)) {
          const View repeated = std::exchange(gradient, temporary({place.columns}));
          copy_sequence(SequenceCopy::Kind::sum, repeated, gradient);
        }
        accumulate(views_[value], gradient);
      }
    }
  }

  // Whether this layer or an earlier one has yet to read any of `view`, but for this layer's `own` save.
  bool is_needed(View view, View own = {}) const {
    if (buffer_of(view).home == Home::dense) return true;
    for (const auto& [turn, saved] : buffers_[view.buffer].saves) {
      if (turn == turn_ && saved == own) {
        own = {};
      } else if (turn <= turn_ && overlap(saved, view)) {
        return true;
      }
    }
    return false;
  }

  View gradient_in(View view) const { return buffers_[view.buffer].gradient.slice(view.first, view.columns); }

  void place_gradient(View view, View gradient) {
    buffers_[view.buffer].gradient = gradient;
    buffers_[view.buffer].started.resize(gradient.columns);
  }

  // Gives the buffer's gradient a place if it has none: the buffer itself, if that is free.
  View find_gradient(View view, View own = {}) {
    if (!buffers_[view.buffer].gradient) {
      const View all = whole(view);
      place_gradient(view, is_needed(all, own) ? temporary({all.columns, buffer_of(view).sequence}) : all);
    }
    return gradient_in(view);
  }

  bool is_started(View view) const {
    const auto first = buffers_[view.buffer].started.begin() + view.first;
    return std::find(first, first + view.columns, true) != first + view.columns;
  }

  // If only some of its columns have a gradient yet, the others are given zeros to add to.
  Sink start_gradient(View view, View own = {}) {
    const Sink sink{find_gradient(view, own), is_started(view)};
    const auto first = buffers_[view.buffer].started.begin() + view.first, end = first + view.columns;
    for (auto gap = std::find(first, end, false); sink.add && gap != end;) {
      const auto gap_end = std::find(gap, end, true);
      const View zeros = sink.view.slice(gap - first, gap_end - gap);
      const auto body = [](const Context& context, Matrix matrix) { context.device.clear_matrix(matrix); };
      add({.floats = 1.0 * zeros.columns}, body, zeros);
      gap = std::find(gap_end, end, false);
    }
    std::fill(first, end, true);
    return sink;
  }

  // The first gradient of a whole buffer stays where it is.
  void accumulate(View view, View gradient) {
    if (!buffers_[view.buffer].gradient && view == whole(view)) place_gradient(view, gradient);
    const Sink sink = start_gradient(view);
    if (sink.view != gradient) copy(sink.view, gradient, sink.add);
  }

  // The embeddings' gradients leave from where the embeddings arrived. Neighbours are copied together.
  void return_gradients() {
    std::vector<View> features;
    for (size_t i = 0; i < views_.size(); ++i) {
      if (is_feature(i) && gradient_in(views_[i]) != views_[i]) features.push_back(views_[i]);
    }
    std::ranges::sort(features, {}, [](View view) { return std::pair(view.buffer, view.first); });
    turn_ = std::min(bottom_nodes_, order_.size() - 1);
    for (size_t i = 0; i < features.size();) {
      View run = features[i++];
      for (; i < features.size() && features[i] == run.slice(run.columns, features[i].columns); ++i)
        run.columns += features[i].columns;
      copy(run, gradient_in(run));
    }
  }

  bool needs_gradient(Input input) const {
    return std::ranges::any_of(node().joins[input.index].values,
                               [&](int value) { return graph_.values[value].needs_gradient; });
  }

  View view_of(Input input) { return state().inputs[input.index]; }
  std::span<const View> saved() const override { return nodes_[turn_].saved; }
  View output_gradient() override { return gradient_in(views_[node().output]); }

  Sink gradient_over(Input input) override {
    return needs_gradient(input) ? start_gradient(view_of(input), view_of(input)) : Sink{};
  }
  Sink gradient_of(Input input) override {
    return needs_gradient(input) ? start_gradient(view_of(input)) : Sink{};
  }

  View room_for_gradient(Input input) override {
    if (!needs_gradient(input)) return temporary(input.shape);
    const View gradient = find_gradient(view_of(input));
    return is_started(view_of(input)) ? temporary(input.shape) : gradient;
  }

  View consume(Input input) override {
    const View view = view_of(input);
    std::vector<std::pair<size_t, View>>& saves = buffers_[view.buffer].saves;
    const auto own = std::ranges::find(saves, std::pair(turn_, view));
    if (own == saves.end()) throw std::logic_error("a layer consumes an input that it has not saved");
    saves.erase(own);
    if (!is_needed(view)) return view;
    const View spare = temporary(input.shape);
    copy(spare, view);
    return spare;
  }

  void give_gradient(Input input, View gradient) override {
    if (needs_gradient(input)) accumulate(view_of(input), gradient);
  }

  void record(Operation operation) override {
    operation.node = order_.empty() ? 0 : order_[turn_];
    program_.operations.push_back(std::move(operation));
  }

  bool gains_by_waiting() const override { return target_.is_gpu && turn_ >= bottom_nodes_; }

  void record_late(Operation operation) override {
    if (!gains_by_waiting()) return record(std::move(operation));
    operation.node = order_[turn_];
    late_.push_back(std::move(operation));
  }

  const Graph& graph_;
  ProgramTarget target_;
  Program& program_;
  bool trains_;
  std::vector<int> outputs_;
  std::vector<int> order_;  // the nodes by their turn: first those that need no embeddings
  size_t bottom_nodes_ = 0, turn_ = 0;
  bool is_backward_ = false;
  std::vector<View> views_;  // by value
  std::vector<BufferState> buffers_;
  std::vector<NodeState> nodes_;  // by turn
  std::map<JoinKey, View> planned_joins_, made_joins_;
  std::vector<Operation> late_;
};

}  // namespace

void record_operations(const Graph& graph, ProgramTarget target, std::span<const int> wanted,
                       Program& program) {
  Recorder(graph, target, wanted, program).run();
}

}  // namespace embtrain

#include "lib/nn/losses/retrieval.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/retrieval.h"
#include "lib/base/error.h"
#include "lib/base/named.h"
#include "lib/config/validate.h"
#include "lib/nn/layers/linear.h"

namespace embtrain {
namespace {

using Kind = SequenceCopy::Kind;
using Part = SampledSoftmax::Part;

// Its rows are the targets. Each meets the negatives in tiles, which backward computes again unless there is
// only one.
class RetrievalLoss final : public Layer {
 public:
  RetrievalLoss(const LossConfig& loss, size_t index, const Graph& graph)
      : retrieval_(graph.retrievals[index]),
        index_(index),
        query_{0, graph.values[retrieval_.query].shape},
        candidate_{1, graph.values[retrieval_.candidate].shape},
        group_(loss.is_in_batch() ? loss.negatives->count : 0),
        scale_(static_cast<float>(1 / loss.temperature)),
        cosine_(loss.cosine) {}

  void forward(Frame& frame) const override {
    const View queries = frame.temporary(candidate_.shape), candidates = frame.temporary(candidate_.shape);
    align(frame, frame.input(query_), queries, true);
    frame.copy(candidates, frame.input(candidate_));
    const View unit_queries = normalized(frame, frame.save(queries));
    const View unit_candidates = normalized(frame, frame.save(candidates));
    const View losses = has_one_target() ? frame.output() : for_each_target(frame, 1);
    const View states = for_each_target(frame, RunningSoftmax::kFloats),
               tile = for_each_target(frame, tile_width());
    const auto body = [this](const Context& context, Matrix q, Matrix c, Matrix state, Matrix products,
                             Matrix loss) {
      SampledSoftmax task = task_of(context, q, c, state, products, loss);
      context.ops.sampled_softmax(task);
      for_each_tile(context, task, [&](SampledSoftmax part, const Tile& of) {
        score(context, part, of);
        part.part = Part::add_tile;
        context.ops.sampled_softmax(part);
      });
      task.part = Part::finish;
      context.ops.sampled_softmax(task);
    };
    for (const View view : {unit_queries, unit_candidates, states}) frame.save(view);
    if (keeps_tile()) frame.save(tile);
    frame.add(work(1), body, unit_queries, unit_candidates, states, tile, losses);
    if (!has_one_target()) frame.copy_sequence(Kind::sum, losses, frame.output());
  }

  void backward(Frame& frame) const override {
    const std::span<const View> saved = frame.saved();
    const View dlosses = for_each_target(frame, 1);
    has_one_target() ? frame.copy(dlosses, frame.output_gradient())
                     : frame.copy_sequence(Kind::repeat, dlosses, frame.output_gradient());
    const View dqueries = frame.fp32_temporary(candidate_.shape);  // it sums the tiles
    const View dcandidates = frame.temporary(candidate_.shape);
    const View dnegatives = group_ > 0 ? frame.fp32_temporary(candidate_.shape) : View{};
    const auto body = [this](const Context& context, Matrix q, Matrix c, Matrix state, Matrix products,
                             Matrix dloss, Matrix dq, Matrix dc, Matrix dn) {
      SampledSoftmax task = task_of(context, q, c, state, products, dloss);
      task.part = Part::begin_backward;
      task.dqueries = dq;
      task.dcandidates = dc;
      context.ops.sampled_softmax(task);
      for_each_tile(context, task, [&](const SampledSoftmax& part, const Tile& of) {
        differentiate(context, part, of, dn);
      });
    };
    frame.add(work(keeps_tile() ? 2 : 3), body, saved[2], saved[3], saved[4],
              keeps_tile() ? saved[5] : for_each_target(frame, tile_width()), dlosses, dqueries, dcandidates,
              dnegatives);
    if (dnegatives) frame.copy(dcandidates, dnegatives, true);
    if (cosine_) {
      add_bare_norm_backward(frame, BareNorm::l2, saved[0], dqueries, {dqueries});
      add_bare_norm_backward(frame, BareNorm::l2, saved[1], dcandidates, {dcandidates});
    }
    const View dquery = frame.room_for_gradient(query_);
    align(frame, dquery, dqueries, false);
    frame.give_gradient(query_, dquery);
    frame.give_gradient(candidate_, dcandidates);
  }

  // No config names it, no export holds it, and it has no tensors.
  void keys(Keys& /*key*/) override {}
  Shape declare(Declaration& /*declaration*/) override { return {1}; }
  OnnxValue to_onnx(OnnxFrame& /*frame*/) const override {
    throw std::logic_error("a loss is being exported");
  }
  Positions widen(Widener& /*widener*/) const override { return {}; }

 private:
  struct Tile {
    Matrix negatives;
    int64_t first = 0;  // among the shared negatives, or the micro-batch's targets
  };

  bool has_one_target() const { return !candidate_.shape.is_sequence(); }
  int64_t negatives() const { return group_ > 0 ? group_ : retrieval_.shared_negatives; }
  bool keeps_tile() const { return negatives() <= kNegativeTile && (group_ == 0 || has_one_target()); }
  int64_t tile_width() const { return keeps_tile() ? std::max<int64_t>(negatives(), 1) : kNegativeTile; }
  View for_each_target(Frame& frame, int64_t width) const {
    return frame.fp32_temporary({width, candidate_.shape.sequence});
  }

  // In a group, the negatives grow with the samples' targets.
  Work work(double products) const {
    constexpr double kOfPower = 60;  // as long as these many operations of a product take
    const double each = 2 * products * candidate_.shape.width;
    if (group_ > 0)
      return {.floats = 4.0 * candidate_.shape.width,
              .pair_flops = (each + kOfPower) * group_,
              .reads_step = true};
    return {.products = each * negatives(),
            .flops = kOfPower * negatives(),
            .floats = 4.0 * candidate_.shape.width,
            .reads_step = true};
  }

  // Gives each target its query, or each query the sum of its targets' gradients.
  void align(Frame& frame, View query, View targets, bool forward) const {
    if (!query_.shape.is_sequence() && has_one_target())
      return forward ? frame.copy(targets, query) : frame.copy(query, targets);
    if (!query_.shape.is_sequence())
      return frame.copy_sequence(forward ? Kind::repeat : Kind::sum, targets, query);
    if (has_one_target()) return frame.copy_sequence(forward ? Kind::last : Kind::to_last, query, targets);
    const auto body = [this, forward](const Context& context, Matrix to, Matrix from) {
      const Segments positions = context.segments(query_.shape.sequence),
                     asked = context.segments(candidate_.shape.sequence);
      context.ops.align_ends({to, from, forward ? asked : positions, forward ? positions : asked});
    };
    frame.add({.floats = 2.0 * query.columns}, body, forward ? targets : query, forward ? query : targets);
  }

  View normalized(Frame& frame, View x) const {
    if (!cosine_) return x;
    const View unit = frame.temporary(candidate_.shape);
    add_bare_norm(frame, BareNorm::l2, x, unit);
    return unit;
  }

  SampledSoftmax task_of(const Context& context, Matrix queries, Matrix candidates, Matrix states,
                         Matrix products, Matrix losses) const {
    const RetrievalInputs& inputs = context.step().retrievals[index_];
    return {.scale = scale_,
            .targets = inputs.targets,
            .corrections = inputs.corrections,
            .queries = queries,
            .candidates = candidates,
            .states = states,
            .losses = losses.data,
            .products = products};
  }

  // Calls body(task, tile) with the task's rows that meet the tile.
  template <typename Body>
  void for_each_tile(const Context& context, const SampledSoftmax& all, const Body& body) const {
    const auto meet = [&](SampledSoftmax task, Matrix negatives, int64_t offset, const uint64_t* ids,
                          const float* corrections) {
      for (int64_t first = 0; first < negatives.rows; first += kNegativeTile) {
        task.products.columns = std::min(kNegativeTile, negatives.rows - first);
        task.negatives = ids + first;
        task.negative_corrections = corrections != nullptr ? corrections + first : nullptr;
        body(task, Tile{negatives.row_range(first, task.products.columns), offset + first});
      }
    };
    const RetrievalInputs& inputs = context.step().retrievals[index_];
    if (group_ == 0) return meet(all, inputs.negatives, 0, inputs.negative_ids, nullptr);
    BlockSums groups = context.sums;
    groups.block_size = group_;
    for (int64_t group = 0; group < groups.blocks(); ++group) {
      const int64_t first = groups.first_row(group), count = groups.first_row(group + 1) - first;
      SampledSoftmax task = all;
      task.targets += first;
      task.corrections += first;
      for (Matrix* matrix : {&task.queries, &task.states, &task.products, &task.dqueries}) {
        if (matrix->data != nullptr) *matrix = matrix->row_range(first, count);
      }
      meet(task, all.candidates.row_range(first, count), first, task.targets, task.corrections);
    }
  }

  static void score(const Context& context, const SampledSoftmax& task, const Tile& tile) {
    context.ops.linear_forward(
        {task.queries, tile.negatives, nullptr, task.products, false, context.precision});
  }

  // Shared negatives are summed over the step's blocks, as parameters are. A group is a sum of its own.
  void differentiate(const Context& context, SampledSoftmax task, const Tile& tile, Matrix dnegatives) const {
    static constexpr Subtree kAlone{0, 1};
    if (!keeps_tile()) score(context, task, tile);
    task.part = Part::tile_backward;
    context.ops.sampled_softmax(task);
    const int64_t rows = task.queries.rows;
    context.ops.linear_backward(
        {.x = task.queries,
         .weight = tile.negatives,
         .dy = task.products,
         .dweight = (group_ > 0 ? dnegatives : retrieval_.negatives.in(context.gradients))
                        .row_range(tile.first, tile.negatives.rows),
         .dx = task.dqueries,
         .addend = task.dqueries,
         .precision = context.precision,
         .sums = group_ > 0 ? BlockSums{rows, {nullptr, rows}, nullptr, {&kAlone, 1}} : context.sums});
  }

  Retrieval retrieval_;
  size_t index_;
  Input query_, candidate_;
  int64_t group_;  // samples, under in_batch
  float scale_;
  bool cosine_;
};

}  // namespace

Retrieval plan_retrieval(const ModelConfig& model, const Origins& origins, size_t loss_index) {
  const LossConfig& loss = model.losses[loss_index];
  Retrieval retrieval{.loss = loss_index};
  if (loss.table.empty()) return retrieval;
  const std::string key = "model.losses." + loss.name;
  std::vector<std::string> names(model.tables.size());
  std::ranges::transform(model.tables, names.begin(), &TableConfig::name);
  if (!origins.empty() && !origins.contains("model.tables") && std::ranges::count(names, loss.table) == 0) {
    throw InputError(
        "{} is {}, but no feature gives the model a table of that name. List the tables in model.tables.",
        locate(origins, key + ".table"), loss.table);
  }
  require_name(origins, key + ".table", loss.table, "table", names);
  retrieval.table = static_cast<int>(index_by_name(model.tables, loss.table));
  const TableConfig& table = model.tables[retrieval.table];
  if (table.keyed && !loss.is_in_batch()) {
    throw InputError(
        "{} takes rows by their numbers, but those of the keyed table {} come and go. Write {{in_batch: "
        "256}}.",
        locate(origins, key + ".negatives"), table.name);
  }
  const bool has_vocabulary = table.vocabulary_size > 0 && !table.wraps_ids();
  retrieval.first_row = has_vocabulary ? 1 : 0;
  retrieval.end_row = has_vocabulary ? std::min(table.rows, table.vocabulary_size) : table.rows;
  const int64_t rows = std::max<int64_t>(retrieval.end_row - retrieval.first_row, 0);
  if (!loss.is_in_batch() && rows > 0)
    retrieval.shared_negatives = loss.negatives->kind == Negatives::Kind::all ? rows : loss.negatives->count;
  return retrieval;
}

std::unique_ptr<Layer> make_retrieval_loss(const LossConfig& loss, const Origins& origins, size_t index,
                                           Graph& graph) {
  Retrieval& retrieval = graph.retrievals[index];
  const std::string key = "model.losses." + loss.name;
  const Shape query = graph.values[retrieval.query].shape,
              candidate = graph.values[retrieval.candidate].shape;
  if (retrieval.has_tower() && candidate.is_sequence()) {
    throw InputError("{} is {}, which is {}, but a candidate is a vector. Pool it first.",
                     locate(origins, key + ".candidate"), loss.candidate, graph.describe(candidate));
  }
  if (query.width != candidate.width) {
    throw InputError(
        "{} is {}, which is {}, but the candidates have the width {}. Add a linear layer of that width.",
        locate(origins, key + ".head"), loss.heads[0], graph.describe(query), candidate.width);
  }
  if (!retrieval.has_tower() && query.is_sequence()) {  // no position would answer more targets
    const int64_t stacked = graph.stack_length(query.sequence);
    graph.features[retrieval.targets].max_length =
        stacked > 0 ? stacked : graph.features[query.sequence].max_length;
  }
  retrieval.negatives = {.offset = graph.gradient_count,
                         .rows = retrieval.shared_negatives,
                         .columns = query.width,
                         .stride = padded(query.width)};
  graph.gradient_count += round_up(retrieval.shared_negatives * padded(query.width), kTensorAlignment);
  return std::make_unique<RetrievalLoss>(loss, index, graph);
}

}  // namespace embtrain

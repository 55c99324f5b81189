#include "lib/engine/trainer.h"

#include "lib/base/stopwatch.h"
#include "lib/engine/gradient_file.h"

namespace embtrain {
namespace {

std::vector<std::string> label_names(const Config& config) {
  std::vector<std::string> names;
  for (const LabelRequest& label : make_read_request(config, ReadPurpose::train).labels)
    names.push_back(label.name);
  return names;
}

}  // namespace

Trainer::Trainer(Model& model, const Config& config)
    : model_(model),
      config_(config),
      losses_(model.devices.device, model.devices.dense_ops, config.model.losses, config.origins, model.graph,
              label_names(config), model.plan.micro_batch_size),
      dense_gradients_(model.devices, model.plan, model.graph.gradient_count),
      table_optimizer_(model.devices, config.model.tables, config.optimizer, model.plan, model.shards),
      monitor_(model, config.model),
      lookup_trial_(config.runtime.tile_lookup),
      constant_loss_(config) {
  for (size_t i = 0; i < model.graph.retrievals.size(); ++i) {
    if (model.graph.retrievals[i].shared_negatives > 0) negatives_.emplace_back(model, config, i);
  }
  const Device& device = model.devices.device;
  if (!device.is_host()) return;
  const Tiles tiles = choose_tiles(config.model, model.graph, model.program, model.plan.block_size,
                                   model.plan.micro_batch_size, device.threads());
  if (tiles.blocks > 0) tiled_.emplace(model, config, label_names(config), monitor_, tiles);
}

void Trainer::step(Pipeline& pipeline, const StepOptions& options) {
  const AbandonOnThrow guard(model_.devices.world);
  const Profiler::Scope scope(model_.profiler, Stage::step);
  const BatchPlace first = pipeline.current().batch.place;
  const Stopwatch clock;
  monitor_.begin_step();
  model_.keyed.begin(true);
  for (SharedNegatives& negatives : negatives_)
    model_.profiler.time(Stage::lookup,
                         [&] { table_optimizer_.add_micro_batch(negatives.look_up(first.step)); });
  for (int micro_batch = 0; micro_batch < first.micro_batches; ++micro_batch) {
    if (options.counts_labels) constant_loss_.add(pipeline.current().batch);
    accumulate(pipeline);
  }
  model_.profiler.time(Stage::update, [&] { update(options); });
  lookup_trial_.end_step(clock.seconds());
  pipeline.release();
  monitor_.end_step(first, options.measured,
                    options.measured ? measure_zero_shares(model_, config_) : ZeroShares(),
                    options.measured ? model_.keyed.figures() : std::vector<std::optional<KeyFigures>>());
}

void Trainer::accumulate(Pipeline& pipeline) {
  const MicroBatch& micro_batch = pipeline.current();
  if (micro_batch.batch.error) monitor_.fail_step(micro_batch.batch.error);
  const BatchPlace& place = micro_batch.batch.place;
  OutputDist& vectors = model_.output_dists.at(place.micro_batch);
  Profiler& profiler = model_.profiler;

  model_.start_forward(pipeline, vectors, tiled_ && lookup_trial_.in_tiles());
  if (model_.keyed.failure()) monitor_.fail_step(model_.keyed.failure());
  table_optimizer_.add_micro_batch(vectors.gradients());
  if (place.micro_batch + 1 == place.micro_batches)
    profiler.time(Stage::group, [&] { table_optimizer_.start_grouping(); });
  BlockSums sums = dense_gradients_.take(place);
  if (micro_batch.batch.error) sums.subtrees = {};  // its blocks have no samples
  retrievals_ = micro_batch.retrievals;
  for (const SharedNegatives& negatives : negatives_) negatives.describe(retrievals_[negatives.retrieval()]);
  const Training training{{place.step, place.first_sample}, dense_gradients_.data(), sums, retrievals_};
  tiled_ ? run_tiled(micro_batch, vectors, training) : run_whole(micro_batch, vectors, training);
  pipeline.advance();
}

// The layers that need no embeddings run while the vectors travel, and again while their gradients travel
// back.
void Trainer::run_whole(const MicroBatch& micro_batch, OutputDist& vectors, const Training& training) {
  const BatchPlace& place = micro_batch.batch.place;
  model_.finish_forward(micro_batch, vectors, model_.network, training);
  model_.profiler.time(Stage::dense_backward, [&] {
    try {
      losses_.differentiate(model_.network,
                            {micro_batch.labels, micro_batch.batch.labels.data(), place.samples,
                             place.samples, place.step_samples},
                            monitor_.loss_sums());
    } catch (const Failure&) {  // a plugin's
      monitor_.fail_step(std::current_exception());
    }
    model_.network.run(Phase::backward_top);
    vectors.start_backward();
    monitor_.check_micro_batch(micro_batch, vectors.vectors());
    model_.network.run(Phase::backward_bottom);
    vectors.finish_backward();
  });
}

// A profile counts the tiles' forward as backward too.
void Trainer::run_tiled(const MicroBatch& micro_batch, OutputDist& vectors, const Training& training) {
  model_.profiler.time(Stage::lookup, [&] { vectors.finish_forward(); });
  model_.profiler.time(Stage::dense_backward, [&] {
    tiled_->run(micro_batch, vectors, training);
    vectors.start_backward();
    monitor_.check_micro_batch(micro_batch, {});
    vectors.finish_backward();
  });
}

// Unless clipping or a gradient file needs every gradient first, fused tables are updated as they are
// summed, while the dense gradients travel. Shared negatives travel with those, so the tables then wait.
void Trainer::update(const StepOptions& options) {
  Parameters& dense = model_.parameters;
  const std::optional<double> clip_norm = config_.optimizer.clip_norm;
  const bool writes = !options.gradients_path.empty();
  const float* gradients = dense_gradients_.data();
  TableSummary* summaries = options.measured || clip_norm ? monitor_.table_summaries() : nullptr;

  monitor_.share_faults(dense_gradients_);
  dense_gradients_.start_sum();
  if (!negatives_.empty()) dense_gradients_.finish_sum();
  for (SharedNegatives& negatives : negatives_) negatives.return_gradient(dense_gradients_.data());
  table_optimizer_.sum(options.clock, {summaries, clip_norm || writes}, monitor_.control());
  if (negatives_.empty()) dense_gradients_.finish_sum();
  if (summaries != nullptr) monitor_.share_sums();
  if (options.measures_layers) monitor_.measure_layers(gradients);

  if (writes)
    write_gradients(options.gradients_path, model_, config_.model.tables, gradients, table_optimizer_);
  if (clip_norm) {
    model_.devices.dense_ops.set_clip_scale(gradients, dense.count(), summaries, config_.model.tables.size(),
                                            *clip_norm, monitor_.control());
  }
  dense.update(gradients, options.clock, monitor_.control());
  table_optimizer_.apply(options.clock, monitor_.control());
  model_.keyed.end_step(options.clock.step, monitor_.control());
}

}  // namespace embtrain

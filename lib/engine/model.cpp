#include "lib/engine/model.h"

#include "lib/base/error.h"

namespace embtrain {

Model::Model(const DeviceWorld& device_world, const Config& config, const Plan& sharding_plan, bool trains)
    : profiler(device_world),
      devices(profiler.devices()),
      plan(sharding_plan),
      graph(build_graph(config.model)),
      target{!devices.device.is_host(), config.train.precision},
      program(graph, target),
      routing(graph.features, config.model.tables, plan, devices.world.rank()),
      shards(plan.tables.size()),
      keyed(devices, config, plan, shards),
      parameters(devices.device, devices.dense_ops, graph,
                 trains ? std::optional<OptimizerSpec>(config.optimizer.dense) : std::nullopt,
                 config.train.seed, target.stores_bf16()),
      network(devices.device, devices.dense_ops, program, parameters, config.train.precision,
              config.train.seed, plan.micro_batch_size),
      precision(config.train.precision) {
  for (size_t i = 0; i < plan.tables.size(); ++i) {
    const TableConfig& table = config.model.tables[i];
    if (table.keyed) continue;
    fixed.emplace_back(devices.device, table, state_slots(table, config.optimizer), plan.tables[i].shards,
                       devices.world.rank(), config.train.seed);
    shards[i] = fixed.back().shard();
  }
  const int64_t micro_batches = trains ? plan.blocks_of(config.train.batch_size).micro_batches() : 1;
  for (int64_t micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    output_dists.emplace_back(devices, routing, &program, config.train.precision, plan.micro_batch_size);
  }
}

void Model::initialize_tables() {
  for (FixedStore& store : fixed) store.initialize();
}

std::vector<LiveTensor> Model::tensors() const {
  std::vector<LiveTensor> registry = fixed_tensors();
  for (const KeyedStore& store : keyed.stores()) store.register_for_saving(registry);
  return registry;
}

std::vector<LiveTensor> Model::fixed_tensors() const {
  std::vector<LiveTensor> registry;
  for (const FixedStore& store : fixed) store.register_tensors(registry);
  parameters.register_tensors(registry, plan.ranks);
  return registry;
}

void Model::start_forward(Pipeline& pipeline, OutputDist& output_dist, bool defers_lookups) {
  pipeline.share_next_counts();
  profiler.time(Stage::lookup, [&] {
    output_dist.place(pipeline.current().ids);
    keyed.resolve(output_dist);
    if (defers_lookups) output_dist.defer_lookups();
    output_dist.start_forward(shards);
  });
  pipeline.prefetch();
}

void Model::finish_forward(const MicroBatch& micro_batch, OutputDist& output_dist, Network& runner,
                           const std::optional<Training>& training) {
  runner.begin({micro_batch.dense, output_dist.pooled(), output_dist.vectors(),
                micro_batch.ids.sample_offsets(), micro_batch.ids.host_offsets()},
               training);
  profiler.time(Stage::dense_forward, [&] { runner.run(Phase::forward_bottom); });
  profiler.time(Stage::lookup, [&] { output_dist.finish_forward(); });
  profiler.time(Stage::dense_forward, [&] { runner.run(Phase::forward_top); });
}

void Model::infer(BatchStream& stream, const std::function<void(const Batch&, const Inference&)>& take) {
  const std::vector<int>& wanted = stream.request().outputs;
  if (wanted.empty()) return infer(stream, network, output_dists.front(), graph.heads.size(), take);
  const Program part(graph, target, wanted);
  Network runner(devices.device, devices.dense_ops, part, parameters, precision, 0, plan.micro_batch_size);
  OutputDist output_dist(devices, routing, &part, precision, plan.micro_batch_size);
  infer(stream, runner, output_dist, wanted.size(), take);
}

void Model::infer(BatchStream& stream, Network& runner, OutputDist& output_dist, size_t output_count,
                  const std::function<void(const Batch&, const Inference&)>& take) {
  std::vector<const float*> outputs(output_count);
  Pipeline pipeline(profiler, routing, stream, plan.micro_batch_size, 1);
  keyed.begin(false);
  while (!pipeline.done()) {
    const MicroBatch& micro_batch = pipeline.current();
    raise_together(micro_batch.batch, devices.world);
    const AbandonOnThrow guard(devices.world);
    start_forward(pipeline, output_dist);
    finish_forward(micro_batch, output_dist, runner, std::nullopt);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = runner.outputs(i);
    pipeline.advance();
    take(micro_batch.batch, {outputs, micro_batch.labels});
    pipeline.release();
  }
}

void raise_together(const Batch& batch, World& world) {
  int64_t failed = batch.error ? 1 : 0;
  world.all_reduce(&failed, 1, Reduction::max_i64, "the other ranks to read their data");
  if (failed == 0) return;
  std::string own;
  try {
    if (batch.error) std::rethrow_exception(batch.error);
  } catch (const InputError& error) {
    own = error.what();
  }
  for (const std::string& message : world.all_gather(own, "the other ranks' errors")) {
    if (!message.empty()) throw InputError("{}", message);
  }
}

}  // namespace embtrain

#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "lib/embedding/keyed_tables.h"
#include "lib/embedding/output_dist.h"
#include "lib/embedding/stores/fixed.h"
#include "lib/engine/pipeline.h"
#include "lib/nn/network.h"

namespace embtrain {

// A micro-batch's results, in device memory and valid on Stream::compute during the call.
struct Inference {
  // [samples or ids, width] for each of the request's outputs, or else the graph's heads: raw.
  std::span<const float* const> outputs;
  const float* labels = nullptr;  // [the stream's labels, samples]
};

// This rank's part of the model, and the way forward through it. The config and the plan outlive it.
class Model {
 public:
  // Unless `trains`, there is room for one micro-batch, and the dense network has weights only.
  Model(const DeviceWorld& device_world, const Config& config, const Plan& sharding_plan, bool trains);

  // Gives the tables their initial weights, unless a checkpoint is to fill them.
  void initialize_tables();
  // Collective. Weights and optimizer state, for saving. It sorts the keyed tables' keys.
  std::vector<LiveTensor> tensors() const;
  // Those that are not of keyed tables.
  std::vector<LiveTensor> fixed_tensors() const;

  // The lookup of the pipeline's current micro-batch, into the given room. See OutputDist::defer_lookups.
  void start_forward(Pipeline& pipeline, OutputDist& output_dist, bool defers_lookups = false);
  void finish_forward(const MicroBatch& micro_batch, OutputDist& output_dist, Network& runner,
                      const std::optional<Training>& training);

  // Collective. Calls `take` for every batch of the stream, empty ones too. The stream's micro-batch size is
  // at most the plan's. Bad data throws the same InputError on every rank and leaves the job usable. No
  // ids are on their way during a call, so it may look up rows of its own.
  void infer(BatchStream& stream, const std::function<void(const Batch&, const Inference&)>& take);

  Profiler profiler;
  const DeviceWorld devices;
  const Plan& plan;
  const Graph graph;
  const ProgramTarget target;
  const Program program;
  const ShardRouting routing;
  std::vector<TableShard> shards;  // by table
  std::vector<FixedStore> fixed;
  KeyedTables keyed;
  Parameters parameters;
  Network network;
  std::vector<OutputDist> output_dists;  // for each micro-batch of a step
  const Precision precision;

 private:
  void infer(BatchStream& stream, Network& runner, OutputDist& output_dist, size_t output_count,
             const std::function<void(const Batch&, const Inference&)>& take);
};

// Collective. If any rank's batch carries an error, throws the first on every rank.
void raise_together(const Batch& batch, World& world);

}  // namespace embtrain

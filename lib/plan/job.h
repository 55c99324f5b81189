#pragma once

#include <cstdint>
#include <vector>

#include "lib/config/config.h"
#include "lib/data/statistics.h"
#include "lib/data/step_blocks.h"
#include "lib/nn/program.h"
#include "lib/plan/cluster.h"
#include "lib/plan/cost.h"
#include "lib/plan/tiles.h"

namespace embtrain {

// A resolved config on a cluster, with what every estimate needs. The arguments outlive it.
struct Job {
  Job(const Config& resolved, const Cluster& hardware, const DataStatistics& data);

  const Config& config;
  const Cluster& cluster;
  const DataStatistics& statistics;
  Graph graph;
  Program program;
  Profile speed;  // sustained
  int ranks, ranks_per_node, nodes;
  int64_t block_size;
  int64_t share;  // the most samples of a step that one rank takes

  bool on_gpu() const { return cluster.device == DeviceType::cuda; }
  int64_t micro_batches(int64_t micro_batch_size) const { return blocks(micro_batch_size).micro_batches(); }

  // If a micro-batch smaller than a block is all that fits, the block shrinks to it.
  StepBlocks blocks(int64_t micro_batch_size) const {
    return {config.train.batch_size, std::min(block_size, micro_batch_size), ranks, micro_batch_size};
  }

  Tiles tiles(int64_t micro_batch_size) const;

  // On average, after max_length.
  double ids_per_sample(const Feature& feature) const;
  // Those that are looked up: a sequence's repeats within a block are mostly left out.
  double sent_ids_per_sample(const Feature& feature) const;
  // The memory of an exchanged value that leaves its rank, in floats. A CPU has each bf16 value twice.
  double exchanged_value_floats() const;
  // An operation's work for each sample.
  Work work_of(const Operation& operation) const;

  // The memory behind a buffer that grows with the batch. Its spare room costs a CPU nothing, since pages
  // that are never touched are never mapped.
  double buffer_bytes(double words) const;

  // The time for a rank to send `bytes` to each other rank.
  void add_exchange(double bytes, Cost& cost) const;
  double collective_latency() const;
  double latency_of(Round round, int64_t micro_batches) const;
};

// What a rank pays whichever way the tables are cut: the network, its own samples' ids and vectors, the
// reader.
Cost fixed_cost(const Job& job, int64_t micro_batch_size);

// One thread's time to read a rank's share of a step.
double reading_seconds(const Job& job);
// As asked, or as many as a step of this length needs.
int reader_threads(const Job& job, double step_seconds);

}  // namespace embtrain

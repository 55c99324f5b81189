#include "lib/plan/job.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/buffer.h"
#include "lib/data/power_law.h"
#include "lib/data/repeats.h"
#include "lib/data/request.h"
#include "lib/plan/block_size.h"

namespace embtrain {
namespace {

double hops(int peers) { return std::bit_width(peers - 1U); }

}  // namespace

Job::Job(const Config& resolved, const Cluster& hardware, const DataStatistics& data)
    : config(resolved),
      cluster(hardware),
      statistics(data),
      graph(build_graph(config.model)),
      program(graph, {on_gpu(), config.train.precision}),
      speed(sustained(cluster.profile, cluster.threads)),
      ranks(cluster.ranks),
      ranks_per_node(std::min(cluster.ranks_per_node, ranks)),
      nodes(static_cast<int>(divide_up(ranks, ranks_per_node))),
      block_size(choose_block_size(config, ranks)),
      share(std::min(blocks(block_size).share() * block_size, config.train.batch_size)) {}

Tiles Job::tiles(int64_t micro_batch_size) const {
  if (on_gpu()) return {};
  return choose_tiles(config.model, graph, program, blocks(micro_batch_size).block_size, micro_batch_size,
                      cluster.threads);
}

double Job::ids_per_sample(const Feature& feature) const {
  const double ids =
      statistics.features.at({config.model.tables[feature.table].name, feature.name}).ids_per_sample;
  return feature.max_length > 0 ? std::min<double>(ids, feature.max_length) : ids;
}

double Job::sent_ids_per_sample(const Feature& feature) const {
  const TableConfig& table = config.model.tables[feature.table];
  const double ids = ids_per_sample(feature);
  if (!feature.is_sequence() || !joins_repeats(table)) return ids;
  const PowerLaw law(table.rows, statistics.features.at({table.name, feature.name}).skew);
  return std::max(law.expected_distinct(ids * block_size) / block_size, ids / kMostRepeats);
}

double Job::exchanged_value_floats() const {
  return config.train.precision != Precision::bf16 ? 1 : on_gpu() ? 0.5 : 1.5;
}

Work Job::work_of(const Operation& operation) const {
  const int sequence = program.sequence_of(operation);
  const double rows = sequence == kVector                ? 1
                      : graph.stack_length(sequence) > 0 ? graph.stack_length(sequence)
                                                         : ids_per_sample(graph.features[sequence]);
  const Work& work = operation.work;
  return {rows * work.products, rows * (work.flops + rows * work.pair_flops), rows * work.floats};
}

double Job::buffer_bytes(double words) const {
  // All tables share each buffer, so only the part of its headroom that is in proportion counts.
  constexpr size_t kMany = size_t{1} << 40;
  constexpr double kHeadroom = static_cast<double>(Buffer<float>::with_headroom(kMany)) / kMany;
  return words * sizeof(float) * (on_gpu() ? kHeadroom : 1);
}

void Job::add_exchange(double bytes, Cost& cost) const {
  cost[TimeItem::node_exchange] += bytes * (ranks_per_node - 1) / speed.node.bandwidth;
  cost[TimeItem::network_exchange] += bytes * (ranks - ranks_per_node) / speed.network.bandwidth;
}

double Job::collective_latency() const {
  return hops(ranks_per_node) * speed.node.latency + hops(nodes) * speed.network.latency;
}

double Job::latency_of(Round round, int64_t micro_batches) const {
  if (round == Round::row_statistics) return collective_latency();
  if (round == Round::relay) return 2 * hops(ranks_per_node) * speed.node.latency * micro_batches;
  return 4 * collective_latency() * micro_batches;  // counts, ids, vectors, gradients
}

}  // namespace embtrain

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/dense_ops.h"
#include "lib/data/batch_stream.h"
#include "lib/data/request.h"
#include "lib/nn/arena.h"
#include "lib/plan/gradient_slots.h"
#include "lib/plan/job.h"
#include "lib/plan/sizes.h"

namespace embtrain {
namespace {

constexpr double kMebibyte = 1 << 20;

// Measured on a CPU. For a GPU's context, cuBLASLt and NCCL, a share of its memory is set aside.
double runtime_bytes(const Job& job) {
  if (job.on_gpu()) return 0.05 * job.cluster.memory;
  return (job.ranks > 1 ? 40 : 30) * kMebibyte;
}

const FeatureStatistics& statistics_of(const Job& job, const Feature& feature) {
  return job.statistics.features.at({job.config.model.tables[feature.table].name, feature.name});
}

double words_per_sample(const Job& job, const Feature& feature) {
  const FeatureStatistics& bags = statistics_of(job, feature);
  const int id_words = job.config.model.tables[feature.table].keyed ? 2 : 1;
  return bags.ids_per_sample * (id_words + (bags.has_weights ? 1 : 0)) +
         (bags.longest_bag > bags.ids_per_sample ? 1 : 0);
}

double matrix_flops(const Job& job) {
  const Precision precision = job.config.train.precision;
  if (precision == Precision::fp32) return job.speed.fp32_flops;
  return precision == Precision::tf32 ? job.speed.tf32_flops : job.speed.bf16_flops;
}

// Each micro-batch also streams the weights.
double network_seconds(const Job& job, int64_t micro_batches) {
  constexpr double kLaunchesOfOperation = 2, kOtherLaunches = 10;
  const Profile& speed = job.speed;
  double sample_seconds = 0;
  for (const Operation& operation : job.program.operations) {
    const Work work = job.work_of(operation);
    sample_seconds += work.products / matrix_flops(job) + work.flops / speed.fp32_flops +
                      work.floats * sizeof(float) / speed.stream_bandwidth;
  }
  const double launches = kLaunchesOfOperation * std::ssize(job.program.operations) + kOtherLaunches;
  const double weight_bytes = static_cast<double>(job.graph.parameter_count) * sizeof(float);
  return job.share * sample_seconds +
         micro_batches * (weight_bytes / speed.stream_bandwidth + launches * speed.launch_seconds);
}

// An arena has room for longer sequences. On a CPU that is resident only where it lies between small buffers.
double activation_bytes(const Job& job, int64_t micro_batch_size, bool counts_headroom) {
  std::vector<int64_t> ids;
  for (const Feature& feature : job.graph.features) {
    const int64_t expected = std::llround(job.ids_per_sample(feature) * micro_batch_size);
    ids.push_back(counts_headroom ? ids_with_headroom(expected) : expected);
  }
  for (const int64_t length : job.graph.stack_lengths) ids.push_back(length * micro_batch_size);
  return 1.0 * plan_arena(job.program.buffers, micro_batch_size, ids).floats * sizeof(float);
}

// A GPU keeps a layer's gradient for each block of a subtree, and reads them back to join them. A CPU joins
// the lower levels of the tree in registers, and has a spare gradient for each upper one but the first.
void add_block_gradients(const Job& job, const StepBlocks& step, Cost& cost) {
  constexpr int64_t kSamplesInRegisters = 256;
  double largest = 0;
  for (const DenseTensor& tensor : job.graph.tensors())
    largest = std::max(largest, 1.0 * tensor.rows * tensor.stride * sizeof(float));
  const int64_t blocks = std::min(divide_up(step.micro_batch_size, step.block_size), kMostSubtreeBlocks);
  if (job.on_gpu()) {
    cost[MemoryItem::workspace] += job.buffer_bytes(blocks * largest / sizeof(float));
    cost[TimeItem::dense] +=
        2.0 * step.share() * job.graph.gradient_count * sizeof(float) / job.speed.stream_bandwidth;
  } else if (job.cluster.threads == 1) {  // the tiles of several threads are small
    const auto passes = static_cast<uint64_t>(divide_up(blocks * step.block_size, kSamplesInRegisters));
    cost[MemoryItem::workspace] += largest * std::max<int>(std::bit_width(passes) - 2, 0);
  }
}

// Each rank gets its slice of every other's subtrees, and sends back that slice of the total.
void add_dense_sum(const Job& job, const StepBlocks& step, Cost& cost) {
  const double weights = static_cast<double>(job.graph.gradient_count) * sizeof(float);
  int slots = 1;
  double roots = 0;
  for (int rank = 0; rank < job.ranks; ++rank) {
    slots = std::max(slots, gradient_slots(step, rank));
    roots += std::ssize(roots_of(step, rank));
  }
  cost[MemoryItem::dense] += (slots - 1) * weights;
  if (job.ranks == 1) return;
  const double slice = weights / job.ranks, received = roots * slice * (job.ranks - 1) / job.ranks;
  cost[MemoryItem::exchange] += job.buffer_bytes(received / sizeof(float));
  job.add_exchange((roots / job.ranks + 1) * slice, cost);
  cost[TimeItem::latency] = 2 * job.collective_latency();
}

// With tiles, only evaluation touches the activations of a whole micro-batch.
void add_activations(const Job& job, const StepBlocks& step, Cost& cost) {
  const int threads = job.cluster.threads;
  const Tiles tiles = job.tiles(step.micro_batch_size);
  if (tiles.blocks == 0 || job.statistics.eval_samples > 0)
    cost[MemoryItem::activations] = activation_bytes(job, step.micro_batch_size, job.on_gpu());
  if (tiles.blocks == 0) return add_block_gradients(job, step, cost);
  cost[MemoryItem::activations] += threads * activation_bytes(job, tiles.blocks * step.block_size, true);
  cost[MemoryItem::workspace] += 1.0 * (threads * tiles.stack_slots(threads) + tiles.most_tasks(threads)) *
                                 job.graph.gradient_count * sizeof(float);
}

void add_network(const Job& job, int64_t micro_batch_size, Cost& cost) {
  const double weights = static_cast<double>(job.graph.parameter_count) * sizeof(float);
  cost[MemoryItem::dense] = weights * (2 + std::ssize(job.config.optimizer.dense.slots()));
  if (job.program.stores_bf16) cost[MemoryItem::dense] += weights / 2;
  cost[TimeItem::dense] = network_seconds(job, job.micro_batches(micro_batch_size)) +
                          cost[MemoryItem::dense] / job.speed.stream_bandwidth;
  add_activations(job, job.blocks(micro_batch_size), cost);
  add_dense_sum(job, job.blocks(micro_batch_size), cost);
}

// Each rank holds all shared negatives and their gradient, and looks up and updates its share of them.
void add_negatives(const Job& job, Cost& cost) {
  constexpr double kPasses = 8;
  for (const Retrieval& retrieval : job.graph.retrievals) {
    const double bytes = 1.0 * retrieval.shared_negatives * retrieval.negatives.stride * sizeof(float);
    cost[MemoryItem::dense] += 2 * bytes + retrieval.shared_negatives * sizeof(uint64_t);
    // A shard may be asked for all of them.
    cost[MemoryItem::exchange] +=
        job.buffer_bytes(bytes / sizeof(float) * (job.ranks > 1 ? 1 + 2.0 / job.ranks : 1));
    cost[TimeItem::lookup] += kPasses * bytes / job.ranks / job.speed.stream_bandwidth;
    job.add_exchange(bytes / job.ranks, cost);
  }
}

void add_vectors(const Job& job, int64_t micro_batch_size, Cost& cost) {
  const auto micro_batches = static_cast<double>(job.micro_batches(micro_batch_size));
  const bool is_bf16 = job.program.stores_bf16;
  double sequences = 0, input_words = padded(job.graph.dense_width) + std::ssize(job.config.model.losses);
  for (size_t i = 0; i < job.graph.features.size(); ++i) {
    const Feature& feature = job.graph.features[i];
    const auto floats = [&](double ids) {
      return micro_batches * sequence_floats(feature, std::llround(ids * micro_batch_size), is_bf16);
    };
    sequences += floats(job.ids_per_sample(feature));
    if (!feature.is_sequence() || !joins_repeats(job.config.model.tables[feature.table])) continue;
    sequences += floats(job.sent_ids_per_sample(feature));
    input_words += words_per_sample(job, feature);  // the chains of places; the table counts the sent ids
  }
  const double pooled =
      micro_batches * micro_batch_size * padded(job.program.pooled_width) * (is_bf16 ? 2 : 4);
  const double inputs = (micro_batches + kMicroBatchesAhead) * micro_batch_size * input_words;
  cost[MemoryItem::accumulation] = pooled + inputs * sizeof(float) + job.buffer_bytes(sequences);
  // The gradients are checked once.
  cost[TimeItem::lookup] = (pooled + sequences * sizeof(float)) / job.speed.stream_bandwidth;
}

// A step keeps each micro-batch's lists and its buffers' least sizes, which matters if they are many and
// small. The bytes are measured. Lists double as they grow.
double bookkeeping_bytes(const Job& job, int64_t micro_batch_size) {
  constexpr double kAlone = 8700, kOfFeature = 800, kOfExchange = 11000, kOfRank = 1000;
  const double each = kAlone + kOfFeature * std::bit_ceil(job.graph.features.size()) +
                      (job.ranks > 1 ? kOfExchange + kOfRank * job.ranks : 0);
  return (job.micro_batches(micro_batch_size) - 1) * each;
}

// While the run evaluates, each bce loss has a histogram. A retrieval loss has its queries, a tile of scores,
// and a piece of the catalogue at each stage of its way.
double evaluation_bytes(const Job& job) {
  if (job.statistics.eval_samples == 0) return 0;
  double rankings = 0;
  for (const Retrieval& retrieval : job.graph.retrievals) {
    const int64_t width = retrieval.negatives.columns;
    const int64_t samples = divide_up(job.statistics.eval_samples, job.ranks);
    const int64_t top = std::ranges::max(job.config.model.losses[retrieval.loss].top);
    const int64_t piece = retrieval.has_tower() ? candidates_in_piece(width)
                                                : std::min(candidates_in_piece(width), retrieval.end_row);
    rankings += std::min(kWaitingQueryBytes, samples * ranked_query_bytes(width, top + 1)) +
                job.buffer_bytes(std::min(queries_at_once(job.on_gpu()), samples) * kRankedTile +
                                 3.0 * piece * padded(width));
  }
  const auto histograms = std::ranges::count(job.config.model.losses, LossType::bce, &LossConfig::type);
  return rankings + 1.0 * histograms * score_bin_capacity(job.statistics.eval_samples) * sizeof(ScoreBin);
}

double words_per_sample(const Job& job) {
  double words = job.graph.dense_width + std::ssize(job.config.model.losses);
  for (const Feature& feature : job.graph.features) words += words_per_sample(job, feature);
  return words;
}

// What a batch has beside its upload.
double host_words_per_sample(const Job& job) {
  double words = std::ssize(job.config.model.losses);
  for (const Feature& feature : job.graph.features) {
    if (feature.is_sequence() || job.config.model.tables[feature.table].unknown_rate > 0)
      words += words_per_sample(job, feature);
  }
  return words;
}

StreamOptions stream_options(const Job& job, int64_t micro_batch_size) {
  return {.batch_size = job.config.train.batch_size,
          .shuffle = job.config.data.shuffle,
          .shuffle_window = job.config.data.shuffle_window,
          .ranks = job.ranks,
          .micro_batch_size = micro_batch_size,
          .threads = job.config.runtime.reader_threads.value_or(1)};
}

double reader_bytes(const Job& job, int64_t micro_batch_size) {
  const int64_t samples =
      job.statistics.samples > 0 ? job.statistics.samples : job.config.data.shuffle_window;
  const StreamOptions options = stream_options(job, micro_batch_size);
  // The uploads that the step has taken count as accumulation. The ring's have padded dense features.
  const int64_t batches = job.micro_batches(micro_batch_size) + kMicroBatchesAhead + kBatchesAhead;
  const int64_t padding = padded(job.graph.dense_width) - job.graph.dense_width;
  return (samples_in_memory(options, samples) * words_per_sample(job) +
          micro_batch_size * (batches * host_words_per_sample(job) + 1.0 * kBatchesAhead * padding)) *
         sizeof(float);
}

}  // namespace

double reading_seconds(const Job& job) { return job.share * words_per_sample(job) / job.speed.read_rate; }

int reader_threads(const Job& job, double step_seconds) {
  return job.config.runtime.reader_threads.value_or(automatic_reader_threads(
      stream_options(job, 0), job.on_gpu(), reading_seconds(job) / step_seconds, job.cluster.host_cores));
}

Cost fixed_cost(const Job& job, int64_t micro_batch_size) {
  Cost cost;
  add_network(job, micro_batch_size, cost);
  add_vectors(job, micro_batch_size, cost);
  add_negatives(job, cost);
  cost[MemoryItem::workspace] += evaluation_bytes(job);
  cost[MemoryItem::runtime] = runtime_bytes(job);
  if (job.on_gpu()) return cost;
  cost[MemoryItem::accumulation] += bookkeeping_bytes(job, micro_batch_size);
  cost[MemoryItem::reader] = reader_bytes(job, micro_batch_size);
  cost[TimeItem::reading] = reading_seconds(job);
  return cost;
}

}  // namespace embtrain

#include "lib/run/dry_run.h"

#include <algorithm>

#include "kernels/backend.h"
#include "lib/base/error.h"
#include "lib/base/files.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/data/resolve.h"
#include "lib/plan/block_size.h"
#include "lib/plan/planner.h"
#include "lib/plan/report.h"

namespace embtrain {
namespace {

// True if some pattern names a file. The data is then read as for training, and must all be there.
bool is_at_hand(const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, names_a_file);
}

// Evaluation data that is not here counts as plenty.
DataStatistics with_evaluation(DataStatistics statistics, const Config& config, const Dataset* eval) {
  if (!config.data.eval.empty()) statistics.eval_samples = eval != nullptr ? eval->samples() : INT32_MAX;
  return statistics;
}

DataStatistics resolve(Config& config, World& world) {
  if (!is_at_hand(config.data.train)) {
    note("data.train ({}) is not here, so the plan rests on the config's rows and hints.",
         join(config.data.train));
    resolve_config_without_data(config);
    return with_evaluation(statistics_from_hints(config), config, nullptr);
  }
  const Dataset train(config.data.train);
  if (config.data.evaluates_next()) {
    resolve_config(config, train, nullptr, world);
    DataStatistics statistics = sample_statistics(config, train);
    statistics.eval_samples = train.largest_file_samples();
    return statistics;
  }
  std::optional<Dataset> eval;
  if (is_at_hand(config.data.eval)) eval.emplace(config.data.eval);
  if (!eval && !config.data.eval.empty())
    note("data.eval ({}) is not here, so its ids do not count towards `rows: auto`.", join(config.data.eval));
  resolve_config(config, train, eval ? &*eval : nullptr, world);
  return with_evaluation(sample_statistics(config, train), config, eval ? &*eval : nullptr);
}

DeviceType choose_device(const Config& config, const DryRunRequest& request) {
  if (request.measured) return request.measured->device;
  if (config.runtime.device) return *config.runtime.device;
  if (!config.runtime.profile.empty()) return load_profile(config.runtime.profile).device;
  return survey_gpus().count > 0 ? DeviceType::cuda : DeviceType::cpu;
}

// Each figure comes from the flags or the config, else from a profile that was asked for, else from this
// machine. A machine without a GPU stands in for the default profile's.
Cluster describe_cluster(const Config& config, const DryRunRequest& request) {
  const RuntimeConfig& runtime = config.runtime;
  Cluster cluster{.ranks = request.ranks, .device = choose_device(config, request)};
  const bool asks_gpu = cluster.device == DeviceType::cuda && runtime.profile.empty();
  const int gpus = asks_gpu ? survey_gpus().count : 0;
  const GpuInfo gpu = gpus > 0 ? describe_gpu(0) : GpuInfo{};
  cluster.profile = request.measured ? *request.measured : choose_profile(config, cluster.device, gpu.name);

  const int unpinned = gpus > 0 ? gpus : cluster.profile.ranks_per_node;
  const int on_host = unpinned > 0 ? std::min(unpinned, request.ranks) : request.ranks;
  cluster.ranks_per_node = runtime.ranks_per_node.value_or(unpinned > 0 ? unpinned : kMostRanksTried);
  const int sharers = std::min(cluster.ranks_per_node, on_host);
  if (cluster.device == DeviceType::cpu)
    cluster.threads = runtime.threads.value_or(std::max(1, request.cores / sharers));
  cluster.memory = runtime.memory.value_or(gpus > 0 ? gpu.total_bytes : cluster.profile.memory);
  if (cluster.memory == 0) {
    cluster.memory = host_memory_limit() / sharers;
    cluster.pools_memory = sharers == request.ranks;
  }
  return cluster;
}

// With these pins the planner has no choice left.
void pin(const Job& job, const Plan& plan, Config& config) {
  config.sharding = {.fallback = {ShardingType::table_wise, Kernel::fused}};
  for (size_t i = 0; i < plan.tables.size(); ++i) {
    const TablePlan& table = plan.tables[i];
    ShardingChoice& choice =
        config.sharding.tables[job.config.model.tables[i].name] = {table.type, table.kernel};
    if (plan.ranks == 1 || table.is_replicated()) continue;
    for (const Shard& shard : table.shards) choice.ranks.push_back(shard.rank);
  }
  if (job.nodes > 1) config.runtime.ranks_per_node = plan.ranks_per_node;
  if (job.micro_batches(plan.micro_batch_size) > 1) config.runtime.micro_batch_size = plan.micro_batch_size;
}

}  // namespace

std::string dry_run(const Config& config, const RuntimeConfig& runtime, const DryRunRequest& request,
                    World& world) {
  Config resolved = config;
  const DataStatistics statistics = resolve(resolved, world);
  // What was assumed in place of the data must not end up in a config that will meet the data.
  Config written = statistics.samples > 0 ? resolved : config;
  if (!request.out.empty() && written.model.tables_from_data && !written.model.tables.empty()) {
    throw InputError(
        "--out cannot keep the tables that the data would add to those named by --set. List all tables under "
        "model.tables, or plan where the data is.");
  }
  if (!config.optimizer.schedule.decay_steps) written.optimizer.schedule.decay_steps.reset();
  resolved.runtime = runtime;

  Cluster cluster = describe_cluster(resolved, request);
  const std::optional<int> fewest =
      request.find_fewest_ranks ? fewest_ranks(resolved, cluster, statistics) : std::nullopt;
  if (request.find_fewest_ranks && !fewest) note("no number of ranks up to {} is enough.", kMostRanksTried);
  cluster.ranks = fewest.value_or(cluster.ranks);
  const Plan plan = make_plan(resolved, cluster, statistics);
  const Job job(resolved, cluster, statistics);
  note_block_size(resolved, plan);
  warn_of_missing_tiles(resolved, job.tiles(plan.micro_batch_size));
  note_large_catalogues(job.graph, resolved);

  if (!request.out.empty() && world.is_first()) {
    pin(job, plan, written);
    write_text_file(request.out, to_yaml(written));
  }
  if (request.json) return plan_as_json(job, plan, fewest);
  return (fewest ? fmt::format("The fewest ranks on which the model fits: {}\n\n", *fewest) : "") +
         plan_as_text(job, plan);
}

}  // namespace embtrain

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/config/model_config.h"
#include "lib/config/optimizer_config.h"

// The config as typed structs, each with the table of its keys. load_config() leaves open what only the data
// can tell; resolve_config() in lib/data/resolve.h fills that in, and all later code takes a resolved config.
namespace embtrain {

enum class ShardingType : uint8_t { data_parallel, table_wise, row_wise, column_wise, table_row_wise, grid };
enum class Kernel : uint8_t { fused, dense };
enum class DeviceType : uint8_t { cpu, cuda };
enum class TileLookup : uint8_t { all, none };

constexpr auto names_of(Precision) { return name_list("fp32", "tf32", "bf16"); }
constexpr auto names_of(ShardingType) {
  return name_list("data_parallel", "table_wise", "row_wise", "column_wise", "table_row_wise", "grid");
}
constexpr auto names_of(Kernel) { return name_list("fused", "dense"); }
constexpr auto names_of(DeviceType) { return name_list("cpu", "cuda"); }
constexpr auto names_of(TileLookup) { return name_list("all", "none"); }

// The forms of MetricChoice and Interval.
struct MetricName {};
struct StepsOrTime {};

struct DataConfig {
  std::vector<std::string> train, eval, candidates;  // files and globs, as written
  bool in_order = false;
  bool shuffle = true;
  int64_t shuffle_window = 262144;

  void keys(auto& key) {
    key("train", train, ListOf{Text{}},
        "HDF5 files: a path, a glob or a list. A glob's files are ordered by name, `day_2` before `day_10`")
        .required("an HDF5 file, a glob or a list of them");
    key("eval", eval, ListOf{Text{}},
        "Files to evaluate on, in the same forms. With `in_order`, `next` evaluates each training file "
        "before it is trained on")
        .by_default("none")
        .written_if(!eval.empty())
        .may_change();
    key("candidates", candidates, ListOf{Text{}},
        "For a retrieval loss with `candidate`: files with a sample for each item that evaluation and "
        "`recommend` rank")
        .by_default("none")
        .written_if(!candidates.empty())
        .may_change();
    key("in_order", in_order, Flag{},
        "Trains each file once, one after another, and lets `--resume` take files that were added at the "
        "end");
    key("shuffle", shuffle, Flag{}, "A new order in each epoch, the same on any number of ranks");
    key("shuffle_window", shuffle_window, Count{1, kMaxBatchSize},
        "Samples that are mixed at a time, over all ranks. Larger mixes better. The default is halved until "
        "it takes under 96 MiB");
  }

  bool evaluates_next() const { return in_order && eval.size() == 1 && eval[0] == "next"; }
  bool has_eval_files() const { return !eval.empty() && !evaluates_next(); }
};

// Written LOSS.METRIC, such as click.auc. If there is one loss, complete_config() fills it in.
struct MetricChoice {
  std::string loss, metric;
};

struct EarlyStopping {
  MetricChoice metric;
  int64_t patience = 3;
  double min_delta = 0;

  void keys(auto& key) {
    key("metric", metric, MetricName{}, "`LOSS.METRIC`, such as `click.auc`; with one loss, `auc` will do")
        .required("LOSS.METRIC, such as click.auc");
    key("patience", patience, Count{1, kMaxSteps},
        "Evaluations in a row without improvement that end the run");
    key("min_delta", min_delta, kNonNegative, "An improvement counts if it is larger than this");
  }
};

struct TrainConfig {
  int64_t batch_size = 0;
  std::optional<int64_t> block_size;
  int64_t resumed_block_size = 0;  // no key: it takes the place of the default
  int64_t epochs = 1;
  std::optional<int64_t> steps;
  uint64_t seed = 0;
  Precision precision = Precision::fp32;
  std::string warm_start;
  std::optional<EarlyStopping> early_stopping;

  void keys(auto& key) {
    key("batch_size", batch_size, Count{1, kMaxBatchSize},
        "Samples in one optimizer step, over all ranks. An epoch's last step may be shorter")
        .required("a whole number, such as 4096");
    key("block_size", block_size, Or{Count{1, kMaxBatchSize}},
        "Samples whose gradients are summed together, and which one rank takes at once; `auto` is a 64th of "
        "`batch_size`, at least 16")
        .may_change();
    key("epochs", epochs, Count{1, kMaxEpochs}, "Passes over the training data").may_change();
    key("steps", steps, Count{0, kMaxSteps},
        "The exact length of the run, in place of `epochs`. With 0 the initial model is saved")
        .may_change();
    key("seed", seed, Seed{}, "For initial weights, shuffling, dropout and rounding");
    key("precision", precision, choice_of<Precision>(),
        "Of matrix products: `tf32` (fp32 on a CPU) or `bf16`, which also rounds embedding vectors and their "
        "gradients, so that ranks exchange half the bytes");
    key("warm_start", warm_start, Text{},
        "A checkpoint or run folder whose weights and optimizer state begin this run");
    key("early_stopping", early_stopping, Section{},
        "Ends the run when a metric stops improving. Needs `data.eval`")
        .by_default("none");
  }
};

// What the user pinned; unset means auto.
struct ShardingChoice {
  std::optional<ShardingType> type;
  std::optional<Kernel> kernel;
  std::vector<int> ranks;
  bool frees_ranks = false;  // `ranks: auto` was given, perhaps to undo the default's

  void keys(auto& key) {
    key("type", type, Or{choice_of<ShardingType>()},
        "`data_parallel`, `table_wise`, `row_wise`, `column_wise`, `table_row_wise` or `grid`");
    key("kernel", kernel, Or{choice_of<Kernel>()},
        "`fused` never holds a gradient the size of the table; `dense` does");
    key("ranks", ranks, Or{ListOf{Count{0, kMaxRanks - 1}}},
        "The ranks that hold the table: one for `table_wise`, some of one node for `table_row_wise`, all for "
        "`data_parallel`. A job of one rank ignores it")
        .written_if(!ranks.empty() || frees_ranks);
  }
  void check(const YamlValue& section);
};

struct ShardingConfig {
  ShardingChoice fallback;
  std::map<std::string, ShardingChoice> tables;  // already laid over it

  void keys(auto& key) {
    key("default", fallback, Section{}, "For all tables");
    key("tables", tables, MapOf{Section{}, [this] { return fallback; }},
        "By table: changes some keys of `default`");
  }

  const ShardingChoice& of_table(const std::string& name) const {
    const auto found = tables.find(name);
    return found != tables.end() ? found->second : fallback;
  }
};

// Unset means auto.
struct RuntimeConfig {
  std::optional<DeviceType> device;
  std::optional<int> threads, reader_threads;
  std::optional<TileLookup> tile_lookup;
  std::optional<int64_t> micro_batch_size;
  std::optional<int> ranks_per_node;
  std::optional<int64_t> memory;  // bytes
  std::string profile;
  double timeout_seconds = 600;

  void keys(auto& key) {
    key("device", device, Or{choice_of<DeviceType>()}, "`cpu` or `cuda`; `auto` takes a GPU if there is one");
    key("threads", threads, Or{Count{1, kMaxThreads}},
        "For each rank; `auto` shares a node's cores among its ranks");
    key("reader_threads", reader_threads, Or{Count{1, kMaxThreads}},
        "That read data for each rank; `auto` is 1 on a CPU, and as many as a GPU needs");
    key("tile_lookup", tile_lookup, Or{choice_of<TileLookup>()},
        "Whether a CPU looks up `all` bags or `none` inside a small network's [tiles](training.md#tiles); "
        "`auto` times both");
    key("micro_batch_size", micro_batch_size, Or{Count{1, kMaxBatchSize}},
        "The most samples that a rank takes at once, in whole blocks. A step accumulates as many "
        "micro-batches as it needs");
    key("ranks_per_node", ranks_per_node, Or{Count{1, kMaxRanks}},
        "How many consecutive ranks count as a node; `auto` follows the hosts");
    key("memory", memory, Or{Bytes{}},
        "The limit for each rank; `auto` is its GPU's memory, or its share of the host's or container's");
    key("profile", profile, Or{Text{}},
        "The speeds that the planner assumes: a built-in profile's name, or a file from `plan --calibrate`")
        .written_if(!profile.empty());
    key("timeout", timeout_seconds, Time{}, "The longest that a rank waits for another before the job ends");
  }
};

struct Interval {
  std::optional<int64_t> steps;  // unset: by time
  double seconds = 0;
};

struct OutputConfig {
  std::string dir;
  int64_t log_every = 10;
  std::optional<int64_t> eval_every;  // unset: at each epoch's end
  Interval checkpoint_every{.seconds = 1800};
  int64_t keep_checkpoints = 3;
  std::optional<MetricChoice> keep_best;
  std::vector<int64_t> gradients;
  std::string group_by;

  void keys(auto& key) {
    key("dir", dir, Text{}, "The run's folder").required("the folder for the run, such as runs/first");
    key("log_every", log_every, Count{1, kMaxSteps},
        "Steps between lines of `metrics.jsonl`. The last step is logged too");
    key("eval_every", eval_every, Or{Count{1, kMaxSteps}, "epoch"},
        "Steps between evaluations. One follows the last step too");
    key("checkpoint_every", checkpoint_every, StepsOrTime{},
        "Steps or a time between checkpoints. One follows the last step too");
    key("keep_checkpoints", keep_checkpoints, Count{0, kMaxSteps},
        "How many of the newest stay; 0 writes none");
    key("keep_best", keep_best, MetricName{}, "Also keeps the checkpoint that is best by this `LOSS.METRIC`")
        .by_default("the early-stopping metric");
    key("gradients", gradients, ListOf{Count{1, kMaxSteps}},
        "Steps whose gradients are saved under `gradients/`");
    key("group_by", group_by, Text{},
        "The sparse feature whose first id groups the samples for `grouped_auc`");
  }
};

struct FeatureHint {
  double ids_per_sample = 1;
  double skew = 1;

  void keys(auto& key) {
    key("ids_per_sample", ids_per_sample, Bounds{0, kMaxIdsPerSample}, "The mean length of a bag");
    key("skew", skew, Bounds{0, 10}, "The exponent of the ids' power law; 0 is uniform");
  }
};

struct Hints {
  std::map<std::string, FeatureHint> features;
  std::map<std::string, int64_t> dense_widths;

  void keys(auto& key) {
    key("features", features, MapOf{Section{}}, "By sparse feature");
    key("dense_widths", dense_widths, MapOf{Count{1, kMaxWidth}}, "By dense feature, such as `{counts: 13}`")
        .by_default("1 each");
  }
};

struct Config {
  DataConfig data;
  ModelConfig model;
  OptimizerConfig optimizer;
  TrainConfig train;
  ShardingConfig sharding;
  RuntimeConfig runtime;
  OutputConfig output;
  Hints hints;
  Origins origins;

  void keys(auto& key) {
    key("data", data, Section{}, "The samples").required("given");
    key("model", model, Section{}, "Tables, the network and losses");
    key("optimizer", optimizer, Section{}, "How the weights are updated");
    key("train", train, Section{}, "The steps of the run").required("given");
    key("sharding", sharding, Section{}, "Where the tables lie").may_change();
    key("runtime", runtime, Section{}, "The hardware").may_change();
    key("output", output, Section{}, "What the run writes").required("given").may_change();
    key("hints", hints, Section{}, "What `plan` and `generate` assume when there is no data to look at")
        .written_if(!hints.features.empty() || !hints.dense_widths.empty())
        .may_change();
  }

  std::string locate(const std::string& key) const { return embtrain::locate(origins, key); }
};

// `overrides` are the KEY=VALUE of --set.
Config load_config(const std::string& path, std::span<const std::string> overrides);
Config parse_config(const std::string& text, const std::string& source,
                    std::span<const std::string> overrides);

// With every default written out. Parsing it gives the same config, but for the dense features' widths.
std::string to_yaml(const Config& config);

// The JSON Schema as a tree, with any map for a layer.
YamlNode config_schema();

// "KEY: A -> B" for each key that decides what is learned and differs. A decay_steps that `given` left to its
// default is free to differ.
std::vector<std::string> learning_differences(const Config& stored, const Config& given);

}  // namespace embtrain

#include "lib/config/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "lib/base/text.h"
#include "lib/config/names.h"
#include "lib/config/quantity.h"
#include "lib/config/sections.h"
#include "lib/config/shadowed.h"

namespace embtrain {
namespace {

std::vector<std::string> read_files(const YamlValue& value) {
  std::vector<std::string> files;
  for (const YamlValue& item : value.items()) files.push_back(item.nonempty_text());
  return files;
}

DataConfig read_data(const YamlValue& section) {
  section.allow_keys({"train", "eval", "shuffle", "shuffle_window"});
  DataConfig data{.train = read_files(section["train"]), .eval = read_files(section["eval"])};
  if (data.train.empty()) section["train"].refuse("an HDF5 file, a glob or a list of them");
  if (const YamlValue shuffle = section["shuffle"]) data.shuffle = shuffle.boolean();
  if (const YamlValue window = section["shuffle_window"])
    data.shuffle_window = window.integer(1, kMaxBatchSize);
  return data;
}

// The loss may be left out if there is only one; complete_config() fills it in.
MetricChoice read_metric(const YamlValue& value) {
  if (!value) value.refuse("LOSS.METRIC, such as click.auc");
  const std::string text = value.text();
  const size_t dot = text.rfind('.');
  if (dot == std::string::npos) return {.metric = lowercase(text)};
  return {.loss = text.substr(0, dot), .metric = lowercase(text.substr(dot + 1))};
}

EarlyStopping read_early_stopping(const YamlValue& section) {
  section.allow_keys({"metric", "patience", "min_delta"});
  EarlyStopping stopping{.metric = read_metric(section["metric"])};
  if (const YamlValue patience = section["patience"]) stopping.patience = patience.integer(1, kMaxSteps);
  if (const YamlValue delta = section["min_delta"]) stopping.min_delta = delta.number(kNonNegative);
  return stopping;
}

TrainConfig read_train(const YamlValue& section) {
  section.allow_keys({"batch_size", "epochs", "steps", "seed", "precision", "warm_start", "early_stopping"});
  TrainConfig train{.batch_size = section["batch_size"].integer(1, kMaxBatchSize)};
  if (const YamlValue epochs = section["epochs"]) train.epochs = epochs.integer(1, kMaxEpochs);
  if (const YamlValue steps = section["steps"]) train.steps = steps.integer(0, kMaxSteps);
  if (const YamlValue seed = section["seed"]) {
    const std::optional<uint64_t> value = parse_unsigned(seed.text());
    if (!value) seed.refuse("a whole number from 0 to 2^64 - 1");
    train.seed = *value;
  }
  read_choice(section["precision"], train.precision);
  if (const YamlValue start = section["warm_start"]) train.warm_start = start.nonempty_text();
  if (const YamlValue stopping = section["early_stopping"])
    train.early_stopping = read_early_stopping(stopping);
  return train;
}

std::vector<int> read_ranks(const YamlValue& list) {
  if (list.is("auto")) return {};
  std::vector<int> ranks;
  for (const YamlValue& item : list.items())
    ranks.push_back(static_cast<int>(item.integer(0, kMaxRanks - 1)));
  std::vector<int> sorted = ranks;
  std::ranges::sort(sorted);
  if (ranks.empty() || std::ranges::adjacent_find(sorted) != sorted.end()) {
    list.refuse("auto, or a list of different ranks");
  }
  return ranks;
}

ShardingChoice read_sharding_choice(const YamlValue& entry, ShardingChoice choice) {
  entry.allow_keys({"type", "kernel", "ranks"});
  read_choice(entry["type"], choice.type);
  read_choice(entry["kernel"], choice.kernel);
  if (const YamlValue ranks = entry["ranks"]) choice.ranks = read_ranks(ranks);
  return choice;
}

ShardingConfig read_sharding(const YamlValue& section) {
  section.allow_keys({"default", "tables"});
  ShardingConfig sharding{.fallback = read_sharding_choice(section["default"], {})};
  for (const YamlValue& entry : section["tables"].entries()) {
    sharding.tables[entry.key()] = read_sharding_choice(entry, sharding.fallback);
  }
  return sharding;
}

double read_timeout(const YamlValue& value) {
  const std::optional<double> plain = parse_number(value.text());
  const double seconds = plain ? *plain : parse_seconds(value.text()).value_or(0);
  if (seconds <= 0) value.refuse("a time, such as 90s or 10m");
  return seconds;
}

RuntimeConfig read_runtime(const YamlValue& section) {
  section.allow_keys(
      {"device", "threads", "micro_batch_size", "ranks_per_node", "memory", "profile", "timeout"});
  RuntimeConfig runtime;
  read_choice(section["device"], runtime.device);
  runtime.threads = read_count_or_auto(section["threads"], kMaxThreads);
  runtime.micro_batch_size = read_count_or_auto(section["micro_batch_size"], kMaxBatchSize);
  runtime.ranks_per_node = read_count_or_auto(section["ranks_per_node"], kMaxRanks);
  if (const YamlValue memory = section["memory"]; memory && !memory.is("auto"))
    runtime.memory = memory.bytes();
  if (const YamlValue profile = section["profile"]; profile && !profile.is("auto")) {
    runtime.profile = profile.nonempty_text();
  }
  if (const YamlValue timeout = section["timeout"]) runtime.timeout_seconds = read_timeout(timeout);
  return runtime;
}

void read_checkpoint_interval(const YamlValue& value, OutputConfig& output) {
  if (const std::optional<int64_t> steps = parse_count(value.text()); steps && *steps > 0) {
    output.checkpoint_steps = steps;
    return;
  }
  output.checkpoint_seconds = parse_seconds(value.text()).value_or(0);
  if (output.checkpoint_seconds <= 0) value.refuse("a number of steps from 1, or a time such as 30m or 2h");
}

OutputConfig read_output(const YamlValue& section) {
  section.allow_keys({"dir", "log_every", "eval_every", "checkpoint_every", "keep_checkpoints", "keep_best",
                      "gradients", "group_by"});
  if (!section["dir"]) section["dir"].refuse("the folder for the run, such as runs/first");
  OutputConfig output{.dir = section["dir"].nonempty_text()};
  if (const YamlValue every = section["log_every"]) output.log_every = every.integer(1, kMaxSteps);
  if (const YamlValue every = section["eval_every"]; every && !every.is("epoch")) {
    output.eval_every = every.integer(1, kMaxSteps);
  }
  if (const YamlValue every = section["checkpoint_every"]) read_checkpoint_interval(every, output);
  if (const YamlValue keep = section["keep_checkpoints"])
    output.keep_checkpoints = keep.integer(0, kMaxSteps);
  if (const YamlValue best = section["keep_best"]) output.keep_best = read_metric(best);
  for (const YamlValue& step : section["gradients"].items())
    output.gradients.push_back(step.integer(1, kMaxSteps));
  if (const YamlValue group = section["group_by"]) output.group_by = group.nonempty_text();
  return output;
}

Hints read_hints(const YamlValue& section) {
  constexpr double kSteepestSkew = 10;
  section.allow_keys({"features", "dense_widths"});
  Hints hints;
  for (const YamlValue& entry : section["features"].entries()) {
    entry.allow_keys({"ids_per_sample", "skew"});
    FeatureHint& hint = hints.features[entry.key()];
    if (const YamlValue ids = entry["ids_per_sample"])
      hint.ids_per_sample = ids.number({0, kMaxIdsPerSample});
    if (const YamlValue skew = entry["skew"]) hint.skew = skew.number({0, kSteepestSkew});
  }
  for (const YamlValue& entry : section["dense_widths"].entries()) {
    hints.dense_widths[entry.key()] = entry.integer(1, kMaxWidth);
  }
  return hints;
}

void record_origins(const YamlValue& value, Config& config) {
  config.origins[value.path()] = value.origin();
  if (!value.is_map() && !value.is_list()) return;
  for (const YamlValue& child : value.is_map() ? value.entries() : value.items()) {
    if (child) record_origins(child, config);
  }
}

Config read_config(YamlNode tree, std::span<const std::string> overrides) {
  for (const std::string& assignment : overrides) apply_override(tree, assignment);
  // A place for anchors, as in Compose files.
  std::erase_if(tree.children, [](const YamlNode& section) { return section.key.starts_with("x-"); });
  const YamlValue root(tree);
  root.allow_keys({"data", "model", "optimizer", "train", "sharding", "runtime", "output", "hints"});
  Config config;
  config.data = read_data(root["data"]);
  config.model = read_model(root["model"]);
  config.optimizer = read_optimizer(root["optimizer"]);
  config.train = read_train(root["train"]);
  config.sharding = read_sharding(root["sharding"]);
  config.runtime = read_runtime(root["runtime"]);
  config.output = read_output(root["output"]);
  config.hints = read_hints(root["hints"]);
  if (config.train.early_stopping && !config.output.keep_best && config.output.keep_checkpoints > 0) {
    config.output.keep_best = config.train.early_stopping->metric;
  }
  record_origins(root, config);
  return config;
}

}  // namespace

std::optional<int64_t> read_count_or_auto(const YamlValue& value, int64_t high) {
  if (!value || value.is("auto")) return std::nullopt;
  const int64_t count = value.is_map() || value.is_list() ? 0 : parse_count(value.text()).value_or(0);
  if (count < 1 || count > high) value.refuse("auto or a whole number from 1 to " + format_count(high));
  return count;
}

std::string Config::locate(const std::string& key) const {
  std::string given = key;
  while (!given.empty() && !origins.contains(given)) {
    const size_t dot = given.rfind('.');
    given.resize(dot == std::string::npos ? 0 : dot);
  }
  const auto found = origins.find(given);
  return found != origins.end() ? found->second + ": " + key : key;
}

Config load_config(const std::string& path, std::span<const std::string> overrides) {
  Config config = read_config(load_yaml(path), overrides);
  warn_of_shadowed_overrides(config);
  return config;
}

Config parse_config(const std::string& text, const std::string& source,
                    std::span<const std::string> overrides) {
  return read_config(parse_yaml(text, source), overrides);
}

}  // namespace embtrain

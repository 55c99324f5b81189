#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "lib/config/names.h"
#include "lib/config/sections.h"
#include "lib/config/validate.h"

namespace embtrain {
namespace {

std::string checked_name(const YamlValue& place, std::string name) {
  if (const std::string problem = name_problem(name); !problem.empty()) place.fail(problem);
  return name;
}

std::string read_name(const YamlValue& value) { return checked_name(value, value.text()); }

std::vector<int64_t> read_widths(const YamlValue& list) {
  std::vector<int64_t> widths;
  for (const YamlValue& item : list.items()) widths.push_back(item.integer(1, kMaxWidth));
  if (std::cmp_greater(widths.size(), kMaxLayers)) list.refuse(fmt::format("at most {} layers", kMaxLayers));
  return widths;
}

std::vector<DenseFeature> read_dense(const YamlValue& list) {
  std::vector<DenseFeature> features;
  for (const YamlValue& item : list.items()) {
    const std::string name = read_name(item);
    if (std::ranges::find(features, name, &DenseFeature::name) != features.end()) {
      list.fail(fmt::format("names {} twice. Keep one.", name));
    }
    features.push_back({name});
  }
  return features;
}

// `entry` is a name, or a map that is laid over the table's pooling and max_length.
FeatureConfig read_feature(const YamlValue& entry, FeatureConfig feature) {
  if (!entry.is_map()) {
    feature.name = read_name(entry);
    return feature;
  }
  entry.allow_keys({"name", "pooling", "query", "max_length"});
  feature.name = read_name(entry["name"]);
  read_choice(entry["pooling"], feature.pooling);
  if (const YamlValue length = entry["max_length"]) feature.max_length = length.integer(1, kMaxIdsPerSample);
  if (const YamlValue query = entry["query"]) {
    if (feature.pooling != Pooling::attention) {
      query.fail(fmt::format("is only for pooling: attention, and this feature's pooling is {}.",
                             name_of(feature.pooling)));
    }
    feature.query = read_name(query);
  }
  return feature;
}

void check_pooling(const YamlValue& place, const FeatureConfig& feature) {
  if (feature.pooling == Pooling::none && feature.max_length == 0) {
    place.fail(
        fmt::format("has pooling none, which needs max_length, the number of vectors to give. Write "
                    "features: [{{name: {}, max_length: 20}}].",
                    feature.name));
  }
  if (feature.pooling == Pooling::attention && feature.query.empty()) {
    place.fail(
        fmt::format("has pooling attention, which needs a query. Write features: [{{name: {}, pooling: "
                    "attention, query: FEATURE}}].",
                    feature.name));
  }
}

std::vector<FeatureConfig> read_features(const YamlValue& table) {
  FeatureConfig shared{.name = table.key()};
  read_choice(table["pooling"], shared.pooling);
  if (const YamlValue length = table["max_length"]) shared.max_length = length.integer(1, kMaxIdsPerSample);
  const YamlValue list = table["features"];
  if (!list) {
    check_pooling(table, shared);
    return {shared};
  }
  std::vector<FeatureConfig> features;
  for (const YamlValue& entry : list.items()) {
    const FeatureConfig feature = read_feature(entry, shared);
    check_pooling(entry, feature);
    if (std::ranges::find(features, feature) != features.end()) {
      list.fail(fmt::format("names {} twice with the same pooling. Keep one.", feature.name));
    }
    features.push_back(feature);
  }
  if (features.empty()) list.refuse("a list of at least one sparse feature");
  return features;
}

InitConfig read_init(const YamlValue& value) {
  value.allow_keys({"uniform", "normal", "file"});
  if (std::ranges::count_if(value.entries(), &YamlValue::operator bool) > 1) {
    value.refuse("only one of uniform, normal and file");
  }
  using Kind = InitConfig::Kind;
  if (const YamlValue file = value["file"]) return {.kind = Kind::file, .file = file.nonempty_text()};
  if (const YamlValue deviation = value["normal"]) return {Kind::normal, deviation.number(kNonNegative)};
  const YamlValue bound = value["uniform"];
  return bound && !bound.is("auto") ? InitConfig{Kind::uniform, bound.number(kNonNegative)} : InitConfig{};
}

TableConfig read_table(const YamlValue& entry, const ModelConfig& model) {
  entry.allow_keys(
      {"rows", "dim", "pooling", "max_length", "features", "dtype", "out_of_range", "init", "frozen"});
  TableConfig table = default_table(model, checked_name(entry, entry.key()));
  table.rows = read_count_or_auto(entry["rows"], kMaxTableRows).value_or(0);
  if (const YamlValue dim = entry["dim"]) table.dim = dim.integer(1, kMaxWidth);
  table.features = read_features(entry);
  read_choice(entry["dtype"], table.dtype);
  read_choice(entry["out_of_range"], table.out_of_range);
  table.init = read_init(entry["init"]);
  if (const YamlValue frozen = entry["frozen"]) table.frozen = frozen.boolean();
  return table;
}

LossConfig read_loss(const YamlValue& entry) {
  entry.allow_keys({"type", "label", "head", "weight", "sample_weight", "library", "options"});
  LossConfig loss{.name = checked_name(entry, entry.key())};
  read_choice(entry["type"], loss.type);
  loss.label = entry["label"] ? read_name(entry["label"]) : loss.name;
  loss.head = entry["head"] ? read_name(entry["head"]) : loss.label;
  if (const YamlValue weight = entry["weight"]) loss.weight = weight.number({-kMaxFactor, kMaxFactor});
  if (const YamlValue weights = entry["sample_weight"]) loss.sample_weight = read_name(weights);
  if (loss.type == LossType::plugin) {
    loss.library = entry["library"].nonempty_text();
    if (const YamlValue options = entry["options"]) loss.options = options.text();
    return loss;
  }
  for (const YamlValue& option : {entry["library"], entry["options"]}) {
    if (option)
      option.fail(fmt::format("is only for type: plugin, and this loss is {}.", name_of(loss.type)));
  }
  return loss;
}

std::vector<LossConfig> read_losses(const YamlValue& section) {
  std::vector<LossConfig> losses;
  for (const YamlValue& entry : section.entries()) losses.push_back(read_loss(entry));
  if ((section && !section.is_implied() && losses.empty()) || std::cmp_greater(losses.size(), kMaxLosses)) {
    section.refuse(fmt::format("a map of 1 to {} losses, such as {{click: {{type: bce}}}}", kMaxLosses));
  }
  return losses;
}

void read_cross(const YamlValue& cross, ModelConfig& model) {
  cross.allow_keys({"layers", "rank"});
  if ((cross["layers"] || cross["rank"]) && model.interaction != Interaction::cross) {
    cross.fail(
        fmt::format("is only for interaction: cross, and the interaction is {}. Remove it (--set "
                    "model.cross=null), or choose cross.",
                    name_of(model.interaction)));
  }
  if (const YamlValue layers = cross["layers"]) model.cross_layers = layers.integer(1, kMaxLayers);
  if (const YamlValue rank = cross["rank"]) model.cross_rank = rank.integer(1, kMaxWidth);
}

void read_top(const YamlValue& section, ModelConfig& model) {
  model.top_mlp = read_widths(section["top_mlp"]);
  if (const YamlValue dropout = section["dropout"]) model.dropout = dropout.number(kFraction);
  if (const YamlValue experts = section["experts"]) {
    model.experts = experts.integer(0, kMaxLayers);
    if (model.experts > 0 && model.top_mlp.empty()) {
      experts.fail("asks for copies of model.top_mlp, which has no layers. Give it some, such as [64].");
    }
  }
  for (const YamlValue& tower : section["towers"].entries()) model.towers[tower.key()] = read_widths(tower);
}

}  // namespace

ModelConfig read_model(const YamlValue& section) {
  section.allow_keys({"dense", "bottom_mlp", "dim", "tables", "interaction", "cross", "top_mlp", "dropout",
                      "experts", "towers", "losses"});
  ModelConfig model;
  if (const YamlValue dense = section["dense"]) model.dense = read_dense(dense);
  if (const YamlValue bottom = section["bottom_mlp"]) model.bottom_mlp = read_widths(bottom);
  if (const YamlValue dim = section["dim"]) model.dim = dim.integer(1, kMaxWidth);
  const YamlValue tables = section["tables"];
  model.tables_from_data = !tables || tables.is_implied();
  for (const YamlValue& entry : tables.entries()) model.tables.push_back(read_table(entry, model));
  read_choice(section["interaction"], model.interaction);
  read_cross(section["cross"], model);
  read_top(section, model);
  model.losses = read_losses(section["losses"]);
  return model;
}

}  // namespace embtrain

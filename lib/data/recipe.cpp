#include "lib/data/recipe.h"

#include <nlohmann/json.hpp>

namespace embtrain {
namespace {

using Json = nlohmann::json;

void add_if_set(Json& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}

Json cell_json(const CellRecipe& cell) {
  Json json = {{"column", cell.column}};
  add_if_set(json, "separator", cell.separator);
  add_if_set(json, "decimal", cell.decimal);
  if (cell.missing) json["missing"] = *cell.missing;
  return json;
}

CellRecipe parse_cell(const Json& json) {
  CellRecipe cell{.column = json.at("column").get<std::string>(),
                  .separator = json.value("separator", ""),
                  .decimal = json.value("decimal", "")};
  if (json.contains("missing")) cell.missing = json.at("missing").get<std::vector<std::string>>();
  return cell;
}

}  // namespace

void to_json(Json& json, const DenseRecipe& recipe) {
  json = cell_json(recipe.cell);
  json["transform"] = recipe.transform;
  json["width"] = recipe.width;
  json["if_missing"] = recipe.if_missing ? Json(*recipe.if_missing) : Json("mean");
  if (recipe.mean.empty()) return;
  json["mean"] = recipe.mean;
  json["std"] = recipe.deviation;
}

void to_json(Json& json, const SparseRecipe& recipe) {
  json = cell_json(recipe.cell);
  json["encode"] = recipe.encode;
  if (recipe.rows > 0) json["rows"] = recipe.rows;
  add_if_set(json, "weights", recipe.weights);
  add_if_set(json, "weight_separator", recipe.weight_separator);
}

void from_json(const Json& json, DenseRecipe& recipe) {
  recipe = {.cell = parse_cell(json),
            .transform = json.at("transform").get<std::string>(),
            .width = json.at("width").get<int64_t>()};
  if (json.at("if_missing") != "mean") recipe.if_missing = json.at("if_missing").get<double>();
  if (!json.contains("mean")) return;
  json.at("mean").get_to(recipe.mean);
  json.at("std").get_to(recipe.deviation);
}

void from_json(const Json& json, SparseRecipe& recipe) {
  recipe = {.cell = parse_cell(json),
            .encode = json.at("encode").get<std::string>(),
            .rows = json.value("rows", int64_t{0}),
            .weights = json.value("weights", ""),
            .weight_separator = json.value("weight_separator", "")};
}

}  // namespace embtrain

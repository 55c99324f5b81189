#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

// How `convert` made a feature from text. Converted files, checkpoints and exports hold recipes in one JSON
// form, which docs/convert.md describes.
namespace embtrain {

// How a cell is found and split.
struct CellRecipe {
  std::string column, separator;
  std::optional<std::vector<std::string>> missing;  // unset: the usual spellings
  std::string decimal;                              // empty: detected
};

struct DenseRecipe {
  CellRecipe cell;
  std::string transform;
  int64_t width = 1;
  std::optional<double> if_missing;     // unset: the mean
  std::vector<double> mean, deviation;  // for each column, if standardized
};

struct SparseRecipe {
  CellRecipe cell;
  std::string encode;
  int64_t rows = 0;  // if hashed
  std::string weights, weight_separator;
};

// By feature. Data that `convert` did not write has none.
struct Recipes {
  std::map<std::string, DenseRecipe> dense;
  std::map<std::string, SparseRecipe> sparse;

  bool empty() const { return dense.empty() && sparse.empty(); }
};

// Reading throws nlohmann::json::exception, and passes over members that it does not know.
void to_json(nlohmann::json& json, const DenseRecipe& recipe);
void to_json(nlohmann::json& json, const SparseRecipe& recipe);
void from_json(const nlohmann::json& json, DenseRecipe& recipe);
void from_json(const nlohmann::json& json, SparseRecipe& recipe);

}  // namespace embtrain

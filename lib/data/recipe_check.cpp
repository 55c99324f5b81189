#include "lib/data/recipe_check.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/data/recipe_attribute.h"

namespace embtrain {
namespace {

constexpr const char* kWayOut =
    "Convert the data with the schema of the training data, and --vocab-from one of its files.";

// What each of two recipes has.
using Difference = std::pair<std::string, std::string>;

std::string describe_fill(const DenseRecipe& recipe) {
  return recipe.if_missing ? fmt::format("if_missing {}", *recipe.if_missing) : "if_missing mean";
}

std::optional<Difference> first_difference(const DenseRecipe& a, const DenseRecipe& b) {
  if (a.transform != b.transform) return Difference{"transform " + a.transform, "transform " + b.transform};
  const size_t columns = std::min({a.mean.size(), a.deviation.size(), b.mean.size(), b.deviation.size()});
  for (size_t i = 0; i < columns; ++i) {
    if (a.mean[i] == b.mean[i] && a.deviation[i] == b.deviation[i]) continue;
    const auto describe = [&](const DenseRecipe& of) {
      return fmt::format("mean {:.7g} and std {:.7g}", of.mean[i], of.deviation[i]);
    };
    return Difference{describe(a), describe(b)};
  }
  if (a.if_missing != b.if_missing) return Difference{describe_fill(a), describe_fill(b)};
  return std::nullopt;
}

}  // namespace

std::string describe_ids(const SparseRecipe& recipe) {
  if (recipe.encode == "hash") return fmt::format("hashed into {} rows", recipe.rows);
  return "encoded as " + recipe.encode;
}

bool hashing_differs(const SparseRecipe& a, const SparseRecipe& b) { return a.rows != b.rows; }

RecipeCheck::RecipeCheck(const Config& resolved) {
  for (const DenseFeature& feature : resolved.model.dense.value()) dense_.push_back(feature.name);
  for (const TableConfig& table : resolved.model.tables) {
    for (const FeatureConfig& feature : table.features) sparse_.push_back(feature.name);
  }
}

void RecipeCheck::expect(const Recipes& recipes, const std::string& source) {
  for (const auto& entry : recipes.dense) {
    if (expected_.dense.insert(entry).second) dense_sources_[entry.first] = source;
  }
  for (const auto& entry : recipes.sparse) {
    if (expected_.sparse.insert(entry).second) sparse_sources_[entry.first] = source;
  }
}

void RecipeCheck::expect(const Dataset& data) { visit(data, true); }

void RecipeCheck::visit(const Dataset& data, bool adopts) {
  if (!adopts && expected_.empty()) return;
  for (const DataFile& file : data.files()) {
    if (file.samples == 0) continue;
    const Recipes found = read_recipes(Hdf5File(file.path, Hdf5File::Mode::read), dense_, sparse_);
    compare_ids(found, file.path);
    compare_numbers(found, file.path);
    if (adopts) expect(found, file.path);
  }
}

void RecipeCheck::compare_ids(const Recipes& found, const std::string& path) {
  for (const auto& [name, recipe] : found.sparse) {
    const auto known = expected_.sparse.find(name);
    if (known == expected_.sparse.end()) continue;
    const bool is_fatal = hashing_differs(recipe, known->second);
    if (!is_fatal && recipe.encode == known->second.encode) continue;
    const std::string text =
        fmt::format("the sparse feature \"{}\" is {} in {}, but {} in {}. {}", name, describe_ids(recipe),
                    path, describe_ids(known->second), sparse_sources_.at(name), kWayOut);
    if (is_fatal) throw InputError("{}", text);
    // The integers may be a vocabulary's rows, looked up beforehand.
    if (warned_sparse_.insert(name).second) warn("{}", text);
  }
}

// One slip rescales every column of a file, so they share a warning.
void RecipeCheck::compare_numbers(const Recipes& found, const std::string& path) {
  std::string first;
  std::vector<std::string> others;
  for (const auto& [name, recipe] : found.dense) {
    const auto known = expected_.dense.find(name);
    if (known == expected_.dense.end()) continue;
    const std::optional<Difference> difference = first_difference(recipe, known->second);
    if (!difference || !warned_dense_.insert(name).second) continue;
    if (first.empty()) {
      first = fmt::format("the dense feature \"{}\" has {} in {}, but {} in {}", name, difference->first,
                          path, difference->second, dense_sources_.at(name));
    } else {
      others.push_back(name);
    }
  }
  if (first.empty()) return;
  warn("{}, which shifts the scores.{} {}", first,
       others.empty() ? "" : fmt::format(" Others that differ: {}.", join(others)), kWayOut);
}

}  // namespace embtrain

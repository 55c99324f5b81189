#include "lib/convert/stored_encodings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "lib/base/error.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/convert/numbers.h"
#include "lib/data/recipe_attribute.h"
#include "lib/data/recipe_check.h"

namespace embtrain::convert {
namespace {

constexpr std::array<const char*, 3> kTransformNames{"none", "log1p", "standardize"};
constexpr std::array<const char*, 3> kEncodingNames{"vocabulary", "integer", "hash"};

// The shortest digits that read back to the same doubles.
std::string format_numbers(const std::vector<double>& numbers) {
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const double number : numbers) texts.push_back(fmt::format("{}", number));
  return join(texts, " ");
}

std::vector<double> read_numbers(const Hdf5File& file, const SchemaField& field,
                                 const std::string& attribute) {
  const std::string text = file.text_attribute(path_of(field), attribute).value_or("");
  std::vector<double> numbers;
  for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
    end = std::min(text.find(' ', at), text.size());
    const auto number = parse_decimal(std::string_view(text).substr(at, end - at), '.');
    if (number && std::isfinite(number->value)) numbers.push_back(number->value);
  }
  if (std::ssize(numbers) != field.width) {
    throw InputError("{}: {} has the `{}` of {} columns, but its width in the schema is {}.", file.path(),
                     path_of(field), attribute, numbers.size(), field.width);
  }
  return numbers;
}

void reuse_scaling(const Hdf5File& file, bool extend, StagedField& staged) {
  const SchemaField& field = staged.field();
  const std::string wanted = kTransformNames[static_cast<size_t>(field.transform)];
  const bool present = file.entry(path_of(field)) == Hdf5File::Entry::array;
  const std::optional<std::string> stored =
      present ? file.text_attribute(path_of(field), "transform") : std::nullopt;
  if (stored && stored != wanted) {
    throw InputError(
        "dense feature {} has transform {} in the schema, but {} in {}. Use the schema that made that file.",
        field.name, wanted, *stored, file.path());
  }
  if (field.transform != DenseTransform::standardize) return;
  if (stored)
    return staged.use_scaling({read_numbers(file, field, "mean"), read_numbers(file, field, "std")});
  if (!extend || present) {
    throw InputError(
        "{} has no statistics to standardize {} with. Use the schema that made that file; "
        "--extend-vocab allows new features.",
        file.path(), field.name);
  }
  note("{} is new: it is standardized by this input", field.name);
}

CellRecipe cell_recipe(const ConvertSchema& schema, const SchemaField& field) {
  return {.column = schema.sources[field.source],
          .separator = field.separator,
          .missing = field.missing,
          .decimal = schema.decimal != 0 ? std::string(1, schema.decimal) : ""};
}

DenseRecipe dense_recipe(const ConvertSchema& schema, const StagedField& staged) {
  const SchemaField& field = staged.field();
  Scaling scaling = field.transform == DenseTransform::standardize ? staged.scaling() : Scaling{};
  return {.cell = cell_recipe(schema, field),
          .transform = kTransformNames[static_cast<size_t>(field.transform)],
          .width = field.width,
          .if_missing = field.if_missing,
          .mean = std::move(scaling.mean),
          .deviation = std::move(scaling.deviation)};
}

SparseRecipe sparse_recipe(const ConvertSchema& schema, const SchemaField& field) {
  return {.cell = cell_recipe(schema, field),
          .encode = kEncodingNames[static_cast<size_t>(field.encoding)],
          .rows = field.rows,
          .weights = field.weight_source >= 0 ? schema.sources[field.weight_source] : "",
          .weight_separator = field.weight_separator};
}

void check_hashing(const Hdf5File& file, const ConvertSchema& schema, const SchemaField& field) {
  const SparseRecipe wanted = sparse_recipe(schema, field);
  for (const auto& [name, stored] : read_recipes(file, {}, {field.name}).sparse) {
    if (!hashing_differs(wanted, stored)) continue;
    throw InputError(
        "sparse feature {} is {} in the schema, but {} in {}. Use the schema that made that file.", name,
        describe_ids(wanted), describe_ids(stored), file.path());
  }
}

}  // namespace

std::string path_of(const SchemaField& field) {
  constexpr std::array<const char*, 3> kGroups{"/labels/", "/dense/", "/sparse/"};
  return kGroups[static_cast<size_t>(field.role)] + field.name;
}

void describe_dense(Hdf5File& file, const StagedField& staged) {
  const SchemaField& field = staged.field();
  file.set_text_attribute(path_of(field), "transform", kTransformNames[static_cast<size_t>(field.transform)]);
  if (field.transform != DenseTransform::standardize) return;
  const Scaling scaling = staged.scaling();
  file.set_text_attribute(path_of(field), "mean", format_numbers(scaling.mean));
  file.set_text_attribute(path_of(field), "std", format_numbers(scaling.deviation));
}

void describe_features(Hdf5File& file, const ConvertSchema& schema, std::span<const StagedField> fields) {
  Recipes recipes;
  for (const StagedField& staged : fields) {
    const SchemaField& field = staged.field();
    if (field.role == FieldRole::dense) recipes.dense[field.name] = dense_recipe(schema, staged);
    if (field.role == FieldRole::sparse) recipes.sparse[field.name] = sparse_recipe(schema, field);
  }
  write_recipes(file, recipes);
}

void write_vocabularies(Hdf5File& file, const ConvertSchema& schema, std::span<const StagedField> fields) {
  std::vector<std::string> written(schema.vocabularies.size());
  for (const StagedField& staged : fields) {
    if (staged.vocabulary() == nullptr) continue;
    const std::string path = "/vocabulary/" + staged.field().name;
    std::string& first = written[staged.field().vocabulary];
    if (first.empty()) {
      file.create_strings(first = path).append_strings(staged.vocabulary()->vocabulary());
    } else {
      file.link(first, path);
    }
  }
}

void reuse_encodings(const std::string& path, bool extend, const ConvertSchema& schema,
                     std::span<VocabularyBuilder> vocabularies, std::span<StagedField> fields) {
  const Hdf5File file(path, Hdf5File::Mode::read);
  for (const SchemaField& field : schema.fields) {
    if (field.role == FieldRole::sparse) check_hashing(file, schema, field);
  }
  for (size_t i = 0; i < vocabularies.size(); ++i) {
    const std::string& name = schema.vocabularies[i].name;
    if (file.entry("/vocabulary/" + name) == Hdf5File::Entry::array) {
      const Hdf5Array array = file.open("/vocabulary/" + name);
      array.check_readable();
      vocabularies[i].start_from(array.read_strings(), extend, array.where());
    } else if (extend && file.entry("/sparse/" + name) == Hdf5File::Entry::missing) {
      note("{} is new: its vocabulary starts from this input", name);
    } else {
      throw InputError(
          "{} has no vocabulary for {}.{} Use the schema that made that file; --extend-vocab allows "
          "new features.",
          path, name, did_you_mean(name, file.children("/vocabulary")));
    }
  }
  for (StagedField& staged : fields) {
    if (staged.field().role == FieldRole::dense) reuse_scaling(file, extend, staged);
  }
}

}  // namespace embtrain::convert

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The schema of `embtrain convert`: which columns of a text file become which labels and features.
namespace embtrain {

enum class FieldRole : uint8_t { label, dense, sparse };
enum class DenseTransform : uint8_t { none, log1p, standardize };
enum class IdEncoding : uint8_t { vocabulary, integer, hash };
enum class TextFormat : uint8_t { delimited, jsonl };

// One label or feature of the output.
struct SchemaField {
  FieldRole role = FieldRole::label;
  std::string name;
  int source = 0;                                   // index into ConvertSchema::sources
  std::optional<std::vector<std::string>> missing;  // spellings besides the empty cell; unset: the usual ones
  std::string separator;                            // between the items of a cell; empty: a cell is one item

  std::vector<std::string> positive;  // of a label

  DenseTransform transform = DenseTransform::none;
  int64_t width = 1;
  std::optional<double> if_missing = 0;  // before the transform; unset: the mean, or for a label a bad row

  IdEncoding encoding = IdEncoding::vocabulary;
  int64_t rows = 0;              // of a hashed feature
  int vocabulary = -1;           // index into ConvertSchema::vocabularies
  int weight_source = -1;        // a column of per-id weights
  std::string weight_separator;  // or the mark between an id and its weight

  bool has_weights() const { return weight_source >= 0 || !weight_separator.empty(); }
};

struct VocabularyRule {
  std::string name;  // of the feature that owns it
  int64_t min_count = 1;
  std::optional<int64_t> max_size;  // rows, the unknown row included
};

struct ConvertSchema {
  // What is unset or empty here is detected for each input.
  std::optional<TextFormat> format;
  std::string encoding, delimiter;
  char decimal = 0;
  bool quoting = true;
  int64_t skip_lines = 0;
  std::vector<std::string> columns;  // of files that have no header

  std::vector<std::string> sources;  // the columns that the fields read, each once
  std::vector<SchemaField> fields;
  std::vector<VocabularyRule> vocabularies;

  // A sentence to end a message about a source that an input lacks; empty unless only labels read it.
  std::string hint_if_label(size_t source) const;
};

// Without labels, `columns` also loses those that only labels read.
ConvertSchema load_convert_schema(const std::string& path, bool with_labels = true);
ConvertSchema parse_convert_schema(const std::string& text, const std::string& source);

}  // namespace embtrain

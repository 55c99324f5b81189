#include "lib/config/convert_schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/config/yaml_value.h"

namespace embtrain {
namespace {

constexpr int64_t kMaxWidth = 1 << 16;
constexpr size_t kMaxFields = 1 << 16;

// A delimiter or separator; a tab or a space may be named, since they are easy to lose in an editor.
std::string read_mark(const YamlValue& value) {
  if (value.is("tab") || value.text() == "\\t") return "\t";
  if (value.is("space")) return " ";
  if (value.text().empty() || value.text().find_first_of("\"\r\n") != std::string::npos) {
    value.refuse("one or more characters other than a quote or a line break", " Put it in quotes: \"|\".");
  }
  return value.text();
}

// Cells are compared without the spaces around them.
std::vector<std::string> read_spellings(const YamlValue& list) {
  std::vector<std::string> spellings;
  for (const YamlValue& item : list.items()) {
    if (!item) item.fail("is YAML's null. To mean the text, put it in quotes: \"null\".");
    std::string text = item.text();
    text.erase(text.find_last_not_of(" \t") + 1);
    spellings.push_back(text.erase(0, text.find_first_not_of(" \t")));
  }
  return spellings;
}

void refuse_keys(const YamlValue& entry, std::initializer_list<std::string_view> keys, std::string_view why) {
  for (const std::string_view key : keys) {
    if (entry[key]) entry[key].fail(why);
  }
}

class SchemaReader {
 public:
  explicit SchemaReader(const YamlNode& tree) : root_(tree) {}

  ConvertSchema read(bool with_labels = true) {
    root_.allow_keys({"labels", "dense", "sparse", "columns", "format", "encoding", "delimiter", "quoting",
                      "decimal", "skip_lines", "missing"});
    read_file_options();
    if (with_labels) {
      for (const YamlValue& entry : root_["labels"].entries()) read_label(entry);
    }
    for (const YamlValue& entry : root_["dense"].entries()) read_dense(entry);
    for (const YamlValue& entry : root_["sparse"].entries()) add_vocabulary(entry);
    for (const YamlValue& entry : root_["sparse"].entries()) read_sparse(entry);
    if (!with_labels) drop_label_columns();
    if (schema_.fields.empty()) {
      throw InputError(
          "{}: labels, dense and sparse are all empty. `embtrain convert --suggest INPUT` prints a schema to "
          "start from.",
          root_.origin());
    }
    return schema_;
  }

 private:
  void read_file_options() {
    if (const YamlValue format = root_["format"]) {
      schema_.format = static_cast<TextFormat>(format.choice({"delimited", "jsonl"}));
    }
    if (schema_.format == TextFormat::jsonl) {
      refuse_keys(root_, {"columns", "delimiter", "quoting"}, "does not apply to format: jsonl. Remove it.");
    }
    if (const YamlValue value = root_["encoding"]; value && !value.is("auto"))
      schema_.encoding = value.nonempty_text();
    if (const YamlValue value = root_["delimiter"]; value && !value.is("auto"))
      schema_.delimiter = read_mark(value);
    if (const YamlValue value = root_["quoting"]) schema_.quoting = value.boolean();
    if (const YamlValue value = root_["skip_lines"]) schema_.skip_lines = value.integer(0);
    if (const YamlValue value = root_["decimal"]; value && !value.is("auto")) {
      if (!value.is(".") && !value.is(",")) value.refuse(R"("." or ",", in quotes)");
      schema_.decimal = value.text()[0];
    }
    for (const YamlValue& column : root_["columns"].items()) {
      schema_.columns.push_back(column.nonempty_text());
      listed_.insert(lowercase(column.text()));
    }
  }

  static std::string column_of(const YamlValue& entry) {
    return entry["column"] ? entry["column"].nonempty_text() : entry.key();
  }

  void drop_label_columns() {
    if (schema_.fields.empty())
      throw InputError("{}: dense and sparse are empty, so --no-labels leaves nothing to convert.",
                       root_.origin());
    std::set<std::string> unread;
    for (const YamlValue& entry : root_["labels"].entries()) unread.insert(lowercase(column_of(entry)));
    for (const std::string& source : schema_.sources) unread.erase(lowercase(source));
    std::erase_if(schema_.columns, [&](const std::string& name) { return unread.contains(lowercase(name)); });
  }

  int source_of(const YamlValue& where, const std::string& column) {
    if (!listed_.empty() && !listed_.contains(lowercase(column))) {
      where.fail(fmt::format("reads the column {}, which is not in `columns`.{}", column,
                             did_you_mean(column, schema_.columns)));
    }
    if (std::count(schema_.columns.begin(), schema_.columns.end(), column) > 1) {
      where.fail(
          fmt::format("reads the column {}, which is in `columns` twice. Rename one of them.", column));
    }
    const auto [found, added] = source_indices_.emplace(column, schema_.sources.size());
    if (added) schema_.sources.push_back(column);
    return found->second;
  }

  SchemaField& add_field(const YamlValue& entry, FieldRole role) {
    const std::string& name = entry.key();
    if (name.empty() || name == "." || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      entry.fail(
          "cannot be a name in an HDF5 file. Choose one without \"/\", and give the column as `column`.");
    }
    if (schema_.fields.size() == kMaxFields) {
      entry.fail(fmt::format("is past the limit of {} labels and features.", format_count(kMaxFields)));
    }
    SchemaField& field = schema_.fields.emplace_back(SchemaField{.role = role, .name = name});
    field.source = source_of(entry, column_of(entry));
    if (const YamlValue missing = entry["missing"] ? entry["missing"] : root_["missing"]) {
      field.missing = read_spellings(missing);
    }
    if (const YamlValue separator = entry["separator"]) field.separator = read_mark(separator);
    return field;
  }

  void read_label(const YamlValue& entry) {
    entry.allow_keys({"column", "positive", "missing", "if_missing"});
    SchemaField& field = add_field(entry, FieldRole::label);
    field.if_missing =
        entry["if_missing"] ? std::optional(entry["if_missing"].number(kFloatRange)) : std::nullopt;
    if (const YamlValue positive = entry["positive"]) {
      field.positive = read_spellings(positive);
      if (field.positive.empty()) positive.refuse("a list of at least one text");
      refuse_keys(entry, {"missing", "if_missing"}, "does not apply with `positive`: all other text is 0.");
    }
  }

  void read_dense(const YamlValue& entry) {
    entry.allow_keys({"column", "transform", "missing", "if_missing", "width", "separator"});
    SchemaField& field = add_field(entry, FieldRole::dense);
    if (const YamlValue transform = entry["transform"]) {
      field.transform = static_cast<DenseTransform>(transform.choice({"none", "log1p", "standardize"}));
    }
    if (const YamlValue width = entry["width"]) field.width = width.integer(1, kMaxWidth);
    if (!entry["width"])
      refuse_keys(entry, {"separator"}, "needs `width`, the count of numbers in each cell.");
    if (const YamlValue fill = entry["if_missing"]; fill.is("mean")) {
      if (field.transform != DenseTransform::standardize)
        fill.fail("can be mean only with transform: standardize.");
      field.if_missing.reset();
    } else if (fill) {
      field.if_missing = fill.number(kFloatRange);
    }
  }

  static IdEncoding encoding_of(const YamlValue& entry) {
    return entry["encode"]
               ? static_cast<IdEncoding>(entry["encode"].choice({"vocabulary", "integer", "hash"}))
               : IdEncoding::vocabulary;
  }
  static std::string owner_of(const YamlValue& entry) {
    return entry["vocabulary"] ? entry["vocabulary"].nonempty_text() : entry.key();
  }
  static VocabularyRule rule_of(const YamlValue& entry, VocabularyRule rule) {
    if (const YamlValue count = entry["min_count"]) rule.min_count = count.integer(1);
    if (const YamlValue size = entry["max_size"]) rule.max_size = size.integer(1);
    return rule;
  }

  void add_vocabulary(const YamlValue& entry) {
    entry.allow_keys({"column", "encode", "separator", "min_count", "max_size", "vocabulary", "rows",
                      "weights", "weight_separator", "missing"});
    if (encoding_of(entry) != IdEncoding::vocabulary || owner_of(entry) != entry.key()) return;
    owners_.push_back(entry.key());
    schema_.vocabularies.push_back(rule_of(entry, {.name = entry.key()}));
  }

  int vocabulary_of(const YamlValue& entry) const {
    const std::string owner = owner_of(entry);
    const size_t index = std::find(owners_.begin(), owners_.end(), owner) - owners_.begin();
    if (index == owners_.size()) {
      entry["vocabulary"].refuse("a sparse feature that has a vocabulary of its own",
                                 did_you_mean(owner, owners_));
    }
    const VocabularyRule& shared = schema_.vocabularies[index];
    const VocabularyRule own = rule_of(entry, shared);
    if (own.min_count != shared.min_count || own.max_size != shared.max_size) {
      entry.fail(fmt::format("shares the vocabulary of {}, so set min_count and max_size there.", owner));
    }
    return static_cast<int>(index);
  }

  void read_sparse(const YamlValue& entry) {
    SchemaField& field = add_field(entry, FieldRole::sparse);
    field.encoding = encoding_of(entry);
    if (field.encoding == IdEncoding::vocabulary) {
      field.vocabulary = vocabulary_of(entry);
    } else {
      refuse_keys(entry, {"min_count", "max_size", "vocabulary"}, "applies only to encode: vocabulary.");
    }
    if (field.encoding == IdEncoding::hash) {
      if (!entry["rows"]) entry.fail("needs `rows`, the number of rows to hash into.");
      field.rows = entry["rows"].integer(1);
    } else {
      refuse_keys(entry, {"rows"}, "applies only to encode: hash. To limit a vocabulary, use max_size.");
    }
    if (const YamlValue weights = entry["weights"]) {
      field.weight_source = source_of(weights, weights.nonempty_text());
      refuse_keys(entry, {"weight_separator"}, "cannot be combined with `weights`. Keep one of them.");
    }
    if (const YamlValue mark = entry["weight_separator"]) {
      field.weight_separator = read_mark(mark);
      if (field.weight_separator == field.separator) mark.fail("must differ from `separator`.");
    }
  }

  static constexpr Bounds kFloatRange{-3.4e38, 3.4e38};

  YamlValue root_;
  ConvertSchema schema_;
  std::set<std::string> listed_;  // `columns`, in lower case
  std::map<std::string, int> source_indices_;
  std::vector<std::string> owners_;  // of the vocabularies
};

}  // namespace

std::string ConvertSchema::hint_if_label(size_t source) const {
  const auto needs_it = [&](const SchemaField& field) {
    return field.role != FieldRole::label &&
           (std::cmp_equal(field.source, source) || std::cmp_equal(field.weight_source, source));
  };
  return std::ranges::any_of(fields, needs_it) ? "" : " If the data has no labels, pass --no-labels.";
}

ConvertSchema load_convert_schema(const std::string& path, bool with_labels) {
  const YamlNode tree = load_yaml(path);
  return SchemaReader(tree).read(with_labels);
}

ConvertSchema parse_convert_schema(const std::string& text, const std::string& source) {
  const YamlNode tree = parse_yaml(text, source);
  return SchemaReader(tree).read();
}

}  // namespace embtrain

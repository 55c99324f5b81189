#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <map>
#include <set>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/config/yaml_tree.h"
#include "lib/convert/characters.h"
#include "lib/convert/convert.h"
#include "lib/convert/detect.h"
#include "lib/convert/json_lines.h"
#include "lib/convert/limits.h"
#include "lib/convert/numbers.h"
#include "lib/convert/text_source.h"

namespace embtrain {
namespace convert {
namespace {

// What the first rows hold in one column.
struct Profile {
  std::string name;
  std::map<std::string, int64_t> counts;  // of the cells that are not missing
  int64_t cells = 0, missing = 0;
  std::set<size_t> array_lengths;
  bool numeric = true, truths = true, fractions = false, negative = false, rising = true;
  double largest = 0, last = -DBL_MAX;

  void add(std::string_view text) {
    if (usual_missing(text) != Missing::no) {
      ++missing;
      return;
    }
    ++cells;
    ++counts[std::string(text)];
    const std::optional<Number> number = parse_decimal(text, 0);
    numeric = numeric && number && std::isfinite(number->value);
    truths = truths && (parse_truth(text) || (number && (number->value == 0 || number->value == 1)));
    if (!number) return;
    fractions = fractions || number->value != std::floor(number->value);
    negative = negative || number->value < 0;
    rising = rising && number->value >= last;
    last = number->value;
    largest = std::max(largest, std::abs(number->value));
  }
};

struct Survey {
  std::vector<Profile> columns;
  bool headerless = false;
  int64_t rows = 0;
};

Survey survey_json(std::string_view head) {
  const std::vector<std::string> keys = json_keys(head);
  Survey survey;
  for (const std::string& key : keys) survey.columns.push_back({.name = key});
  TextArena arena;
  const std::unique_ptr<RecordReader> reader = make_json_reader(keys, arena);
  for (Record record; !head.empty();) {
    reader->take(head, record);
    if (record.kind != Record::Kind::sample) continue;
    ++survey.rows;
    for (size_t i = 0; i < keys.size(); ++i) {
      const Cell& cell = record.cells[i];
      if (cell.items != nullptr) survey.columns[i].array_lengths.insert(cell.items->size());
      for (const auto item : cell.items != nullptr ? *cell.items : std::vector{cell.text})
        survey.columns[i].add(item);
    }
  }
  return survey;
}

// The count of fields that most rows have, and how many have it. One field says nothing for a delimiter.
std::pair<int64_t, size_t> usual_width(const Trial& trial) {
  std::map<size_t, int64_t> rows_by_width;
  for (const Trial::Row& row : trial.rows) ++rows_by_width[row.fields.size()];
  std::pair<int64_t, size_t> best{0, 1};
  for (const auto& [width, rows] : rows_by_width) {
    if (width > 1) best = std::max(best, std::pair(rows, width));
  }
  return best;
}

bool could_be_header(const Trial::Row& row) {
  std::set<std::string> names;
  for (const std::string& field : row.fields) {
    if (parse_decimal(field, 0) || (!field.empty() && !names.insert(field).second)) return false;
  }
  return names.size() + 2 >= row.fields.size() && 2 * names.size() > row.fields.size();
}

Survey survey_delimited(std::string_view head) {
  const std::vector<Trial> trials = try_delimiters(head, {});
  const Trial& trial = *std::max_element(trials.begin(), trials.end(),
                                         [](auto& a, auto& b) { return usual_width(a) < usual_width(b); });
  const size_t width = usual_width(trial).second;
  const auto first = std::find_if(trial.rows.begin(), trial.rows.end(),
                                  [&](auto& row) { return row.fields.size() == width; });
  if (first == trial.rows.end() || width > kMaxColumns) return {};
  Survey survey{.headerless = !could_be_header(*first)};
  for (size_t i = 0; i < width; ++i) {
    survey.columns.push_back({.name = survey.headerless ? fmt::format("column{}", i + 1) : first->fields[i]});
  }
  head.remove_prefix(survey.headerless ? 0 : first->end);
  TextArena arena;
  for (SplitRecord record; !head.empty();) {
    split_record(head, trial.dialect, arena, record);
    if (record.fields.size() != width || record.blank()) continue;
    ++survey.rows;
    for (size_t i = 0; i < width; ++i) survey.columns[i].add(trim(record.fields[i]));
  }
  return survey;
}

bool named_as_label(const Profile& column) {
  const std::set<std::string> names{"label",   "target", "y",     "click",
                                    "clicked", "rating", "class", "converted"};
  return names.contains(lowercase(column.name));
}

bool named_as_id(const Profile& column) {
  const std::string lower = lowercase(column.name);
  const std::set<std::string> names{"id", "user", "item", "movie", "product", "zip"};
  return names.contains(lower) || lower.ends_with("_id") || lower.ends_with(".id") ||
         lower.ends_with("_code") || column.name.ends_with("Id") || column.name.ends_with("ID");
}

// By name, else the first column of truth values, else the last of two values.
const Profile* guess_label(const std::vector<Profile>& columns) {
  const Profile* named = nullptr;
  const Profile* truths = nullptr;
  const Profile* two_values = nullptr;
  for (const Profile& column : columns) {
    if (column.missing > 0 || column.cells == 0 || !column.array_lengths.empty() || column.name.empty())
      continue;
    const bool usable = column.numeric || column.truths || column.counts.size() == 2;
    if (named == nullptr && usable && named_as_label(column)) named = &column;
    if (truths == nullptr && column.truths && column.counts.size() == 2) truths = &column;
    if (column.counts.size() == 2) two_values = &column;
  }
  return named != nullptr ? named : truths != nullptr ? truths : two_values;
}

// Such as 2026-03-01 10:00, 2026-03-01T10:00:00Z or 3/1/2026 9:30 AM.
bool is_date_and_time(std::string_view text) {
  const std::string_view date = text.substr(0, text.find_first_of(" T"));
  return date.find_first_not_of("0123456789-/.") == std::string::npos &&
         std::ranges::count_if(date, [](char c) { return c < '0'; }) == 2 &&
         text.find(':') != std::string::npos;
}

bool holds_times(const Profile& column) {
  return column.cells > 0 &&
         std::ranges::all_of(column.counts, [](auto& entry) { return is_date_and_time(entry.first); });
}

std::string guess_separator(const Profile& column) {
  if (holds_times(column)) return "";  // dates and hours recur as a list's items do
  for (const char* separator : {"|", ";", ",", " "}) {
    int64_t lists = 0;
    std::set<std::string> items;
    for (const auto& [text, count] : column.counts) {
      lists += text.find(separator) != std::string::npos ? count : 0;
      for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
        end = std::min(text.find(separator, at), text.size());
        items.insert(text.substr(at, end - at));
      }
    }
    // Names and titles hold commas and spaces too; in lists, the items repeat or are numbers.
    const bool numbers =
        std::all_of(items.begin(), items.end(), [](auto& item) { return parse_integer(item).has_value(); });
    if (10 * lists > column.cells && (*separator == '|' || numbers || items.size() < column.counts.size()))
      return separator;
  }
  return "";
}

FieldRole fill_options(const Profile& column, bool is_label, YamlNode& options) {
  if (is_label) {
    const auto rarer = std::min_element(column.counts.begin(), column.counts.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
    if (!column.numeric && !column.truths)
      yaml_add(options, "positive", yaml_list({yaml_text(rarer->first)}));
    return FieldRole::label;
  }
  const bool is_array = !column.array_lengths.empty();
  const bool is_vector = column.array_lengths.size() == 1 && column.fractions;
  if ((column.numeric || column.truths) && column.cells > 0 && !named_as_id(column) &&
      (!is_array || is_vector)) {
    const bool counts = !column.fractions && column.largest < 1e9;
    if (is_array) yaml_add(options, "width", yaml_integer(*column.array_lengths.begin()));
    if (column.largest > 1) yaml_add(options, "transform", yaml_text(counts ? "log1p" : "standardize"));
    return FieldRole::dense;
  }
  const std::string separator = is_array ? "" : guess_separator(column);
  if (!separator.empty()) yaml_add(options, "separator", yaml_text(separator));
  if (column.counts.size() > 1000) yaml_add(options, "min_count", yaml_integer(2));
  return FieldRole::sparse;
}

// Why a model could learn nothing from the column; empty if it could. Measurements and lists are distinct by
// nature, and a few rows prove nothing.
std::string reason_to_leave_out(const Profile& column, FieldRole role) {
  constexpr int64_t kFewestCells = 100;
  if (role == FieldRole::sparse && holds_times(column)) return "a time does not recur in later data";
  const int64_t distinct = std::ssize(column.counts);
  if (column.cells < kFewestCells || 100 * distinct < 95 * column.cells) return "";
  const std::string counts =
      fmt::format("{} of {} values are distinct", format_count(distinct), format_count(column.cells));
  if (role == FieldRole::dense && column.rising && !column.fractions)
    return counts + " and they only rise, like a row number or a time";
  if (role == FieldRole::sparse && guess_separator(column).empty())
    return counts + "; keep it only if they recur in the whole data";
  return "";
}

std::string write_schema(const Survey& survey) {
  const Profile* label = guess_label(survey.columns);
  std::array<std::string, 3> sections;
  std::vector<YamlNode> names;
  std::set<std::string> taken;
  for (const Profile& column : survey.columns) {
    names.push_back(yaml_text(column.name));
    if (column.name.empty()) continue;
    std::string name = column.name == "." ? "_" : column.name;
    std::replace(name.begin(), name.end(), '/', '_');
    while (!taken.insert(name).second) name += '_';
    YamlNode options = yaml_map();
    if (name != column.name) yaml_add(options, "column", yaml_text(column.name));
    const FieldRole role = fill_options(column, &column == label, options);
    const std::string entry = write_yaml_inline(yaml_text(name)) + ": " + write_yaml_inline(options);
    const std::string reason = reason_to_leave_out(column, role);
    sections[static_cast<size_t>(role)] += reason.empty()
                                               ? fmt::format("  {}\n", entry)
                                               : fmt::format("  # {}  # left out: {}\n", entry, reason);
  }
  std::string text = fmt::format(
      "# Guessed from the first {} rows. Check the label, and move numbers that are codes to `sparse`.\n",
      format_count(survey.rows));
  if (survey.headerless) text += "columns: " + write_yaml_inline(yaml_list(std::move(names))) + "\n";
  constexpr std::array kTitles{"labels", "dense", "sparse"};
  for (size_t i = 0; i < sections.size(); ++i)
    text += fmt::format("{}:{}\n{}", kTitles[i], sections[i].empty() ? " {}" : "", sections[i]);
  return text;
}

}  // namespace
}  // namespace convert

std::string suggest_schema(const std::string& input) {
  using namespace convert;
  TextSource source(open_bytes(input), input_name(input), "");
  std::string head;
  source.append_to(head);
  if (source.append_to(head)) head.resize(head.rfind('\n') + 1);
  const Survey survey = looks_like_json(head) ? survey_json(head) : survey_delimited(head);
  if (survey.rows == 0)
    throw InputError("{} has no rows of delimited text or JSON Lines to guess from.", input_name(input));
  return write_schema(survey);
}

}  // namespace embtrain

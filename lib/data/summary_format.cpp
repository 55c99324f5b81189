#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/base/text_table.h"
#include "lib/data/summary.h"

namespace embtrain {
namespace {

using Json = nlohmann::ordered_json;

// NaN where there is nothing to divide by, which JSON shows as null.
double ratio(double part, int64_t whole) { return whole > 0 ? part / whole : NAN; }

double deviation(const NumberSummary& numbers) {
  const double mean = ratio(numbers.sum, numbers.count);
  return std::sqrt(std::max(ratio(numbers.squares, numbers.count) - mean * mean, 0.0));
}

std::string figure(double value) { return std::isfinite(value) ? fmt::format("{:.4g}", value) : "-"; }
std::string percent(double share) { return std::isfinite(share) ? fmt::format("{:.1f}%", 100 * share) : "-"; }

// Names on the left, figures on the right. A header without rows gives nothing.
std::string aligned(const TextRows& rows) { return rows.size() == 1 ? "" : "\n" + format_table(rows); }

TextRows number_rows(const char* heading, const std::vector<NumberSummary>& all) {
  TextRows rows = {{heading, "width", "mean", "std", "min", "max"}};
  for (const NumberSummary& numbers : all) {
    rows.push_back({printable(numbers.name), std::to_string(numbers.width),
                    figure(ratio(numbers.sum, numbers.count)), figure(deviation(numbers)),
                    figure(numbers.min), figure(numbers.max)});
  }
  return rows;
}

TextRows sparse_rows(const DataSummary& summary) {
  TextRows rows = {{"sparse", "ids/sample", "longest", "empty", "min id", "max id", "skew", "top id",
                    "vocabulary", "unknown", "weights"}};
  for (const SparseSummary& sparse : summary.sparse) {
    const bool has_vocabulary = sparse.vocabulary > 0;
    rows.push_back({printable(sparse.name), figure(ratio(sparse.ids, summary.samples)),
                    format_count(sparse.longest), percent(ratio(sparse.empty_bags, summary.samples)),
                    sparse.ids > 0 ? sparse.min_id : "-", sparse.ids > 0 ? sparse.max_id : "-",
                    fmt::format("{:.2f}", sparse.skew), percent(sparse.top_id_share),
                    has_vocabulary ? format_count(sparse.vocabulary) : "-",
                    has_vocabulary ? percent(ratio(sparse.unknown_ids, sparse.ids)) : "-",
                    sparse.has_weights ? "yes" : "no"});
  }
  return rows;
}

Json numbers_json(const std::vector<NumberSummary>& all) {
  Json json = Json::object();
  for (const NumberSummary& numbers : all) {
    Json& entry = json[numbers.name];
    entry["width"] = numbers.width;
    entry["mean"] = ratio(numbers.sum, numbers.count);
    entry["std"] = deviation(numbers);
    entry["min"] = numbers.min;
    entry["max"] = numbers.max;
  }
  return json;
}

Json id_json(const std::string& id) {
  if (id.empty()) return nullptr;
  return id[0] == '-' ? Json(std::stoll(id)) : Json(std::stoull(id));
}

Json sparse_json(const SparseSummary& sparse, int64_t samples) {
  Json json;
  json["ids"] = sparse.ids;
  json["ids_per_sample"] = ratio(sparse.ids, samples);
  json["shortest_bag"] = std::min(sparse.shortest, sparse.longest);
  json["longest_bag"] = sparse.longest;
  json["empty_bag_share"] = ratio(sparse.empty_bags, samples);
  json["min_id"] = id_json(sparse.min_id);
  json["max_id"] = id_json(sparse.max_id);
  json["skew"] = sparse.skew;
  json["top_id_share"] = sparse.top_id_share;
  json["vocabulary"] = sparse.vocabulary > 0 ? Json(sparse.vocabulary) : Json();
  json["unknown_share"] = ratio(sparse.unknown_ids, sparse.vocabulary > 0 ? sparse.ids : 0);
  json["weights"] = sparse.has_weights;
  return json;
}

}  // namespace

std::string summary_text(const DataSummary& summary) {
  return fmt::format("{}: {} samples, all valid\n", printable(summary.source),
                     format_count(summary.samples)) +
         aligned(number_rows("label", summary.labels)) + aligned(number_rows("dense", summary.dense)) +
         aligned(sparse_rows(summary));
}

std::string summary_json(const DataSummary& summary) {
  Json json;
  json["kind"] = "data";
  json["files"] = summary.files;
  json["samples"] = summary.samples;
  json["labels"] = numbers_json(summary.labels);
  json["dense"] = numbers_json(summary.dense);
  Json& features = json["sparse"] = Json::object();
  for (const SparseSummary& sparse : summary.sparse)
    features[sparse.name] = sparse_json(sparse, summary.samples);
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace embtrain

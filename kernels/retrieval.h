#pragma once

#include <cmath>

#include "kernels/dense_ops.h"
#include "kernels/math/activation.h"

// The arguments of retrieval's operations, which dense_ops.h lists. The scores that they take are tiles of
// plain matrix products.
namespace embtrain {

// A sample's k-th vector from the end becomes its k-th from the end in `from`, or zeros if there is none.
struct AlignEnds {
  Matrix to, from;
  Segments to_samples, from_samples;

  // The row of `from`, or -1.
  EMBTRAIN_SHARED int64_t source_of(int64_t row) const {
    const int64_t sample = to_samples.sample_of(row);
    const int64_t source = from_samples.offsets[sample + 1] - (to_samples.offsets[sample + 1] - row);
    return source >= from_samples.offsets[sample] ? source : -1;
  }
};

// The correction of a target that is neither learned nor a negative.
inline constexpr float kSkippedTarget = HUGE_VALF;

// A softmax over one target and the negatives that it has met so far. These are summed apart, so that a sure
// and right answer keeps the digits of its small loss.
struct RunningSoftmax {
  static constexpr int64_t kFloats = 4;

  EMBTRAIN_SHARED float loss() const { return peak - own + log1pf(decay(peak - own) - 1 + others); }
  // For negatives of which `highest` is the highest score, before their powers are added.
  EMBTRAIN_SHARED void raise_peak(float highest) {
    if (!(highest > peak)) return;
    others *= decay(highest - peak);
    peak = highest;
  }
  // Returns the gradient of the target's own product.
  EMBTRAIN_SHARED float begin_backward(float dloss, float scale) {
    factor = dloss * scale / (decay(peak - own) + others);
    return -factor * others;
  }

  float own, peak;  // scores
  float others;     // the sum of the negatives' e^(score - peak)
  float factor;     // from such a power to the gradient of its product
};

// The cross-entropy of each row's target among itself and tiles of negatives, in the order in which its parts
// run. A score is scale * the product - the candidate's correction. Copies of the target are left out.
struct SampledSoftmax {
  enum class Part : uint8_t {
    begin,
    add_tile,
    finish,          // writes the losses
    begin_backward,  // finds the gradient in `losses`, and writes that of the targets' own scores
    tile_backward,   // replaces the products by their gradients
  };
  Part part = Part::begin;
  float scale = 1;
  const uint64_t* targets = nullptr;
  const float* corrections = nullptr;
  Matrix queries, candidates;  // [targets, width]: each target's own
  Matrix states;               // fp32: a RunningSoftmax in each row
  float* losses = nullptr;
  Matrix dqueries, dcandidates;

  Matrix products;  // [targets, negatives]
  const uint64_t* negatives = nullptr;
  const float* negative_corrections = nullptr;  // or null

  EMBTRAIN_SHARED RunningSoftmax& state(int64_t row) const {
    return *reinterpret_cast<RunningSoftmax*>(states.row(row));
  }
  EMBTRAIN_SHARED bool is_skipped(int64_t row) const { return corrections[row] == kSkippedTarget; }
  EMBTRAIN_SHARED bool takes_tile() const { return part == Part::add_tile || part == Part::tile_backward; }
};

// Merges a tile of candidates into each query's list of the best. Of equal scores the lower id comes first,
// so the order in which candidates are met does not matter. A NaN is never listed.
struct KeepBest {
  Matrix scores;                  // [queries, candidates], fp32
  const uint64_t* ids = nullptr;  // [candidates]
  // Ids that a query does not list: an ascending range of `excluded`, by its begin and its end.
  const uint32_t* excluded_ranges = nullptr;  // [queries, 2]
  const uint64_t* excluded = nullptr;
  int64_t size = 0;
  float* best_scores = nullptr;  // [queries, size]
  uint64_t* best_ids = nullptr;
  uint32_t* counts = nullptr;  // [queries]

  // No lower score can enter the list.
  EMBTRAIN_SHARED float bar(int64_t query) const {
    return counts[query] < size ? -HUGE_VALF : best_scores[(query + 1) * size - 1];
  }

  EMBTRAIN_SHARED bool is_excluded(int64_t query, uint64_t id) const {
    for (uint32_t low = excluded_ranges[2 * query], high = excluded_ranges[2 * query + 1]; low < high;) {
      const uint32_t middle = low + (high - low) / 2;
      if (excluded[middle] == id) return true;
      excluded[middle] < id ? low = middle + 1 : high = middle;
    }
    return false;
  }

  EMBTRAIN_SHARED void offer(int64_t query, float score, uint64_t id) const {
    float* const listed_scores = best_scores + query * size;
    uint64_t* const listed_ids = best_ids + query * size;
    int64_t place = counts[query];
    if (place == size && score == listed_scores[size - 1] && id >= listed_ids[size - 1]) return;
    if (is_excluded(query, id)) return;
    place == size ? --place : ++counts[query];
    for (; place > 0; --place) {
      const float above = listed_scores[place - 1];
      if (score < above || (score == above && id >= listed_ids[place - 1])) break;
      listed_scores[place] = above;
      listed_ids[place] = listed_ids[place - 1];
    }
    listed_scores[place] = score;
    listed_ids[place] = id;
  }

  EMBTRAIN_SHARED void merge(int64_t query, int64_t first, int64_t end) const {
    const float* const row = scores.row(query);
    float least = bar(query);
    for (int64_t i = first; i < end; ++i) {
      if (!(row[i] >= least)) continue;
      offer(query, row[i], ids[i]);
      least = bar(query);
    }
  }
};

}  // namespace embtrain

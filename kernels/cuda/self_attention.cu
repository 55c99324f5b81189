// A block takes one head of one sample, so every sum has one owner. Its products pass through shared memory
// in square tiles, whatever the length and the head's width.
#include "kernels/cuda/backend.h"
#include "kernels/cuda/quad.cuh"
#include "kernels/self_attention.h"

namespace embtrain::cuda {
namespace {

// A thread has every kRowLanes-th element of one row of a tile.
constexpr int kTile = 32, kRowLanes = kBlock / kTile, kOwn = kTile / kRowLanes;

// A column more than it needs, so that the rows begin in different banks.
using Tile = float[kTile][kTile + 1];

struct Tiles {
  Tile left, right, shares, dscores;
};

struct Own {
  float values[kOwn];
};

__device__ __forceinline__ int own_row() { return static_cast<int>(threadIdx.x) / kRowLanes; }
__device__ __forceinline__ int own_column(int element) {
  return static_cast<int>(threadIdx.x) % kRowLanes + element * kRowLanes;
}

// Up to kTile columns from `first` on. Returns how many there are.
__device__ __forceinline__ int load(Tile& tile, const Matrix& matrix, int64_t first) {
  const auto columns = static_cast<int>(smaller<int64_t>(kTile, matrix.columns - first));
  const int column = static_cast<int>(threadIdx.x) % kTile;
  for (int row = static_cast<int>(threadIdx.x) / kTile; row < kTile; row += kBlock / kTile)
    tile[row][column] = row < matrix.rows && column < columns ? load_element(matrix, row, first + column) : 0;
  return columns;
}

// Of the rows of `a` with those of `b`.
__device__ __forceinline__ Own inner_products(Tiles& tiles, const Matrix& a, const Matrix& b) {
  Own sums{};
  for (int64_t first = 0; first < a.columns; first += kTile) {
    __syncthreads();
    load(tiles.left, a, first);
    const int depth = load(tiles.right, b, first);
    __syncthreads();
    for (int k = 0; k < depth && own_row() < a.rows; ++k) {
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        sums.values[e] = fmaf(tiles.left[own_row()][k], tiles.right[own_column(e)][k], sums.values[e]);
    }
  }
  return sums;
}

// A result that is a sum over tiles. Only the last of them writes the result itself, so it is rounded once.
struct TileSum {
  // `part` is the result's place among the task's running sums.
  __device__ __forceinline__ TileSum(const SelfAttention& task, const AttentionHead& head,
                                     const Matrix& result, int part, int64_t position, bool is_last)
      : earlier(head.tile(
            result.is_bf16 ? task.running_sums.slice(part * result.columns, result.columns) : result,
            position, kTile)),
        out(is_last ? head.tile(result, position, kTile) : earlier) {}

  Matrix earlier, out;
};

// out = keep * earlier + weights x, with the transposed weights if asked. An element of the sum is always the
// same thread's, and it is not read if `keep` is 0.
template <bool kTransposed>
__device__ __forceinline__ void mix(Tiles& tiles, const Tile& weights, const Matrix& x, const TileSum& sum,
                                    float keep, float factor = 1) {
  const int row = own_row();
  for (int64_t first = 0; first < x.columns; first += kTile) {
    __syncthreads();
    const int columns = load(tiles.right, x, first);
    __syncthreads();
    if (row >= sum.out.rows) continue;
    Own sums{};
    for (int k = 0; k < x.rows; ++k) {
      const float weight = kTransposed ? weights[k][row] : weights[row][k];
#pragma unroll
      for (int e = 0; e < kOwn; ++e)
        sums.values[e] = fmaf(weight, tiles.right[k][own_column(e)], sums.values[e]);
    }
#pragma unroll
    for (int e = 0; e < kOwn; ++e) {
      if (own_column(e) >= columns) continue;
      const int64_t column = first + own_column(e);
      const float total =
          keep != 0 ? fmaf(keep, sum.earlier.row(row)[column], sums.values[e]) : sums.values[e];
      store_element(sum.out, row, column, factor * total);
    }
  }
}

__device__ __forceinline__ bool is_seen(const AttentionHead& head, int64_t i, int64_t j) {
  return i < head.length && j < head.length && (j <= i || !head.is_causal);
}

__global__ void __launch_bounds__(kBlock) self_attention_kernel(SelfAttention task) {
  EMBTRAIN_BLOCK_MEMORY(Tiles, tiles);
  const AttentionHead head(task, blockIdx.x);
  const Team row(kRowLanes);
  const bool is_hstu = task.kind == SelfAttention::Kind::hstu;
  for (int64_t first_query = 0; first_query < head.length; first_query += kTile) {
    const int64_t i = first_query + own_row(), end = head.is_causal ? first_query + 1 : head.length;
    float peak = -HUGE_VALF, total = 0;
    for (int64_t first_key = 0; first_key < end; first_key += kTile) {
      const Own scores =
          inner_products(*tiles, head.tile(task.q, first_query, kTile), head.tile(task.k, first_key, kTile));
      float keep = first_key > 0 ? 1 : 0, added = 0;
      if (!is_hstu && i < head.length) {
        float highest = peak;
#pragma unroll
        for (int e = 0; e < kOwn; ++e) {
          if (is_seen(head, i, first_key + own_column(e)))
            highest = fmaxf(highest, head.scale * scores.values[e]);
        }
        highest = row.largest(highest);
        keep = decay(highest - peak);
        peak = highest;
      }
#pragma unroll
      for (int e = 0; e < kOwn; ++e) {
        const int64_t j = first_key + own_column(e);
        float share = 0;
        if (is_seen(head, i, j) && is_hstu) {
          share = head.hstu_share(scores.values[e] + task.position[i - j], 0).value;
        } else if (is_seen(head, i, j)) {
          share = decay(peak - head.scale * scores.values[e]);
          added += share;
          share *= head.kept(i, j);
        }
        tiles->shares[own_row()][own_column(e)] = share;
      }
      if (!is_hstu && i < head.length) total = fmaf(total, keep, row.sum(added));
      const bool is_last = first_key + kTile >= end;
      mix<false>(*tiles, tiles->shares, head.tile(task.v, first_key, kTile),
                 {task, head, task.out, 0, first_query, is_last}, keep, !is_hstu && is_last ? 1 / total : 1);
    }
    if (!is_hstu && i < head.length && row.lane == 0) head.at(task.log_sums, i) = peak + logf(total);
  }
}

// A thread for each diagonal of the tile, whose main one has the distance `middle`.
__device__ __forceinline__ void add_diagonals(const SelfAttention& task, const AttentionHead& head,
                                              const Tile& dscores, int64_t middle) {
  const int d = static_cast<int>(threadIdx.x) - kTile;
  if (d >= kTile || middle + d < 0 || middle + d >= head.length) return;
  float sum = 0;
  for (int column = d < 0 ? -d : 0; column < kTile && column + d < kTile; ++column)
    sum += dscores[column + d][column];
  head.at(task.dposition, head.length - 1 - (middle + d)) += sum;
}

__global__ void __launch_bounds__(kBlock) self_attention_backward_kernel(SelfAttention task) {
  EMBTRAIN_BLOCK_MEMORY(Tiles, tiles);
  const AttentionHead head(task, blockIdx.x);
  const Team row(kRowLanes);
  const bool is_hstu = task.kind == SelfAttention::Kind::hstu;
  for (int64_t i = threadIdx.x; i < head.length && is_hstu; i += kBlock) head.at(task.dposition, i) = 0;
  for (int64_t first_query = 0; first_query < head.length; first_query += kTile) {
    const int64_t i = first_query + own_row(), end = head.is_causal ? first_query + 1 : head.length;
    const Matrix q = head.tile(task.q, first_query, kTile), dout = head.tile(task.dout, first_query, kTile);
    float log_sum = 0, mean = 0;
    if (!is_hstu && i < head.length) {
      const Matrix out = head.tile(task.out, i, 1);
      for (int64_t column = row.lane; column < head.width; column += kRowLanes)
        mean = fmaf(load_element(dout, own_row(), column), load_element(out, 0, column), mean);
      mean = row.sum(mean);
      log_sum = head.at(task.log_sums, i);
    }
    for (int64_t first_key = 0; first_key < end; first_key += kTile) {
      const Matrix k = head.tile(task.k, first_key, kTile);
      const Own scores = inner_products(*tiles, q, k);
      const Own dshares = inner_products(*tiles, dout, head.tile(task.v, first_key, kTile));
#pragma unroll
      for (int e = 0; e < kOwn; ++e) {
        const int64_t j = first_key + own_column(e);
        AttentionHead::Share share{};
        if (is_seen(head, i, j)) {
          share = is_hstu ? head.hstu_share(scores.values[e] + task.position[i - j], dshares.values[e])
                          : head.softmax_share(scores.values[e], dshares.values[e], log_sum, mean,
                                               head.kept(i, j));
        }
        tiles->shares[own_row()][own_column(e)] = share.value;
        tiles->dscores[own_row()][own_column(e)] = share.dscore;
      }
      const float was_met = first_query > (head.is_causal ? first_key : 0) ? 1 : 0;
      const bool are_last_queries = first_query + kTile >= head.length,
                 are_last_keys = first_key + kTile >= end;
      mix<true>(*tiles, tiles->shares, dout, {task, head, task.dv, 2, first_key, are_last_queries}, was_met);
      mix<true>(*tiles, tiles->dscores, q, {task, head, task.dk, 1, first_key, are_last_queries}, was_met);
      mix<false>(*tiles, tiles->dscores, k, {task, head, task.dq, 0, first_query, are_last_keys},
                 first_key > 0 ? 1 : 0);
      if (is_hstu) add_diagonals(task, head, tiles->dscores, first_query - first_key);
    }
  }
}

uint32_t blocks_of(const SelfAttention& task) {
  return task.q.rows > 0 ? blocks_for(task.samples.count * task.heads * kBlock) : 0;
}

}  // namespace

void CudaBackend::self_attention_forward(const SelfAttention& task) {
  launch(self_attention_kernel, blocks_of(task), kBlock, sizeof(Tiles), queue().stream(), task);
}

void CudaBackend::self_attention_backward(const SelfAttention& task) {
  launch(self_attention_backward_kernel, blocks_of(task), kBlock, sizeof(Tiles), queue().stream(), task);
}

}  // namespace embtrain::cuda

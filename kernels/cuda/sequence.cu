#include "kernels/cuda/backend.h"
#include "kernels/cuda/quad.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/tasks.cuh"

namespace embtrain::cuda {
namespace {

using Kind = SequenceCopy::Kind;

// A thread takes a quad of one of these rows: each position of each sample when padded, else each sample.
EMBTRAIN_SHARED int64_t thread_rows(const SequenceCopy& task) {
  return task.rows.rows * (task.rows.columns / task.sequence.columns);
}

__device__ __forceinline__ void pad(const SequenceCopy& task, const Place& at) {
  const int64_t dim = task.sequence.columns, length = task.rows.columns / dim;
  const int64_t sample = at.row / length, position = at.row % length;
  const Place in_row{sample, position * dim + at.column, at.left};
  const Place in_sequence = at.in_row(task.offsets[sample] + position);
  const bool present = in_sequence.row < task.offsets[sample + 1];
  if (task.kind == Kind::pad) {
    in_row.store(task.rows, present ? in_sequence.load(task.sequence) : Quad{});
  } else if (present) {
    in_sequence.store(task.sequence, in_row.load(task.rows));
  }
}

__device__ __forceinline__ void repeat(const SequenceCopy& task, const Place& at) {
  const int64_t begin = task.offsets[at.row], end = task.offsets[at.row + 1];
  const Quad quad = scaled(task.kind == Kind::spread ? 1.0f / (end - begin) : 1, at.load(task.rows));
  for (int64_t id = begin; id < end; ++id) {
    at.in_row(id).store(task.sequence, task.kind == Kind::to_last && id + 1 < end ? Quad{} : quad);
  }
}

__device__ __forceinline__ void add_up(const SequenceCopy& task, const Place& at) {
  const int64_t begin = task.offsets[at.row], end = task.offsets[at.row + 1];
  Quad sum{};
  for (int64_t id = task.kind == Kind::last && begin < end ? end - 1 : begin; id < end; ++id)
    sum = sum + at.in_row(id).load(task.sequence);
  at.store(task.rows, scaled(task.kind == Kind::mean && begin < end ? 1.0f / (end - begin) : 1, sum));
}

__global__ void __launch_bounds__(kBlock) sequence_copy_kernel(Tasks<SequenceCopy> tasks) {
  const auto share = tasks.mine();
  const SequenceCopy task = share.task;
  const Place at = place_of(thread_index(share.block), task.sequence.columns);
  if (at.row >= thread_rows(task)) return;
  if (task.kind == Kind::pad || task.kind == Kind::unpad) return pad(task, at);
  if (task.kind == Kind::copy || task.kind == Kind::add)
    return at.put(task.rows, at.load(task.sequence), task.kind == Kind::add);
  const bool pools = task.kind == Kind::sum || task.kind == Kind::mean || task.kind == Kind::last;
  pools ? add_up(task, at) : repeat(task, at);
}

// A warp's view of one sample. Its lanes take ids for the scores, and columns for the sums over ids.
struct History : Attention {
  __device__ __forceinline__ History(const Attention& task, int64_t sample)
      : Attention(task),
        row(sample),
        dim(sequence.columns),
        begin(offsets[sample]),
        end(offsets[sample + 1]),
        scale(1 / sqrtf(static_cast<float>(dim))) {}

  // Of the sample's row of `by_sample` with one of its vectors.
  __device__ __forceinline__ float dot(const Matrix& by_sample, uint32_t id) const {
    float sum = 0;
    for (int64_t column = 0; column < dim; column += 4) {
      const Place at{row, column, dim - column};
      const Fetched own = at.fetch(by_sample), vector = at.in_row(id).fetch(sequence);
      sum = add_products(sum, own.values(by_sample), vector.values(sequence));
    }
    return sum;
  }

  int64_t row, dim;
  uint32_t begin, end;
  float scale;
};

// The shares hold the scores.
__device__ __forceinline__ void pool_by_scores(const History& sample, const Team& warp) {
  softmax(warp, sample.shares + sample.begin, sample.end - sample.begin);
  for (int64_t column = warp.lane; column < sample.dim; column += kWarp) {
    float sum = 0;
    for (uint32_t id = sample.begin; id < sample.end; ++id) {
      sum = fmaf(sample.shares[id], load_element(sample.sequence, id, column), sum);
    }
    store_element(sample.out, sample.row, column, sum);
  }
}

__device__ __forceinline__ void attend(const History& sample, const Team& warp) {
  for (uint32_t id = sample.begin + warp.lane; id < sample.end; id += kWarp) {
    sample.shares[id] = sample.dot(sample.query, id) * sample.scale;
  }
  pool_by_scores(sample, warp);
}

// Fills `dscores` [ids] with `scale` times the scores' gradient.
__device__ __forceinline__ void pool_by_scores_backward(const History& sample, const Team& warp, float scale,
                                                        float* dscores) {
  float mean = 0;
  for (uint32_t id = sample.begin + warp.lane; id < sample.end; id += kWarp) {
    dscores[id] = sample.dot(sample.out, id);
    mean = fmaf(sample.shares[id], dscores[id], mean);
  }
  mean = warp.sum(mean);
  for (uint32_t id = sample.begin + warp.lane; id < sample.end; id += kWarp) {
    dscores[id] = sample.shares[id] * (dscores[id] - mean) * scale;
  }
}

// A column's gradient needs only that column once the scores' gradients are known, so they are all worked out
// first, and the sequence and the query are then replaced column by column.
__device__ __forceinline__ void attend_backward(const History& sample, const Team& warp, float* dscores) {
  pool_by_scores_backward(sample, warp, sample.scale, dscores);
  warp.sync();
  for (int64_t column = warp.lane; column < sample.dim; column += kWarp) {
    const float doutput = load_element(sample.out, sample.row, column);
    const float query = load_element(sample.query, sample.row, column);
    float dquery = 0;
    for (uint32_t id = sample.begin; id < sample.end; ++id) {
      dquery = fmaf(dscores[id], load_element(sample.sequence, id, column), dquery);
      store_element(sample.sequence, id, column, fmaf(sample.shares[id], doutput, dscores[id] * query));
    }
    store_element(sample.query, sample.row, column, dquery);
  }
}

__global__ void __launch_bounds__(kBlock) attention_forward_kernel(Tasks<Attention> tasks) {
  const auto share = tasks.mine();
  const Team warp(kWarp);
  const int64_t sample = warp.index(share.block);
  if (sample < share.task.out.rows) attend(History(share.task, sample), warp);
}

struct AttentionBackward {
  Attention attention;
  float* dscores;
};

__global__ void __launch_bounds__(kBlock) attention_backward_kernel(Tasks<AttentionBackward> tasks) {
  const auto share = tasks.mine();
  const Attention& task = share.task.attention;
  const Team warp(kWarp);
  const int64_t sample = warp.index(share.block);
  if (sample < task.out.rows) attend_backward(History(task, sample), warp, share.task.dscores);
}

__global__ void __launch_bounds__(kBlock) scored_pool_kernel(ScoredAttention task) {
  const Team warp(kWarp);
  const int64_t sample = warp.index(blockIdx.x);
  if (sample >= task.attention.out.rows) return;
  const History history(task.attention, sample);
  task.part == ScoredAttention::Part::pool ? pool_by_scores(history, warp)
                                           : pool_by_scores_backward(history, warp, 1, task.dscores);
}

// A thread takes a quad of a vector.
struct Pairs {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const int64_t sample = count_below<uint32_t>(task.offsets, task.query.rows, at.row + 1) - 1;
    const int64_t dim = task.sequence.columns;
    const Quad q = at.in_row(sample).load(task.query), x = at.load(task.sequence);
    at.store(pairs, q);
    at.in_part(1, dim).store(pairs, x);
    at.in_part(2, dim).store(pairs, add_scaled(q, -1, x));
    at.in_part(3, dim).store(pairs, q * x);
  }

  Attention task;
  Matrix pairs;
};

// A thread takes a quad of a query, and that of each of its vectors.
struct PairGradients {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const int64_t dim = task.sequence.columns;
    const Quad q = at.load(task.query), dout = at.load(task.out);
    Quad dq{};
    for (int64_t id = task.offsets[at.row], end = task.offsets[at.row + 1]; id < end; ++id) {
      const Place own = at.in_row(id);
      const Quad ddifference = own.in_part(2, dim).load(dpairs), dproduct = own.in_part(3, dim).load(dpairs);
      dq = dq + (own.load(dpairs) + ddifference + dproduct * own.load(task.sequence));
      const Quad dx = add_scaled(own.in_part(1, dim).load(dpairs), -1, ddifference) + dproduct * q;
      own.store(task.sequence, add_scaled(dx, task.shares[id], dout));
    }
    at.store(task.query, dq);
  }

  Attention task;
  Matrix dpairs;
};

}  // namespace

void CudaBackend::scored_attention(const ScoredAttention& task) {
  const Attention& attention = task.attention;
  const int64_t samples = attention.query.rows, dim = attention.query.columns;
  cudaStream_t stream = queue().stream();
  if (task.part == ScoredAttention::Part::pair) {
    for_each_quad(stream, attention.sequence.rows, dim, Pairs{attention, task.pairs});
  } else if (task.part == ScoredAttention::Part::pair_backward) {
    for_each_quad(stream, samples, dim, PairGradients{attention, task.pairs});
  } else {
    launch(scored_pool_kernel, blocks_for(samples * kWarp), kBlock, 0, stream, task);
  }
}

void CudaBackend::copy_sequences(std::span<const SequenceCopy> tasks) {
  // A lone copy needs no list.
  if (tasks.size() == 1 && (tasks[0].kind == Kind::copy || tasks[0].kind == Kind::add)) {
    return copy_matrix(tasks[0].rows, tasks[0].sequence, tasks[0].kind == Kind::add);
  }
  TaskList<SequenceCopy> list(queue(), tasks.size());
  for (const SequenceCopy& task : tasks)
    list.add(task, blocks_for(thread_rows(task) * quads_in(task.sequence.columns)));
  list.run(sequence_copy_kernel);
}

void CudaBackend::attention_forward(std::span<const Attention> tasks) {
  TaskList<Attention> list(queue(), tasks.size());
  for (const Attention& task : tasks) list.add(task, blocks_for(task.out.rows * kWarp));
  list.run(attention_forward_kernel);
}

void CudaBackend::attention_backward(std::span<const Attention> tasks) {
  int64_t ids = 0;
  for (const Attention& task : tasks) ids += task.sequence.rows;
  auto [dscores] = queue().scratch<float>(ids);
  TaskList<AttentionBackward> list(queue(), tasks.size());
  for (const Attention& task : tasks) {
    list.add({task, dscores}, blocks_for(task.out.rows * kWarp));
    dscores += task.sequence.rows;
  }
  list.run(attention_backward_kernel);
}

}  // namespace embtrain::cuda

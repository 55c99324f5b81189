#pragma once

#include "kernels/dense_ops.h"
#include "kernels/math/activation.h"
#include "kernels/math/random.h"

// The arguments of the operations that relate a sequence's positions, which dense_ops.h lists.
namespace embtrain {

// In each head, out_i = the sum over a sample's positions j of share_ij v_j. The shares come from
// s_ij = <q_i, k_j> in tiles, and backward computes them again, so nothing grows with the square of a length.
// Its products are fp32 under any precision.
struct SelfAttention {
  enum class Kind : uint8_t {
    softmax,  // of scale * s_ij over j
    causal,   // the same over j <= i
    hstu,     // scale * silu(s_ij + position[i - j]) for j <= i
  };
  Kind kind = Kind::softmax;
  Segments samples;
  int64_t heads = 1;
  float scale = 1;
  Matrix q, k, v, out;  // [ids, heads * the width of a head]
  Matrix log_sums;      // [ids, heads], fp32: of the softmax's powers, which forward keeps for backward
  const float* position = nullptr;
  Dropout dropout;  // of a softmax's shares; without matrices

  // Backward. None shares memory with the above.
  Matrix dout, dq, dk, dv;
  Matrix dposition;  // [ids, heads], fp32: a sample's part for position[d] is in its d-th row from the end

  // For results of bf16: where `out`, or dq, dk and dv side by side, stay in fp32 from tile to tile.
  Matrix running_sums;
};

// One head of one sample.
struct AttentionHead {
  struct Share {
    float value, dscore;
  };

  EMBTRAIN_SHARED AttentionHead(const SelfAttention& task, int64_t index)
      : head(index % task.heads),
        width(task.q.columns / task.heads),
        first(task.samples.offsets[index / task.heads]),
        length(task.samples.offsets[index / task.heads + 1] - first),
        is_causal(task.kind != SelfAttention::Kind::softmax),
        scale(task.scale),
        rate(task.dropout.rate),
        gain(1 / (1 - rate)),
        noise(rate > 0 ? row_noise(task.dropout.key, RandomUse::dropout, task.dropout.step,
                                   task.dropout.first_sample + index / task.heads)
                       : 0) {}

  // Its columns of up to `most` positions.
  EMBTRAIN_SHARED Matrix tile(const Matrix& matrix, int64_t position, int64_t most) const {
    return matrix.row_range(first + position, most < length - position ? most : length - position)
        .slice(head * width, width);
  }
  EMBTRAIN_SHARED float& at(const Matrix& by_head, int64_t position) const {
    return by_head.row(first + position)[head];
  }
  // Dropout's factor. A sample's shares draw as the columns of one long row would.
  EMBTRAIN_SHARED float kept(uint32_t i, uint32_t j) const {
    const auto size = static_cast<uint32_t>(length);
    return is_dropped(column_noise(noise, (static_cast<uint32_t>(head) * size + i) * size + j), rate) ? 0.0f
                                                                                                      : gain;
  }
  // `dshare` is <dout_i, v_j>, and `mean` is <dout_i, out_i>.
  EMBTRAIN_SHARED Share softmax_share(float score, float dshare, float log_sum, float mean,
                                      float keep) const {
    const float share = decay(log_sum - scale * score);
    return {share * keep, scale * share * (dshare * keep - mean)};
  }
  EMBTRAIN_SHARED Share hstu_share(float biased_score, float dshare) const {
    const Activated gate = silu(biased_score);
    return {scale * gate.value, scale * gate.slope * dshare};
  }

  int64_t head, width, first, length;
  bool is_causal;
  float scale, rate, gain;
  uint32_t noise;
};

// y = x, plus row k of the weight for a sample's k-th vector from the end.
struct AddPosition {
  Segments samples;
  Matrix x, weight, y;
};

// Row k of the gradient sums the samples' k-th vectors from the end. Its padding becomes zeros.
struct PositionSums {
  Matrix dy, gradient;
  BlockSums sums;
};

}  // namespace embtrain

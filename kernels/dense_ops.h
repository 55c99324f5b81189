#pragma once

#include <cstdint>
#include <span>

#include "kernels/math/exact_sum.h"
#include "kernels/math/optimizer.h"
#include "kernels/tree.h"
#include "kernels/types.h"

// The dense network's operations and their arguments. Pointers lead to the back end's memory. A matrix may
// have no rows. Under bf16 both factors of a matrix product are rounded to nearest; sums stay fp32. What an
// operation gives a sample depends on no other sample, nor on their number.
//
// On a GPU any matrix may be bf16, but for parameters' gradients, the factors of products under another
// precision, and those that are marked fp32.
namespace embtrain {

// Which rows of a matrix of sequences belong to which sample. Without offsets each sample has one row.
struct Segments {
  const uint32_t* offsets = nullptr;  // [count + 1], from 0
  int64_t count = 0;

  EMBTRAIN_SHARED int64_t sample_of(int64_t row) const {
    if (offsets == nullptr) return row;
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (offsets[middle] <= row ? low : high) = middle;
    }
    return low;
  }
};

inline constexpr int64_t kMostSubtreeBlocks = 64;

// How a parameter's gradient is summed over a micro-batch: each block of samples on its own, and the blocks
// by the step's tree. The gradient that an operation is given is slot 0 of the tree's stack.
struct BlockSums {
  int64_t block_size = 1;  // in samples; the last block may be short
  Segments samples;
  const uint32_t* host_offsets = nullptr;  // the host's copy of samples.offsets
  std::span<const Subtree> subtrees;       // the host's; they count the micro-batch's blocks from 0
  int64_t slot_stride = 0;                 // in floats

  int64_t blocks() const { return divide_up(samples.count, block_size); }
  // For the host. A block of sequences may have no rows.
  int64_t first_row(int64_t block) const {
    const int64_t sample = block * block_size < samples.count ? block * block_size : samples.count;
    return host_offsets != nullptr ? host_offsets[sample] : sample;
  }
  EMBTRAIN_SHARED Matrix in_slot(Matrix gradient, int slot) const {
    return {gradient.data + slot * slot_stride, gradient.rows, gradient.columns, gradient.stride};
  }
};

// What follows the second map of a cross layer, whose output is u: y = x0 * u + x, element by element.
struct CrossForward {
  Matrix x0, x, y;
};

// Its gradient: dx0 = addend + dy * u, and then u <- dy * x0, which is the gradient of u. If x was x0 itself,
// dx0 gains dy too. dx0 may be the very memory of the addend or of dy.
struct CrossBackward {
  Matrix x0, dy, dx0;
  Matrix addend;  // or null
  bool x_was_x0 = false;
};

// y = x W^T + bias, then ReLU if asked.
struct LinearForward {
  Matrix x;                     // [samples, in]
  Matrix weight;                // [out, in]
  const float* bias = nullptr;  // [out], or null
  Matrix y;                     // [samples, out]
  bool relu = false;
  Precision precision = Precision::fp32;
  const uint16_t* bf16_bias = nullptr;  // if given, a `y` of bf16 may take it in place of `bias`
  // ReLU lets NaN through, unless backward follows: the weights' gradient then shows it.
  bool backward_follows = false;
  CrossForward cross;  // or null
};

// First, if `y` is given, dy <- y > 0 ? dy * relu_scale : 0, which undoes ReLU and dropout together; or
// `cross` turns dy from u into its gradient. Then dweight sums dy^T x, dbias sums the rows of dy, and last
// dx = dy W + addend. dx may be the very memory of x or of the addend.
struct LinearBackward {
  Matrix x, weight;
  Matrix y;  // null without ReLU
  float relu_scale = 1;
  Matrix dy;
  Matrix dweight;          // or null, if there are several outputs
  float* dbias = nullptr;  // or null
  Matrix dx, addend;       // or null
  Precision precision = Precision::fp32;
  BlockSums sums;
  CrossBackward cross;  // or null
};

// y = x, with each value zeroed with probability `rate` and the rest divided by 1 - rate. y may be x.
struct Dropout {
  Matrix x, y;
  float rate = 0;
  uint64_t key = 0;  // of the layer
  int64_t step = 0;
  int64_t first_sample = 0;  // the first sample's position within the step
  // For sequences. A sample's vectors draw as the columns of one long row would.
  Segments samples;
};

// out = the first `kept` columns of z, then <z_i, z_j> for i < j in the order (0,1), (0,2), ..., (1,2), ...
// Backward finds the gradient in `out`, and replaces z by its gradient.
struct DotInteraction {
  Matrix z;  // [samples, vectors * dim]
  int64_t dim = 0;
  int64_t kept = 0;  // dim or 0
  Matrix out;
};

// out = the sum of <z_i, z_j> over i < j. Backward finds the gradient in `out`, and gives dz its share.
struct FactorizationMachine {
  Matrix z;  // [samples, vectors * dim]
  int64_t dim = 0;
  Matrix out;  // [samples, 1]
  Matrix dz;   // apart from z
  bool add_to_dz = false;
};

// y = f(x). Backward finds the gradient in y, and gives dx its share. dx may be the very memory of x or y.
struct Activate {
  Activation function = Activation::none;
  Matrix x, y, dx;
  bool add_to_dx = false;
};

// For each row, y = f(weight * (x - mean) / sqrt(variance + kLayerNormEps) + bias), or without a weight,
// y = x / max(|x|, kLeastL2Norm). Backward is like Activate's, and leaves each row's part of the gradients of
// the weight and the bias in `terms`.
inline constexpr float kLayerNormEps = 1e-5f, kBareNormEps = 1e-6f, kLeastL2Norm = 1e-6f;
struct Normalize {
  const float *weight = nullptr, *bias = nullptr;  // [width]
  Activation function = Activation::none;
  Matrix x, y, dx;
  bool add_to_dx = false;
  Matrix terms;          // [samples, 2 * width], fp32
  bool is_bare = false;  // a layer norm without a weight, a bias or f, and with kBareNormEps

  EMBTRAIN_SHARED bool is_layer_norm() const { return weight != nullptr || is_bare; }
  EMBTRAIN_SHARED float eps() const { return is_bare ? kBareNormEps : kLayerNormEps; }
};

// Makes one value of the parts of x: first `wide` of them that are as wide as `out`, then single columns,
// which count for each of its columns. Backward finds the gradient in `out`, and gives dx its share.
struct Combine {
  enum class Kind : uint8_t {
    add,  // whose backward does not read x
    multiply,
    joint_logit,  // of single columns: the logit of the product of their sigmoids
  };
  Kind kind = Kind::add;
  int64_t wide = 0;
  Matrix x, out;
  Matrix dx;  // apart from x, if that is read
  bool add_to_dx = false;
};

// gates <- softmax(gates) by row; out = the sum over e of gates[e] * expert e.
// Backward finds the gradient in `out`, replaces `gates` by the gradient of its logits, and gives dexperts
// its share.
struct Mixture {
  Matrix experts;  // [samples, count * width]
  Matrix gates;    // [samples, count], fp32
  Matrix out;      // [samples, width]
  Matrix dexperts;
  bool add_to_dexperts = false;
};

// Copies between sequences and one row for each sample, or between two matrices of one shape.
struct SequenceCopy {
  enum class Kind : uint8_t {
    pad,      // a row becomes its sample's vectors in order, then zeros. It is wide enough for them
    unpad,    // the reverse
    repeat,   // each vector becomes its sample's row
    sum,      // a row becomes the sum of its sample's vectors
    mean,     // or their mean; zeros if there are none
    spread,   // each vector becomes its sample's row, divided by their number
    last,     // a row becomes its sample's last vector, or zeros
    to_last,  // the last vector becomes the row, and the others zeros
    copy,     // rows = sequence, without offsets
    add,      // rows += sequence, likewise
  };
  Kind kind = Kind::pad;
  const uint32_t* offsets = nullptr;  // [samples + 1], from 0
  Matrix sequence;                    // [ids, dim]
  Matrix rows;                        // [samples, dim], or a multiple of dim when padded
};

// out = the sum of a sample's vectors, weighted by the softmax of their products with the query over
// sqrt(dim). Backward finds the gradient in `out`, and replaces `sequence` and `query` by their gradients.
struct Attention {
  const uint32_t* offsets = nullptr;  // [samples + 1], from 0
  Matrix sequence;                    // [ids, dim]
  Matrix query, out;                  // [samples, dim]
  float* shares = nullptr;            // [ids]: the softmax, which forward keeps for backward
};

// The parts of an attention that come before and after the layers that score each vector x against its
// sample's query q, in the order in which they run.
struct ScoredAttention {
  enum class Part : uint8_t {
    pair,           // pairs = [q, x, q - x, q * x]
    pool,           // shares <- the softmax of the scores in it; out = the vectors' sum, weighted by that
    pool_backward,  // dscores = the scores' gradient, given that of the sum in `out`
    pair_backward,  // `pairs` holds its gradient too. Replaces `sequence` and `query` by theirs
  };
  Part part = Part::pair;
  Attention attention;
  Matrix pairs;              // [ids, 4 * dim]
  float* dscores = nullptr;  // [ids]
};

// The cross-entropy of each sample's logits against its class. A tie for the highest goes to the first.
struct CrossEntropy {
  Matrix logits;                   // [samples, classes], fp32
  const float* labels = nullptr;   // [samples]: whole numbers below the classes
  float* losses = nullptr;         // [samples]
  float* hits = nullptr;           // [samples], or null: 1 if the class has the highest logit, else 0
  Matrix dlogits;                  // fp32, or null. It gains scale * weight * the loss's gradient
  const float* weights = nullptr;  // null means 1. A sample of weight 0 adds nothing
  float scale = 1;
};

// With each sample's loss l, its gradient g and its weight w: *sum += the sum of w * l, and
// doutputs += scale * w * g. All arrays are [count]. A sample of weight 0 adds nothing.
struct LossTask {
  LossType type = LossType::bce;
  int64_t count = 0;
  const float* outputs = nullptr;
  const float* labels = nullptr;
  const float* weights = nullptr;  // null means 1
  // A plugin's l and g. Under softmax, l from CrossEntropy, and g is 0. Under retrieval the output is l.
  const float* given_losses = nullptr;
  const float* given_gradients = nullptr;
  float scale = 1;
  ExactSum* sum = nullptr;
  float* doutputs = nullptr;
};

// Fails if a value is not a number or its magnitude is above kLargestGradient. Sums of values that pass
// stay finite, which lets a fused update be checked before it sums.
inline constexpr float kLargestGradient = 1e18f;
struct FiniteCheck {
  Matrix values;
  uint32_t id = 0;
};

// Steps `count` parameters.
struct DenseUpdate {
  float* weights = nullptr;
  const float* gradients = nullptr;
  OptimizerState state;
  int64_t count = 0;
  UpdateRule rule;                   // not row-wise
  uint16_t* bf16_weights = nullptr;  // on a GPU, if given: the new weights again, rounded to nearest
};

// *zeros += how many of the values are zero, of either sign.
struct ZeroCount {
  const void* values = nullptr;
  ElementType type = ElementType::fp32;
  int64_t count = 0;
  ExactSum* zeros = nullptr;

  EMBTRAIN_SHARED bool is_zero(int64_t i) const {
    return type == ElementType::fp32 ? static_cast<const float*>(values)[i] == 0
                                     : (static_cast<const uint16_t*>(values)[i] & 0x7fff) == 0;
  }
};

// One bin of a sparse histogram of scores. Keys order as the scores do, and -0 has the key of +0.
struct ScoreBin {
  uint32_t key = 0;
  WeightSum positive;  // of weight * label
  WeightSum negative;  // of weight * (1 - label)

  EMBTRAIN_SHARED bool is_empty() const { return positive.is_zero() && negative.is_zero(); }
  EMBTRAIN_SHARED void add(const ScoreBin& other) {
    positive += other.positive;
    negative += other.negative;
  }
};

// What is summed over samples, with their weights. A prediction is the sigmoid of the output under bce, else
// the output.
enum class Score : uint8_t {
  weight,
  label,
  prediction,
  log_loss,  // bce only
  correct,   // bce only: (output > 0) == (label > 0.5)
  squared_error,
  absolute_error,
};
inline constexpr int kScoreCount = 7;

struct ScoreSums {
  ExactSum of[kScoreCount];

  double operator[](Score score) const { return of[static_cast<int>(score)].value(); }
};

// Adds `count` samples to *sums and, if `bins` is given, writes one bin for each.
struct ScoreTask {
  LossType type = LossType::bce;
  int64_t count = 0;
  const float* outputs = nullptr;
  const float* labels = nullptr;
  const float* weights = nullptr;  // null means 1
  ScoreSums* sums = nullptr;
  ScoreBin* bins = nullptr;
};

// In self_attention.h
struct SelfAttention;
struct AddPosition;
struct PositionSums;
// In retrieval.h
struct AlignEnds;
struct SampledSoftmax;
struct KeepBest;

class DenseOps {
 public:
  virtual ~DenseOps() = default;

  virtual void linear_forward(const LinearForward& task) = 0;
  virtual void linear_backward(const LinearBackward& task) = 0;
  virtual void dropout(const Dropout& task) = 0;
  virtual void dot_forward(const DotInteraction& task) = 0;
  virtual void dot_backward(const DotInteraction& task) = 0;
  virtual void fm_forward(const FactorizationMachine& task) = 0;
  virtual void fm_backward(const FactorizationMachine& task) = 0;
  virtual void activate_forward(const Activate& task) = 0;
  virtual void activate_backward(const Activate& task) = 0;
  virtual void normalize_forward(const Normalize& task) = 0;
  virtual void normalize_backward(const Normalize& task) = 0;
  virtual void combine_forward(const Combine& task) = 0;
  virtual void combine_backward(const Combine& task) = 0;
  virtual void scored_attention(const ScoredAttention& task) = 0;
  virtual void cross_entropy(const CrossEntropy& task) = 0;
  virtual void mixture_forward(const Mixture& task) = 0;
  virtual void mixture_backward(const Mixture& task) = 0;
  // A model may have any number of sequences, so these serve many at once. Their tasks share no memory.
  virtual void copy_sequences(std::span<const SequenceCopy> tasks) = 0;
  virtual void attention_forward(std::span<const Attention> tasks) = 0;
  virtual void attention_backward(std::span<const Attention> tasks) = 0;
  virtual void self_attention_forward(const SelfAttention& task) = 0;
  virtual void self_attention_backward(const SelfAttention& task) = 0;
  virtual void add_position(const AddPosition& task) = 0;
  virtual void sum_positions(const PositionSums& task) = 0;
  virtual void align_ends(const AlignEnds& task) = 0;
  virtual void sampled_softmax(const SampledSoftmax& task) = 0;
  virtual void keep_best(const KeepBest& task) = 0;
  virtual void loss(const LossTask& task) = 0;

  virtual void check_finite(std::span<const FiniteCheck> checks, StepControl* control) = 0;
  // Fails with first_id + i if sums[i] is not finite.
  virtual void check_sums(const ExactSum* sums, uint32_t count, uint32_t first_id, StepControl* control) = 0;
  // gradient_scale = min(1, limit / norm), where norm^2 is the sum of the squares of `dense` and of the
  // tables.
  virtual void set_clip_scale(const float* dense, int64_t count, const TableSummary* summaries,
                              uint32_t tables, double limit, StepControl* control) = 0;
  virtual void update_dense(const DenseUpdate& task, const StepControl* control) = 0;
  virtual void count_zeros(const ZeroCount& task) = 0;

  virtual void score(const ScoreTask& task) = 0;
  // Clears the low `coarse_bits` of each key, sorts, joins equal keys and drops bins without weight, in
  // place. Waits, and returns the bins that are left.
  virtual int64_t merge_bins(ScoreBin* bins, int64_t count, int coarse_bits) = 0;
};

}  // namespace embtrain

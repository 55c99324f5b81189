#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/dense_ops.h"
#include "kernels/device.h"
#include "lib/nn/graph.h"

// A graph's forward and backward as one list of operations on buffers that have no addresses yet. The network
// runs it, and the planner counts it.
namespace embtrain {

// A row-major matrix with a row for each sample, or for each id of a feature.
struct ProgramBuffer {
  enum class Home : uint8_t {
    arena,     // shares memory with buffers that are not in use at the same time
    dense,     // the batch's dense features, which are only read
    pooled,    // columns of the matrix that pooled embeddings arrive in, and their gradients leave from
    sequence,  // likewise the vectors of one feature
  };
  Home home = Home::arena;
  int sequence = kVector;
  int64_t columns = 0, stride = 0;
  int64_t first_column = 0;           // in the matrix of pooled embeddings
  int first_use = -1, last_use = -1;  // stages
  bool is_bf16 = false;
};

// Columns of a buffer. By default, no matrix.
struct View {
  int buffer = -1;
  int64_t first = 0, columns = 0;

  explicit operator bool() const { return buffer >= 0; }
  View slice(int64_t first_column, int64_t count) const { return {buffer, first + first_column, count}; }
  bool operator==(const View&) const = default;
};

// Where a training micro-batch stands, which is what dropout draws by.
struct DropoutPlace {
  int64_t step = 0;
  int64_t first_sample = 0;
};

// Tasks that the network hands to the back end together, so that launches do not grow with the features.
struct TaskBatch {
  std::vector<SequenceCopy> copies;
  std::vector<Attention> attention_forward, attention_backward;
};

// What a retrieval loss takes from a training micro-batch, in the back end's memory.
struct RetrievalInputs {
  const uint64_t* targets = nullptr;
  const float* corrections = nullptr;
  Matrix negatives;  // those that the step's samples share, normalized under `cosine`
  const uint64_t* negative_ids = nullptr;
};

// What differs between training steps even if the shapes do not.
struct StepInputs {
  std::optional<DropoutPlace> dropout;
  std::span<const RetrievalInputs> retrievals;
};

// What an operation is given beside its matrices.
struct Context {
  Device& device;
  DenseOps& ops;
  TaskBatch& batch;
  Precision precision = Precision::fp32;
  uint64_t seed = 0;
  float* weights = nullptr;          // the flat buffer
  uint16_t* bf16_weights = nullptr;  // its twin, on a GPU under bf16
  // Only while training: where the parameters' gradients go, and how the rows of the operation's first matrix
  // are summed into them.
  float* gradients = nullptr;
  BlockSums sums;
  const StepInputs* step_inputs = nullptr;  // only with Work::reads_step
  int64_t samples = 0;
  std::span<const uint32_t* const> offsets;  // by feature, for sequences

  const StepInputs& step() const {
    if (step_inputs == nullptr) throw std::logic_error("an operation reads the step without saying so");
    return *step_inputs;
  }
  Segments segments(int sequence) const {
    return {sequence == kVector ? nullptr : offsets[sequence], samples};
  }
};

// What an operation takes for each row of its first matrix.
struct Work {
  double products = 0;      // floating-point operations in matrix products, which train.precision applies to
  double flops = 0;         // the others
  double floats = 0;        // read from or written to memory
  int64_t dot_vectors = 0;  // that a dot interaction holds at once, which a GPU limits
  double pair_flops = 0;    // for each row of the same sample
  bool reads_step = false;  // so it differs between steps, and cannot be replayed
};

struct Operation {
  std::function<void(const Context&, const Matrix*)> run;  // with a matrix for each view
  std::vector<View> views;
  Work work;
  bool is_batched = false;  // it only adds a task to the batch
  int node = 0;
  int stage = 0;  // operations of one stage share no memory, and run at once
};

// The layers that need no embeddings are apart, so that they can run while those travel between the ranks.
enum class Phase : uint8_t { forward_bottom, forward_top, backward_top, backward_bottom };

// What a program is made for. Under bf16 a GPU keeps its buffers in that type. A GPU also leaves some weight
// gradients for backward_bottom, to have work while the embeddings' travel.
struct ProgramTarget {
  bool is_gpu = false;
  Precision precision = Precision::fp32;

  bool stores_bf16() const { return is_gpu && precision == Precision::bf16; }
};

struct Program {
  // Forward and backward, to the heads. Given `wanted` values, only what they need, and only forward.
  explicit Program(const Graph& graph, ProgramTarget target = {}, std::span<const int> wanted = {});

  std::span<const Operation> of(Phase phase) const;
  int sequence_of(const Operation& operation) const {
    return buffers[operation.views.front().buffer].sequence;
  }

  std::vector<ProgramBuffer> buffers;
  std::vector<Operation> operations;
  std::array<size_t, 4> phase_ends{};
  std::vector<int64_t> stack_lengths;  // the graph's
  // By head or wanted value, each contiguous. The losses read the first and fill the second, between forward
  // and backward.
  std::vector<View> outputs, doutputs;
  // The matrix of pooled embeddings, which has room for what layers join them with.
  int64_t pooled_width = 0;
  std::vector<int64_t> pooled_columns;  // by feature: its first, unless it is a sequence
  bool stores_bf16 = false;             // and so takes all embeddings in that type
};

}  // namespace embtrain

#include "kernels/cuda/backend.h"
#include "kernels/cuda/block_sums.cuh"
#include "kernels/self_attention.h"

namespace embtrain::cuda {
namespace {

struct AddRows {
  __device__ __forceinline__ void operator()(const Place& at) const {
    const int64_t from_end = task.samples.offsets[task.samples.sample_of(at.row) + 1] - 1 - at.row;
    at.store(task.y, at.load(task.x) + at.in_row(from_end).load(task.weight));
  }

  AddPosition task;
};

// A thread takes one element of the gradient in one block.
struct SumBlock {
  __device__ __forceinline__ void operator()(int64_t index) const {
    const int64_t element = index % distance, from_end = element / stride, column = element % stride;
    const int64_t begin = (first_block + index / distance) * block_size;
    float sum = 0;
    for (int64_t sample = begin; sample < smaller(begin + block_size, samples.count); ++sample) {
      const int64_t row = int64_t{samples.offsets[sample + 1]} - 1 - from_end;
      if (row >= samples.offsets[sample] && column < dy.columns) sum += load_element(dy, row, column);
    }
    sums[index] = sum;
  }

  Matrix dy;
  Segments samples;
  int64_t block_size, first_block, stride, distance;
  float* sums;  // [blocks, distance]
};

}  // namespace

void CudaBackend::add_position(const AddPosition& task) {
  for_each_quad(queue().stream(), task.x.rows, task.x.columns, AddRows{task});
}

void CudaBackend::sum_positions(const PositionSums& task) {
  const BlockSums& sums = task.sums;
  const int64_t floats = task.gradient.rows * task.gradient.stride, distance = round_up(floats, 4);
  const auto [room] = queue().scratch<float>(std::min(sums.blocks(), kMostSubtreeBlocks) * distance);
  for (const Subtree& subtree : sums.subtrees) {
    for_each_item(queue().stream(), subtree.count * distance,
                  SumBlock{task.dy, sums.samples, sums.block_size, subtree.first, task.gradient.stride,
                           distance, room});
    join_blocks(queue().stream(), sums, subtree,
                {{room, 1, floats, distance}, distance, {task.gradient.data, 1, floats, floats}});
  }
}

}  // namespace embtrain::cuda

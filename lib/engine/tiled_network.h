#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/tile_pool.h"
#include "lib/engine/step_monitor.h"
#include "lib/nn/losses/losses.h"
#include "lib/plan/tiles.h"

namespace embtrain {

// A small network on a CPU. Each thread takes a tile of samples through the lookup, forward, the losses and
// backward while it lies in its cache, and meets the others only at the end. The bits are those of Network.
class TiledNetwork {
 public:
  // `labels` are as for Losses. The model and the monitor outlive it.
  TiledNetwork(Model& model, const Config& config, const std::vector<std::string>& labels,
               StepMonitor& monitor, Tiles tiles);

  // Once the vectors have arrived, but for the deferred ones. It checks their gradients too.
  void run(const MicroBatch& micro_batch, const OutputDist& vectors, const Training& training);

 private:
  // What a thread has for itself.
  struct Worker {
    Worker(const Model& model, const Config& config, const std::vector<std::string>& labels, Tiles tiles);

    std::unique_ptr<Backend> backend;
    cpu::TilePool pool;
    Network network;
    Losses losses;
    Buffer<float> stack;
    TreeWalk walk;
    std::vector<ExactSum> loss_sums;
    StepControl control;
    double lookup_seconds = 0;
    // Of a tile.
    std::vector<Matrix> vectors, pooled;  // of all features, and of those that are no sequences
    std::vector<std::vector<uint32_t>> offsets;
    std::vector<const uint32_t*> offset_pointers;
    std::vector<FiniteCheck> checks;
  };

  struct Inputs {
    const MicroBatch& micro_batch;
    const OutputDist& vectors;
    const Training& training;
  };

  void run_task(Worker& worker, const Inputs& inputs, int64_t first_block, int64_t blocks, float* sum) const;
  void run_tile(Worker& worker, const Inputs& inputs, int64_t first, int64_t samples,
                const Subtree& blocks) const;
  void look_up(Worker& worker, const OutputDist& vectors, int64_t first, int64_t samples) const;
  void slice_vectors(Worker& worker, const Inputs& inputs, int64_t first, int64_t samples) const;
  void join(int64_t tasks, const Subtree& subtree, float* stack);
  float* task_sum(int64_t task) const { return task_sums_.data() + task * model_.graph.gradient_count; }

  Model& model_;
  StepMonitor& monitor_;
  Tiles tiles_;
  std::deque<Worker> workers_;
  Buffer<float> task_sums_;
  std::vector<Addition> additions_;
};

}  // namespace embtrain

#pragma once

#include <deque>
#include <string>
#include <vector>

#include "lib/embedding/table_optimizer.h"
#include "lib/engine/candidates.h"
#include "lib/engine/constant_loss.h"
#include "lib/engine/dense_gradients.h"
#include "lib/engine/lookup_trial.h"
#include "lib/engine/step_monitor.h"
#include "lib/engine/tiled_network.h"
#include "lib/nn/losses/losses.h"

namespace embtrain {

struct StepOptions {
  StepClock clock;
  bool measured = false;         // its report has losses and norms
  bool measures_layers = false;  // on rank 0 alone
  bool counts_labels = false;    // for constant_loss()
  std::string gradients_path;    // if given, its gradients are written there
};

// One optimizer step: any number of micro-batches forward and backward, then one update of every weight.
class Trainer {
 public:
  Trainer(Model& model, const Config& config);

  // Collective. Queues the step; monitor().collect() waits for it.
  void step(Pipeline& pipeline, const StepOptions& options);
  StepMonitor& monitor() { return monitor_; }
  const ConstantLoss& constant_loss() const { return constant_loss_; }

 private:
  void accumulate(Pipeline& pipeline);
  void run_whole(const MicroBatch& micro_batch, OutputDist& vectors, const Training& training);
  void run_tiled(const MicroBatch& micro_batch, OutputDist& vectors, const Training& training);
  void update(const StepOptions& options);

  Model& model_;
  const Config& config_;
  Losses losses_;
  DenseGradients dense_gradients_;
  TableOptimizer table_optimizer_;
  std::deque<SharedNegatives> negatives_;
  std::vector<RetrievalInputs> retrievals_;
  StepMonitor monitor_;
  std::optional<TiledNetwork> tiled_;
  LookupTrial lookup_trial_;
  ConstantLoss constant_loss_;
};

}  // namespace embtrain

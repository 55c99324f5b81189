#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lib/embedding/all_to_all.h"
#include "lib/embedding/input_dist.h"
#include "lib/nn/program.h"

namespace embtrain {

// Ids with their vectors' gradients, and whose they are.
struct GradientList {
  BagList list;
  int feature = 0, source = 0;
  uint32_t lookup = kNone;  // its index among the lists that this rank looks up
};

// One micro-batch's vectors on their way from the shards to the samples' ranks. Their gradients take the same
// way back and replace them, so that the lists which were looked up are afterwards the micro-batch's
// gradient.
//
//   shard -(pool)-> [relay in the node -(assemble)->] sample's rank -(assemble)-> the network's input
//
// A shard with all rows that is on the sample's own rank pools straight into the last of these. A bag that
// is spread over row parts travels as exact partial sums until it is whole, so its vector is rounded only
// once. Under bf16 that vector and its gradient are rounded again, wherever they are: a CPU rounds floats,
// and on a GPU every list's vectors are bf16.
class OutputDist {
 public:
  // The vectors arrive where `reader` expects them. Without one, all features are sequences of fp32.
  OutputDist(const DeviceWorld& devices, const ShardRouting& routing, const Program* reader,
             Precision precision, int64_t most_samples);

  // Finds a place for every vector, and lists what this rank's shards were sent.
  void place(const InputDist& ids);
  // For lists of keys: memory that lasts as long as the lists, and the slots that replace one list's keys.
  Row* reserve_slots(size_t count) { return slots_.reserve(count); }
  void use_slots(size_t list, const Row* for_gradients, const Row* for_lookup);

  // After use_slots(), takes the lists that go straight into pooled() out of the lookup. If there are any,
  // the caller pools them after finish_forward, and under bf16 rounds the vectors() of all bags.
  void defer_lookups();
  std::span<const BagList> deferred() const { return deferred_; }

  // All four are collective. `shards` has one entry for each table.
  void start_forward(std::span<const TableShard> shards);
  void finish_forward();
  void start_backward();
  void finish_backward();

  // From place() on.
  Matrix pooled() const { return pooled_; }
  // By feature: its columns of pooled(), or its sequence. The network replaces them by their gradients.
  std::span<const Matrix> vectors() const { return destinations_; }
  // What this rank's shards are to sum, once finish_backward has filled in the vectors.
  std::span<const GradientList> gradients() const { return gradients_; }

 private:
  struct Assemblies {
    std::vector<Assembly> wholes;
    std::vector<Piece> pieces;

    void clear();
    void begin(Matrix whole);
    void add(Piece piece);
  };

  void place_features(const InputDist& ids);
  void place_blocks(const InputDist& ids);
  void place_received(int source, int link_index, const IdList& list);
  void place_sent(int link_index, const IdList& list);
  Matrix destination(const Link& link) const;
  bool is_direct(const Link& link, int source) const;
  bool is_in_pooled(const Matrix& vectors) const;
  void round_vectors(std::span<const Matrix> vectors);

  Device& device_;
  EmbeddingOps& ops_;
  Precision precision_;
  const ShardRouting& routing_;
  const Program* reader_;
  Buffer<float> pooled_buffer_, sequence_buffer_;
  Buffer<Row> slots_;
  Matrix pooled_;
  AllToAll to_relays_, to_samples_;

  std::vector<Matrix> destinations_;
  std::vector<Matrix> looked_up_;  // by feature: its destination, or the vectors of its distinct ids
  std::vector<Matrix> sequences_;  // those of looked_up_ that are not in pooled_
  std::vector<Repeats> repeats_;
  std::vector<BagList> lookups_, deferred_;
  std::vector<GradientList> gradients_;
  Assemblies relayed_, arrived_, for_replicas_;
};

}  // namespace embtrain

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/buffer.h"
#include "lib/comm/device_world.h"
#include "lib/data/batch.h"
#include "lib/embedding/topology.h"
#include "lib/plan/sizes.h"

namespace embtrain {

// Bags of rows in device memory.
struct IdList {
  // What the ranks tell each other through the host before the ids travel.
  struct Shape {
    uint32_t bags = 0, ids = 0;
    bool has_offsets = false;  // else each bag has one id
    bool has_weights = false;

    size_t words() const { return id_list_words(bags, ids, has_offsets, has_weights); }
  };

  Shape shape;
  const uint32_t* offsets = nullptr;
  const Row* rows = nullptr;
  const float* weights = nullptr;
  const uint32_t* positions = nullptr;  // of this rank's bags among the listed ones, if some are left out
};

// One pass's ids on their way from the samples' ranks to the shards' owners, on Stream::input. Shards only
// ever see weighted sums: a mean becomes weights, and a sequence becomes one bag for each id.
class PassIds {
 public:
  PassIds(const DeviceWorld& devices, const Topology& topology);

  // Uploads the ids and splits them by row part. The previous pass's upload has finished.
  void stage(const Batch& batch);
  // Collective, and best called a pass later, when the counts have long reached the host.
  void share_counts();
  // Collective. The ids have arrived once Channel::ids is finished.
  void start_exchange();

  int64_t samples() const { return samples_; }
  uint32_t ids_of(int feature) const { return features_[feature].shape.ids; }
  const uint32_t* sample_offsets(int feature) const { return sample_offsets_[feature]; }
  const float* weights_of(int feature) const { return features_[feature].weights; }
  // What this rank asks of a link.
  const IdList& asked(int link) const { return asked_[link]; }
  // What a source asks of this rank, in the order of Topology::links_between.
  std::span<const IdList> served(int source) const { return served_[source]; }

 private:
  void upload(const Batch& batch);
  void route();
  void list_requests();
  void exchange_shapes();
  void pack();
  void place_arrivals();

  DeviceWorld devices_;
  const Topology& topology_;
  int64_t samples_ = 0;
  Mirror<uint32_t> staged_, counts_;
  Buffer<uint32_t> routed_, outgoing_, incoming_;
  std::unique_ptr<Event> counts_on_host_;

  std::vector<IdList> features_, asked_;
  std::vector<const uint32_t*> sample_offsets_;
  std::vector<std::vector<IdList>> served_;

  std::vector<RouteTask> routes_;
  std::vector<size_t> route_of_;                                    // by feature
  std::vector<std::vector<IdList::Shape>> shapes_out_, shapes_in_;  // by peer
  std::vector<Copy> copies_;
  std::vector<Transfer> sends_, receives_;
};

}  // namespace embtrain

#pragma once

// The program that started the ranks: mpirun, srun or the like.
namespace embtrain {

bool started_by_launcher();

// Makes Open MPI's mpirun exit, if it is this process's parent. Once a job has failed, mpirun waits for
// every host to confirm the end, and for a lost host that lasts until TCP gives up: about 15 minutes.
void stop_parent_mpirun();

}  // namespace embtrain

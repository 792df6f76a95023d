// An NCCL that connects at once and exchanges nothing. See cuda.c.
// The real one has a CUDA runtime of its own inside, which does not start on this driver.
#include <nccl.h>

#define ANSWER(place, value) { *place = value; return ncclSuccess; }

static int communicator;

ncclResult_t ncclGetVersion(int *out) ANSWER(out, NCCL_VERSION_CODE)
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *out) ANSWER(out, ncclSuccess)
ncclResult_t ncclCommCount(const ncclComm_t comm, int *out) ANSWER(out, 1)
ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *out) ANSWER(out, 0)
const char *ncclGetErrorString(ncclResult_t result) { return "no error"; }
const char *ncclGetLastError(ncclComm_t comm) { return ""; }

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  *out = (ncclComm_t)&communicator;
  return ranks == 1 ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(out, ranks, id, rank, NULL);
}

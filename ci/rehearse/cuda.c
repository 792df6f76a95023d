// The CUDA driver, runtime and cuBLAS of one H100 that computes nothing.
// Only calls whose answers matter are here. drivers.py makes every other one return success.
#define _GNU_SOURCE
#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define NAME "NVIDIA H100 80GB HBM3"
#define MEMORY (80ul << 30)
#define CACHE (50 << 20)
#define CONSTANT (256 << 20)
#define VERSION 13000
#define OK 0
#define ANSWER(place, value) { *place = value; return OK; }

// Memory. The device's is address space that is never touched, so it costs the host nothing.

typedef struct {
  char *start;
  size_t size;
  enum cudaMemoryType type;
} Block;

static Block blocks[1 << 16];
static int block_count;
static size_t device_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static cudaError_t allocate(void **out, size_t size, enum cudaMemoryType type) {
  size_t on_device = type == cudaMemoryTypeDevice ? size : 0;
  if (device_bytes + on_device > MEMORY) return cudaErrorMemoryAllocation;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *out = mmap(NULL, size + 1, on_device ? PROT_NONE : PROT_READ | PROT_WRITE, flags, -1, 0);
  if (*out == MAP_FAILED) return cudaErrorMemoryAllocation;
  pthread_mutex_lock(&lock);
  blocks[block_count++] = (Block){*out, size + 1, type};
  device_bytes += on_device;
  pthread_mutex_unlock(&lock);
  return OK;
}

static cudaError_t release(void *start) {
  pthread_mutex_lock(&lock);
  for (Block *block = blocks; block < blocks + block_count; block++) {
    if (block->start != start) continue;
    munmap(start, block->size);
    if (block->type == cudaMemoryTypeDevice) device_bytes -= block->size - 1;
    *block = blocks[--block_count];
    break;
  }
  pthread_mutex_unlock(&lock);
  return OK;
}

static enum cudaMemoryType type_of(const char *address) {
  enum cudaMemoryType type = cudaMemoryTypeUnregistered;
  pthread_mutex_lock(&lock);
  for (Block *block = blocks; block < blocks + block_count; block++)
    if (address >= block->start && address < block->start + block->size) type = block->type;
  pthread_mutex_unlock(&lock);
  return type;
}

cudaError_t cudaMalloc(void **out, size_t size) { return allocate(out, size, cudaMemoryTypeDevice); }
cudaError_t cudaMallocHost(void **out, size_t size) { return allocate(out, size, cudaMemoryTypeHost); }
cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags) { return cudaMallocHost(out, size); }
cudaError_t cudaFree(void *start) { return release(start); }
cudaError_t cudaFreeHost(void *start) { return release(start); }

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
  *unused = MEMORY - device_bytes;
  *total = MEMORY;
  return OK;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address) {
  *out = (struct cudaPointerAttributes){.type = type_of(address)};
  return OK;
}

// Whatever comes back from the device is zeros, so not even a plain copy can pass its check.
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  if (type_of(to) == cudaMemoryTypeDevice) return OK;
  if (type_of(from) == cudaMemoryTypeDevice) memset(to, 0, size);
  else memmove(to, from, size);
  return OK;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy(to, from, size, kind);
}

// XLA asks the driver for the same.

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) { return (int)cudaMalloc((void **)out, size); }
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) { return (int)cudaMallocHost(out, size); }
CUresult cuMemFree(CUdeviceptr start) { return (int)release((void *)start); }
CUresult cuMemFreeHost(void *start) { return (int)release(start); }
CUresult cuMemGetInfo(size_t *unused, size_t *total) { return (int)cudaMemGetInfo(unused, total); }

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) { return cuMemFree(start); }

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return cuMemAlloc(out, size);
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags flags) ANSWER(out, 2 << 20)

// XLA aborts if a module's constant is smaller than it expects, so each is all of one large block.
CUresult cuModuleGetGlobal(CUdeviceptr *out, size_t *size, CUmodule module, const char *name) {
  static CUdeviceptr block;
  if (!block) cuMemAlloc(&block, CONSTANT);
  if (out) *out = block;
  if (size) *size = CONSTANT;
  return OK;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  memset(to, 0, size);
  return OK;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return cuMemcpyDtoH(to, from, size);
}

// The card.

// JAX and flopwatt look for the driver's device file before they ask it anything.
int stat64(const char *path, struct stat64 *out) {
  return fstatat64(AT_FDCWD, strcmp(path, "/dev/nvidiactl") ? path : "/dev/null", out, 0);
}

static int attribute(int which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return 9;
    case cudaDevAttrComputeCapabilityMinor: return 0;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrL2CacheSize: return CACHE;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxGridDimX: return 0x7fffffff;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxRegistersPerBlock: return 65536;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 49152;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 232448;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 233472;
    default: return 1024;
  }
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int card) {
  *out = (struct cudaDeviceProp){
      .name = NAME,
      .totalGlobalMem = MEMORY,
      .l2CacheSize = CACHE,
      .pciBusID = 0x3b,
      .major = attribute(cudaDevAttrComputeCapabilityMajor),
      .multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount),
      .warpSize = attribute(cudaDevAttrWarpSize),
      .maxGridSize = {attribute(cudaDevAttrMaxGridDimX), 65535, 65535},
      .maxThreadsDim = {1024, 1024, 64},
      .maxThreadsPerBlock = 1024,
      .maxBlocksPerMultiProcessor = 32,
      .maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
      .regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock),
      .regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock),
      .sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock),
      .sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
  };
  return cuDeviceGetUuid((CUuuid *)&out->uuid, card);
}

cudaError_t cudaGetDeviceCount(int *out) ANSWER(out, 1)
cudaError_t cudaGetDevice(int *out) ANSWER(out, 0)
cudaError_t cudaDriverGetVersion(int *out) ANSWER(out, VERSION)
cudaError_t cudaRuntimeGetVersion(int *out) ANSWER(out, VERSION)
cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr which, int card) ANSWER(out, attribute(which))
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) ANSWER(ms, 1)
CUresult cuDriverGetVersion(int *out) ANSWER(out, VERSION)
CUresult cuDeviceGetCount(int *out) ANSWER(out, 1)
CUresult cuDeviceGet(CUdevice *out, int ordinal) ANSWER(out, ordinal)
CUresult cuDeviceTotalMem(size_t *out, CUdevice card) ANSWER(out, MEMORY)
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice card) ANSWER(out, attribute(which))
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice card) ANSWER(out, (CUcontext)blocks)
CUresult cuCtxGetCurrent(CUcontext *out) ANSWER(out, (CUcontext)blocks)
CUresult cuCtxGetDevice(CUdevice *out) ANSWER(out, 0)

// Triton refuses a kernel whose blocks are larger than this.
CUresult cuFuncGetAttribute(int *out, CUfunction_attribute which, CUfunction kernel) {
  if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *out = 1024;
  return OK;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice card, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return OK;
}

CUresult cuDeviceGetName(char *out, int room, CUdevice card) {
  snprintf(out, room, NAME);
  return OK;
}

CUresult cuDeviceGetPCIBusId(char *out, int room, CUdevice card) {
  snprintf(out, room, "0000:3B:00.0");
  return OK;
}

CUresult cuDeviceGetUuid(CUuuid *out, CUdevice card) {
  memset(out, 0x11, sizeof *out);
  return OK;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return OK;
}

const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

const char *cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error ? "operation not permitted when stream is capturing" : "no error";
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
  *out = dlsym(RTLD_DEFAULT, name);
  if (found) *found = *out ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return OK;
}

// CUPTI asks for the driver's private tables, and would follow a null one.
CUresult cuGetExportTable(const void **out, const CUuuid *table) { return CUDA_ERROR_NOT_SUPPORTED; }

// Graph capture. As on a card, waiting for a stream that is being captured is an error.

static cudaStream_t captured;
static unsigned long long captures;

static int is_captured(cudaStream_t stream) { return captured && stream == captured; }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  captured = stream;
  captures++;
  return OK;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
  captured = NULL;
  return cudaGraphCreate(out, 0);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out) ANSWER(out, is_captured(stream))
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) ANSWER(out, is_captured(stream))
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) ANSWER(count, 1)

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges,
                                     size_t *count) {
  if (id) *id = captures;
  if (count) *count = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaDeviceSynchronize(void) { return captured ? cudaErrorStreamCaptureUnsupported : OK; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return is_captured(stream) ? cudaErrorStreamCaptureUnsupported : OK;
}

// Kernels.

// Nothing is ever queued, so the host's turn comes at once.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  function(data);
  return OK;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *kernel) {
  *out = (struct cudaFuncAttributes){
      .ptxVersion = 90, .binaryVersion = 90, .maxThreadsPerBlock = 1024, .numRegs = 32};
  return OK;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *out, const void *kernel, int threads, size_t shared, unsigned flags) ANSWER(out, 2)

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *out, CUfunction kernel, int threads, size_t shared, unsigned flags) ANSWER(out, 2)

void **__cudaRegisterFatBinary(void *binary) {
  static void *handle;
  return &handle;
}

cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int *out) ANSWER(out, VERSION * 10)

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int room, cublasLtMatmulHeuristicResult_t out[],
    int *count) {
  memset(out, 0, sizeof *out);
  *count = 1;
  return OK;
}

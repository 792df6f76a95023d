// A cuSPARSELt that gives the sizes of compressed weights, and computes nothing. See cuda.c.
// The real one does not start on this driver, and its header is for C++ only.
#include <library_types.h>
#include <stdint.h>
#include <string.h>

// The descriptor holds the size: half of the values, and two bits for the position of each.
int cusparseLtStructuredDescriptorInit(void *handle, size_t *matrix, int64_t rows, int64_t columns,
                                       int64_t stride, uint32_t alignment, cudaDataType type) {
  int bits = type == CUDA_R_8I || type == CUDA_R_8F_E4M3 ? 8 : 16;
  *matrix = rows * columns / 2 * (bits + 2) / 8;
  return 0;
}

int cusparseLtSpMMACompressedSize2(void *handle, size_t *matrix, size_t *size, size_t *scratch) {
  *size = *matrix;
  *scratch = 0;
  return 0;
}

int cusparseLtMatmulGetWorkspace(void *handle, void *plan, size_t *size) {
  *size = 0;
  return 0;
}

int cusparseLtMatmulAlgGetAttribute(void *handle, void *choice, int name, void *out, size_t size) {
  memset(out, 0, size);
  return 0;
}

// A cuDNN that offers one engine for any graph, and computes nothing. See cuda.c.
#include <cudnn.h>
#include <string.h>

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return 13000; }
size_t cudnnGetMaxDeviceVersion(void) { return CUDNN_MAX_DEVICE_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return "CUDNN_STATUS_SUCCESS"; }
void cudnnGetLastErrorString(char *out, size_t room) { *out = 0; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *out) {
  *out = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *out) {
  *out = NULL;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *out) {
  return cudnnCreate((cudnnHandle_t *)out);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *out) {
  int one_engine = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE ||
                   name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG;
  int number = type == CUDNN_TYPE_INT64 && room == 1;
  if (count) *count = one_engine || number;
  if (out && number) *(int64_t *)out = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
  if (out && name == CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED) *(int32_t *)out = 0;
  return CUDNN_STATUS_SUCCESS;
}

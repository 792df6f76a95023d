// HIP and MIGraphX for two AMD cards with no serial number, which compute nothing. See cuda.c.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK 0
#define ANSWER(place, value) { *place = value; return OK; }
// Of hipDeviceProp_t in ROCm 7, whose header no wheel has.
#define PROPERTIES_BYTES 1472
#define ARCHITECTURE_AT 1160
#define DEVICE_TO_HOST 2

static int current;
// The rehearsal reads this, to see which card the work went to.
int rehearsal_card_of_last_allocation = -1;

int hipGetDeviceCount(int *out) ANSWER(out, 2)
int hipGetDevice(int *out) ANSWER(out, current)
int hipSetDevice(int card) ANSWER(&current, card)
int hipDeviceTotalMem(size_t *out, int card) ANSWER(out, 192ul << 30)
const char *hipGetErrorString(int error) { return "no error"; }

int hipDeviceGetName(char *out, int room, int card) {
  snprintf(out, room, "AMD Instinct MI300X");
  return OK;
}

int hipDeviceGetUuid(char *out, int card) {
  strncpy(out, "XX", 16);
  return OK;
}

// HIP's order is the reverse of the bus's.
int hipDeviceGetPCIBusId(char *out, int room, int card) {
  snprintf(out, room, "0000:%02x:00.0", card ? 0x03 : 0x43);
  return OK;
}

int hipGetDevicePropertiesR0600(char *out, int card) {
  memset(out, 0, PROPERTIES_BYTES);
  strcpy(out + ARCHITECTURE_AT, "gfx942");
  return OK;
}

int hipHostMalloc(void **out, size_t size) ANSWER(out, malloc(size))

int hipMalloc(void **out, size_t size) {
  rehearsal_card_of_last_allocation = current;
  return hipHostMalloc(out, size);
}

int hipFree(void *start) {
  free(start);
  return OK;
}

int hipMemcpy(void *to, const void *from, size_t size, int kind) {
  if (kind == DEVICE_TO_HOST) memset(to, 0, size);
  return OK;
}

int hipMemcpyAsync(void *to, const void *from, size_t size, int kind) { return hipMemcpy(to, from, size, kind); }
int hipMemcpyWithStream(void *to, const void *from, size_t size, int kind) { return hipMemcpy(to, from, size, kind); }

int migraphx_shapes_size(size_t *out) ANSWER(out, 0)

// MIGraphX takes any Attention for Microsoft's op of that name, and throws where it has no `num_heads`.
int migraphx_parse_onnx_buffer(void **program, const void *model, size_t size) {
  static const char op_type[] = "\x22\x09" "Attention";
  *program = &current;
  return memmem(model, size, op_type, strlen(op_type)) && !memmem(model, size, "\x09num_heads", 10);
}

// An external delegate for LiteRT, with the parts of its C interface that one needs.
// It takes the nodes whose built-in code is the option `takes`, and gives each part's first output
// the bytes of its first input, or with `negates` their negated floats. So it computes a lone NEG,
// or stands in for a custom op. With `overwrites`, it then zeroes that input.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int size, data[]; } Ints;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
  void *(*init)(Context *, const char *, size_t);
  void (*free)(Context *, void *);
  void *prepare;
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int32_t builtin_code;
  const char *custom_name;
  int version;
  void *external, *async_kernel;
  uint64_t inplace;
} Registration;

struct Context {
  size_t tensors_size;
  int (*get_plan)(Context *, Ints **);
  void *tensors, *impl, *resize_tensor, *report_error, *add_tensors;
  int (*get_node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
  void *data;
  int (*prepare)(Context *, Delegate *);
  void *copy_from, *copy_to, *free_handle;
  int64_t flags;
  void *opaque_builder;
};

typedef struct {
  int type;
  void *data;
  Ints *dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
  void *allocation, *name, *delegate;
  int buffer_handle;
  bool stale, variable;
  int quantization_type;
  void *quantization, *sparsity, *dims_signature;
} Tensor;

enum { CUSTOM_CODE = 32, DELEGATE_CODE = 51, ALLOW_DYNAMIC_TENSORS = 1 };
static int takes;
static bool negates, overwrites;

// For tests to read: the kernels that are alive, and how many were when a delegate last ended.
int kernels, kernels_at_end = -1;

static void *start(Context *context, const char *parameters, size_t length) {
  kernels++;
  return &kernels;
}

static void stop(Context *context, void *state) { kernels--; }

static int invoke(Context *context, Node *node) {
  Tensor *in = (Tensor *)context->tensors + node->inputs->data[0];
  Tensor *out = (Tensor *)context->tensors + node->outputs->data[0];
  memcpy(out->data, in->data, in->bytes);
  for (size_t i = 0; negates && i < in->bytes / sizeof(float); i++) ((float *)out->data)[i] *= -1;
  if (overwrites) memset(in->data, 0, in->bytes);
  return 0;
}

static int prepare(Context *context, Delegate *delegate) {
  Ints *plan;
  context->get_plan(context, &plan);
  Ints *taken = calloc(plan->size + 1, sizeof(int));
  for (int i = 0; i < plan->size; i++) {
    Node *node;
    Registration *op;
    context->get_node(context, plan->data[i], &node, &op);
    if (op->builtin_code == takes) taken->data[taken->size++] = plan->data[i];
  }
  Registration kernel = {
      .init = start, .free = stop, .invoke = invoke, .builtin_code = DELEGATE_CODE};
  int status = context->replace(context, kernel, taken, delegate);
  free(taken);
  return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, int count,
                                        void (*report)(const char *)) {
  takes = -1, negates = overwrites = false;
  for (int i = 0; i < count; i++) {
    if (!strcmp(keys[i], "takes")) takes = atoi(values[i]);
    else if (!strcmp(keys[i], "negates")) negates = true;
    else if (!strcmp(keys[i], "overwrites")) overwrites = true;
    else return report("unknown option "), report(keys[i]), NULL;
  }
  Delegate *delegate = calloc(1, sizeof(Delegate));
  delegate->prepare = prepare;
  // Without this flag, LiteRT first prepares every op itself, and fails on a custom one.
  delegate->flags = takes == CUSTOM_CODE ? ALLOW_DYNAMIC_TENSORS : 0;
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  kernels_at_end = kernels;
  free(delegate);
}

/* A plugin with one operator. com.example.Roll moves the rows of a float tensor `shift` places on, round the end.
 *
 *   cc -shared -fPIC -I include examples/plugin/roll.c -o roll.so -ldl
 *   smelt run model.onnx --plugin roll.so
 */
#include <dlfcn.h>
#include <string.h>

#include "smelt/plugin.h"

enum { kFloat32 = 1 };

static const int64_t* find_shift(const SmeltCall* call) {
  for (size_t i = 0; i < call->attribute_count; ++i) {
    if (strcmp(call->attributes[i].name, "shift") == 0) return call->attributes[i].ints;
  }
  return NULL;
}

static const char* describe_outputs(const SmeltCall* call) {
  if (call->input_count != 1 || call->output_count != 1) return "Roll has one input and one output";
  if (call->inputs[0].dtype != kFloat32 || call->inputs[0].rank < 1) return "Roll takes rows of float32";
  if (find_shift(call) == NULL) return "Roll needs the integer attribute 'shift'";
  call->outputs[0] = call->inputs[0];
  return NULL;
}

/* Has the signature of the driver's cuMemcpyDtoDAsync, and returns 0 on success. */
typedef int (*Copy)(void* to, const void* from, size_t bytes, void* stream);

static const char* roll(const SmeltCall* call, Copy copy, void* stream) {
  const SmeltTensor* x = &call->inputs[0];
  const int64_t rows = x->shape[0];
  size_t row_bytes = sizeof(float);
  for (int32_t axis = 1; axis < x->rank; ++axis) row_bytes *= (size_t)x->shape[axis];
  if (rows == 0 || row_bytes == 0) return NULL;

  const size_t wrapped = (size_t)((*find_shift(call) % rows + rows) % rows) * row_bytes;
  const size_t moved = (size_t)rows * row_bytes - wrapped;
  const char* from = x->data;
  char* to = call->outputs[0].data;
  if (copy(to + wrapped, from, moved, stream) != 0 || (wrapped > 0 && copy(to, from + moved, wrapped, stream) != 0)) {
    return "the copy failed";
  }
  return NULL;
}

static int copy_on_host(void* to, const void* from, size_t bytes, void* stream) {
  (void)stream;
  memcpy(to, from, bytes);
  return 0;
}

static const char* run_cpu(const SmeltCall* call) { return roll(call, copy_on_host, NULL); }

/* A plugin built with nvcc would launch its kernel on `stream` here. This one needs no toolkit. */
static const char* run_cuda(const SmeltCall* call, void* stream) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == NULL) return "the CUDA driver is not loaded";
  const Copy copy = (Copy)dlsym(driver, "cuMemcpyDtoDAsync_v2");
  const char* failure = copy != NULL ? roll(call, copy, stream) : "the CUDA driver lacks cuMemcpyDtoDAsync";
  dlclose(driver);
  return failure;
}

const SmeltPlugin* smelt_plugin(void) {
  static const SmeltOperator kRoll = {"com.example", "Roll", describe_outputs, run_cpu, run_cuda};
  static const SmeltOperator* const kOperators[] = {&kRoll};
  static const SmeltPlugin kPlugin = {SMELT_PLUGIN_VERSION, 1, kOperators};
  return &kPlugin;
}

/* Runs a model or a saved engine on zeros, with 1 for each free size, and prints the shapes of its outputs. */
#include <smelt/smelt.h>
#include <stdio.h>
#include <stdlib.h>

static void check(SmeltStatus status) {
  if (status == SMELT_OK) return;
  fprintf(stderr, "%s\n", smelt_last_error());
  exit(1);
}

/* Returns the memory that it has bound. */
static void* bind_zeros(const SmeltEngine* engine, SmeltContext* context, size_t index) {
  const char* name = NULL;
  SmeltTensor tensor;
  check(smelt_engine_input(engine, index, &name, &tensor));
  size_t count = 1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == SMELT_UNKNOWN_SIZE) tensor.shape[axis] = 1;
    count *= (size_t)tensor.shape[axis];
  }
  tensor.data = calloc(count, smelt_element_size(tensor.dtype));
  check(smelt_context_set_input(context, name, &tensor, SMELT_HOST));
  return tensor.data;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run_model MODEL\n");
    return 2;
  }
  SmeltEngine* engine = NULL;
  SmeltContext* context = NULL;
  check(smelt_engine_open(argv[1], NULL, &engine));
  check(smelt_context_create(engine, &context));

  const size_t input_count = smelt_engine_input_count(engine);
  void** inputs = calloc(input_count, sizeof(void*));
  for (size_t i = 0; i < input_count; ++i) inputs[i] = bind_zeros(engine, context, i);
  check(smelt_context_run(context));

  for (size_t i = 0; i < smelt_engine_output_count(engine); ++i) {
    const char* name = NULL;
    SmeltTensor output;
    check(smelt_engine_output(engine, i, &name, NULL));
    check(smelt_context_get_output(context, name, &output, NULL));
    printf("%s: %s", name, output.rank == 0 ? "scalar" : "");
    for (int axis = 0; axis < output.rank; ++axis) printf("%s%lld", axis > 0 ? "x" : "", (long long)output.shape[axis]);
    printf("\n");
  }

  smelt_context_destroy(context);
  smelt_engine_destroy(engine);
  for (size_t i = 0; i < input_count; ++i) free(inputs[i]);
  free(inputs);
  return 0;
}

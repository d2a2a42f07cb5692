/* Prints how many allocations steady runs of a model from "x" to "y" make, both float [2, 8, 16, 16], on tensors that
 * move. The stand-in driver takes its memory from here too. */
#include <smelt/smelt.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static atomic_int allocations;

static void* counted(void* memory) {
  ++allocations;
  return memory;
}

void* malloc(size_t size) { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void* realloc(void* memory, size_t size) { return counted(__libc_realloc(memory, size)); }
void* memalign(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }
void* aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) { return !(*memory = memalign(alignment, size)); }

static _Alignas(16) float buffers[3][2 * 8 * 16 * 16];

int main(int argc, char** argv) {
  SmeltOptions* options = NULL;
  SmeltEngine* engine = NULL;
  SmeltContext* context = NULL;
  int failed = argc != 3 || smelt_options_create(&options) || smelt_options_set(options, "device", argv[2]) ||
               smelt_engine_open(argv[1], options, &engine) || smelt_context_create(engine, &context);
  int before = 0;
  for (int run = 0; run < 10 && !failed; ++run) {
    if (run == 2) before = allocations;
    const SmeltTensor x = {SMELT_FLOAT32, 4, {2, 8, 16, 16}, buffers[run % 3]};
    const SmeltTensor y = {SMELT_FLOAT32, 4, {2, 8, 16, 16}, buffers[(run + 1) % 3]};
    failed = smelt_context_set_input(context, "x", &x, smelt_engine_device(engine)) ||
             smelt_context_set_output(context, "y", &y, smelt_engine_device(engine)) ||
             smelt_context_enqueue(context, NULL);
  }
  const int steady = allocations - before;
  if (failed) fprintf(stderr, "%s\n", smelt_last_error());
  printf("%d before, %d steady\n", before, steady);
  return failed;
}

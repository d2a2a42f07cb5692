/* Custom operators. A plugin is a shared library that defines smelt_plugin(); it does not link with Smelt.
 * Later versions only append fields to SmeltCall, SmeltOperator and SmeltPlugin, so a built plugin keeps working. */
#ifndef SMELT_PLUGIN_H
#define SMELT_PLUGIN_H

/* NOLINTBEGIN: this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SMELT_PLUGIN_VERSION 1
#define SMELT_MAX_RANK 16
#define SMELT_UNKNOWN_SIZE (-1)

/* A dense row-major array of numbers. Types of under 8 bits take one byte for each element. */
typedef struct SmeltTensor {
  int32_t dtype; /* ONNX's number, such as 1 for float32. 0 is an optional input that the node leaves out. */
  int32_t rank;
  int64_t shape[SMELT_MAX_RANK];
  void* data; /* Aligned to 16 bytes. Null in describe_outputs. */
} SmeltTensor;

/* An attribute of the node. One of the three lists is not null, and a single value is a list of one. */
typedef struct SmeltAttribute {
  const char* name;
  size_t count;
  const int64_t* ints;
  const double* floats;
  const char* const* strings;
} SmeltAttribute;

/* One node. Everything in it lasts only for the call. */
typedef struct SmeltCall {
  size_t attribute_count;
  const SmeltAttribute* attributes;
  size_t input_count;
  const SmeltTensor* inputs; /* Their elements must not be written to. */
  size_t output_count;
  SmeltTensor* outputs;
} SmeltCall;

/* Each function returns null, or a message that stays valid until its thread's next call. Several threads may call at
 * once. Equal inputs must give equal outputs. */
typedef struct SmeltOperator {
  const char* domain; /* Such as "com.example". */
  const char* name;

  /* Sets each output's dtype, rank and shape. It is called before every run, and once by the build, where a size that
   * is not fixed is negative. Copy such a size to say that an output has the same one; for any other size that depends
   * on it, give SMELT_UNKNOWN_SIZE. */
  const char* (*describe_outputs)(const SmeltCall* call);

  /* Fills the outputs, on the host. May be null if there is run_cuda. */
  const char* (*run_cpu)(const SmeltCall* call);

  /* Queues work that fills the outputs on `stream`, a CUstream of the device's primary context, which is current.
   * May be null: then a GPU engine copies the inputs to the host for run_cpu. */
  const char* (*run_cuda)(const SmeltCall* call, void* stream);
} SmeltOperator;

typedef struct SmeltPlugin {
  uint32_t version; /* SMELT_PLUGIN_VERSION */
  size_t operator_count;
  const SmeltOperator* const* operators;
} SmeltPlugin;

/* The result must last as long as the process. */
__attribute__((visibility("default"))) const SmeltPlugin* smelt_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif

/* roideploy's C API: describe an operator, check its inputs, infer its output and run it.
 *
 * The caller owns every tensor, thread and stream. No function throws, prints or exits. An operator
 * never changes once created, so any number of threads may use it at once.
 */
#ifndef ROIDEPLOY_ROIDEPLOY_H
#define ROIDEPLOY_ROIDEPLOY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __ELF__
#define ROIDEPLOY_API __attribute__((visibility("default")))
#else
#define ROIDEPLOY_API /* a DLL gets a list of its exports from the build */
#endif
#define ROIDEPLOY_MAX_RANK 6
#define ROIDEPLOY_MAX_INPUTS 9

/* ---- Versions ---- */

/* Rises whenever the API changes. Compile a program against the header of its library. */
#define ROIDEPLOY_API_VERSION 9

/* That of the loaded library. */
ROIDEPLOY_API uint32_t roideploy_api_version(void);

/* ---- Errors ---- */

typedef enum RoideployStatus {
  ROIDEPLOY_OK = 0,
  ROIDEPLOY_INVALID = 1, /* bad attributes or inputs */
  ROIDEPLOY_OUT_OF_MEMORY = 2,
  ROIDEPLOY_FAILED = 3 /* the device or the host's thread pool failed, or it interrupted */
} RoideployStatus;

/* Filled in when a call does not return ROIDEPLOY_OK. A null pointer is accepted in its place. */
typedef struct RoideployError {
  char message[512];
} RoideployError;

/* ---- Tensors ---- */

/* Element types, numbered as in ONNX's TensorProto. */
enum {
  ROIDEPLOY_UNKNOWN_TYPE = 0,
  ROIDEPLOY_FLOAT32 = 1,
  ROIDEPLOY_UINT8 = 2,
  ROIDEPLOY_UINT16 = 4,
  ROIDEPLOY_INT32 = 6,
  ROIDEPLOY_FLOAT16 = 10,
  ROIDEPLOY_FLOAT64 = 11,
  ROIDEPLOY_BFLOAT16 = 16
};

/* For roideploy_infer, the type, the rank (-1) and any axis (-1) may be unknown. */
typedef struct RoideployTensor {
  void* data;
  int32_t type;
  int32_t rank;
  int64_t shape[ROIDEPLOY_MAX_RANK];
  int64_t strides[ROIDEPLOY_MAX_RANK]; /* in elements, not negative */
} RoideployTensor;

/* Gives a tensor the strides of a dense row-major one. */
static inline void roideploy_set_dense_strides(RoideployTensor* tensor) {
  uint64_t stride = 1;
  int axis = tensor->rank < ROIDEPLOY_MAX_RANK ? tensor->rank : ROIDEPLOY_MAX_RANK;
  while (axis-- > 0) {
    tensor->strides[axis] = (int64_t)stride;
    stride *= (uint64_t)tensor->shape[axis];
  }
}

/* ---- The operator list ---- */

/* What a tensor holds, which fixes its type. The first two roles have gradients, and so have the
 * coordinates of an operator that says so. */
enum {
  ROIDEPLOY_ROLE_FEATURES = 0,    /* of any floating type */
  ROIDEPLOY_ROLE_VALUES = 1,      /* of the features' type */
  ROIDEPLOY_ROLE_COORDINATES = 2, /* float32, or float64 beside float64 features */
  ROIDEPLOY_ROLE_INDICES = 3,     /* int32 */
  ROIDEPLOY_ROLE_PIXELS = 4,      /* uint8, uint16 or float32 */
  ROIDEPLOY_ROLE_QUANTIZED = 5 /* uint8 [N,H,W,C]. An operator that gives it runs only on a CPU */
};

/* Only an operator's last input is ever optional or variadic. */
enum { ROIDEPLOY_ONE = 0, ROIDEPLOY_OPTIONAL = 1, ROIDEPLOY_VARIADIC = 2 };

typedef struct RoideployInput {
  const char* name;
  int32_t role;
  int32_t arity;
} RoideployInput;

enum { ROIDEPLOY_INT = 0, ROIDEPLOY_FLOAT = 1, ROIDEPLOY_STRING = 2, ROIDEPLOY_FLOATS = 3 };

/* A named value. `kind` says which member holds it. */
typedef struct RoideployAttribute {
  const char* name;
  int32_t kind;
  int64_t integer;
  double number;
  const char* text;
  const double* numbers;
  size_t count; /* of `numbers` */
} RoideployAttribute;

typedef struct RoideployParameter {
  RoideployAttribute attribute; /* its name, kind and default */
  int32_t required;
} RoideployParameter;

typedef struct RoideployDescription {
  const char* name;
  const RoideployInput* inputs;
  size_t input_count;
  const RoideployParameter* parameters;
  size_t parameter_count;
  int32_t output_role;
  int32_t has_backward;
  /* The output is a list of indices that ends in any number of -1, and graphs are right with or
   * without those. A host whose shapes may depend on data can cut them off, but keeps the first
   * entry. roideploy_forward always writes the whole list. */
  int32_t may_be_cut;
  int32_t takes_maps; /* its features are [N,C,H,W], so a host may keep the channels last */
  int32_t has_coordinate_gradients;
} RoideployDescription;

/* The operator at `index` of the list, or null past its end. */
ROIDEPLOY_API const RoideployDescription* roideploy_describe(size_t index);

/* ---- Operators ---- */

typedef struct RoideployOperator RoideployOperator;

/* Attributes that are left out take their defaults. Nothing passed in is kept. */
ROIDEPLOY_API RoideployStatus roideploy_create(const char* name,
                                               const RoideployAttribute* attributes, size_t count,
                                               RoideployOperator** op, RoideployError* error);
ROIDEPLOY_API void roideploy_destroy(RoideployOperator* op);

/* An output axis is `value` when `input` is negative. Otherwise it is the product of `count` of
 * that input's axes, from `axis` on, over `value`. */
typedef struct RoideployAxis {
  int32_t input;
  int32_t axis;
  int32_t count;
  int64_t value;
} RoideployAxis;

typedef struct RoideployShape {
  int32_t rank;
  RoideployAxis axes[ROIDEPLOY_MAX_RANK];
} RoideployShape;

/* The rule for the output's shape, for hosts that reason about shapes symbolically. */
ROIDEPLOY_API void roideploy_output_shape(const RoideployOperator* op, RoideployShape* shape);

/* Checks what is known of the inputs, and describes the dense output. Reads no data. */
ROIDEPLOY_API RoideployStatus roideploy_infer(const RoideployOperator* op,
                                              const RoideployTensor* inputs, size_t count,
                                              RoideployTensor* output, RoideployError* error);

/* ---- Running ---- */

enum { ROIDEPLOY_CPU = 0, ROIDEPLOY_CUDA = 1 };

/* Calls task(data, i) for each i below `count`, on any threads, and returns when all are done. */
typedef void (*RoideployParallelFor)(void* pool, size_t count, void (*task)(void*, size_t),
                                     void* data);

/* What the host lends to a call. All zeros means the CPU, on the calling thread. */
typedef struct RoideployContext {
  int32_t device;
  int32_t deterministic; /* CUDA backward passes: the same bits on every run, more slowly */
  RoideployParallelFor parallel_for;
  void* pool;
  void* stream;    /* a cudaStream_t of the current device */
  void* workspace; /* on the device, aligned to 16 bytes */
  size_t workspace_bytes;
} RoideployContext;

/* A pool for hosts that run on OpenMP. With no `gomp_parallel`, each call starts its own threads.
 */
typedef struct RoideployThreads {
  void (*gomp_parallel)(void (*)(void*), void*, unsigned, unsigned); /* the host's GOMP_parallel */
  uint32_t count;
} RoideployThreads;

/* A RoideployParallelFor whose `pool` is a RoideployThreads. */
ROIDEPLOY_API void roideploy_threads_parallel_for(void* pool, size_t count,
                                                  void (*task)(void*, size_t), void* data);

/* Returns 0 to let a call go on, and anything else to stop it. */
typedef int (*RoideployInterruptCheck)(void* data);

/* From now on, this thread's calls on the CPU ask check(data) about ten times a second, on this
 * thread. One that is stopped returns ROIDEPLOY_FAILED, with its results unfinished. Null removes
 * the check. Inside a check this does nothing. */
ROIDEPLOY_API RoideployStatus roideploy_set_interrupt_check(RoideployInterruptCheck check,
                                                            void* data, RoideployError* error);

/* The workspace that roideploy_forward needs. It never falls when an input grows. */
ROIDEPLOY_API RoideployStatus roideploy_workspace(const RoideployOperator* op,
                                                  const RoideployTensor* inputs, size_t count,
                                                  size_t* bytes, RoideployError* error);

/* The workspace with which a call on CUDA is fastest. It is at least roideploy_workspace's, and
 * never falls when an input grows. */
ROIDEPLOY_API RoideployStatus roideploy_preferred_workspace(const RoideployOperator* op,
                                                            const RoideployTensor* inputs,
                                                            size_t count, size_t* bytes,
                                                            RoideployError* error);

/* `output` is as roideploy_infer describes it. On CUDA this only queues work on the stream. */
ROIDEPLOY_API RoideployStatus roideploy_forward(const RoideployOperator* op,
                                                const RoideployTensor* inputs, size_t count,
                                                const RoideployTensor* output,
                                                const RoideployContext* context,
                                                RoideployError* error);

/* An operator may have several forward kernels on CUDA, whose results differ only by rounding. They
 * are numbered from 1, and a number keeps its meaning, since engines store it. This gives one's
 * name, or null past the last. An operator that has no choice has none. */
ROIDEPLOY_API const char* roideploy_variant_name(const RoideployOperator* op, int32_t variant);

/* As roideploy_forward, with that variant. If it is 0, is unknown, or cannot take these inputs, a
 * rule on the shapes chooses. ROIDEPLOY_CUDA_VARIANT in the environment names one that comes before
 * both. */
ROIDEPLOY_API RoideployStatus roideploy_forward_variant(
    const RoideployOperator* op, int32_t variant, const RoideployTensor* inputs, size_t count,
    const RoideployTensor* output, const RoideployContext* context, RoideployError* error);

/* Adds each input's gradient to gradients[i], which has its shape and is float32 (float64 for
 * float64 features). Entries with null data, and those of inputs with no gradient, are passed over;
 * the levels of a pyramid are all given or all left out. `output_gradient` is like the output.
 * Asking an operator that has no backward pass for any gradient is ROIDEPLOY_INVALID. */
ROIDEPLOY_API RoideployStatus roideploy_backward(const RoideployOperator* op,
                                                 const RoideployTensor* inputs, size_t count,
                                                 const RoideployTensor* output_gradient,
                                                 const RoideployTensor* gradients,
                                                 const RoideployContext* context,
                                                 RoideployError* error);

/* ---- Masks, on the CPU ---- */

/* How a framework lays a mask over its box. */
enum {
  ROIDEPLOY_WHOLE_PIXELS = 0, /* torchvision resizes it to the whole pixels of a grown box */
  ROIDEPLOY_PIXEL_CENTRES = 1 /* detectron2 and mmdetection read it at each pixel's centre */
};

/* The masks of one photo, as a detector's graph gives them. All arrays are dense. */
typedef struct RoideployMasks {
  const float* cells;        /* [count, rows, columns] of probabilities */
  const float* boxes;        /* [count, 4]: x1, y1, x2 and y2 in the photo's pixels */
  const int32_t* mask_boxes; /* [count, 4] of an end-to-end graph, or null for a plain one */
  size_t count;
  int32_t rows, columns;
  int32_t height, width; /* of the photo */
  int32_t rule;
  float threshold; /* the least probability that is part of a mask */
} RoideployMasks;

/* What a pasted pixel holds. */
enum {
  ROIDEPLOY_PROBABILITY = 0, /* float32 */
  ROIDEPLOY_LEVEL = 1,       /* uint8: the probability times 255, rounded down */
  ROIDEPLOY_INSIDE = 2       /* uint8: 1 if the probability reaches the threshold, and else 0 */
};

/* `pixels` is [count, height, width]. Fill it with zeros first: only what a mask covers is written.
 */
ROIDEPLOY_API RoideployStatus roideploy_paste_masks(const RoideployMasks* masks, int32_t form,
                                                    void* pixels, const RoideployContext* context,
                                                    RoideployError* error);

/* One mask in COCO's run-length encoding: down each column in turn, from a run of zeros on. */
typedef struct RoideployRuns {
  const int64_t* lengths;
  size_t count;
  const char* text; /* the same in COCO's compressed form */
} RoideployRuns;

/* Gives an array with each mask's runs, which are those of ROIDEPLOY_INSIDE. No pixel is made. */
ROIDEPLOY_API RoideployStatus roideploy_encode_masks(const RoideployMasks* masks,
                                                     const RoideployRuns** runs,
                                                     const RoideployContext* context,
                                                     RoideployError* error);
/* Frees that whole array. */
ROIDEPLOY_API void roideploy_free_runs(const RoideployRuns* runs);

/* ---- This build on this machine ---- */

typedef struct RoideployInfo {
  const char* version;
  const char* cpu_isa;            /* the instruction set in use */
  const char* cpu_isas;           /* those that this CPU can run, separated by spaces */
  const char* cuda_architectures; /* those that were compiled, separated by spaces */
  int32_t cuda_release;           /* the major release of CUDA that compiled them, or 0 */
} RoideployInfo;

ROIDEPLOY_API RoideployStatus roideploy_info(RoideployInfo* info, RoideployError* error);

#ifdef __cplusplus
}
#endif

#endif

/* A user-defined layer in native code. A shared library exports one `const tidl_udl` per layer
 * type, and links against nothing. Find this file with tidl.get_include().
 *
 * The calls run without Python's global interpreter lock and must not throw. Each layer on each
 * device has its own `state`, which is never entered concurrently; different states may be. */
#ifndef TIDL_UDL_H
#define TIDL_UDL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TIDL_UDL_VERSION 1

/* Put this before the definition, so that C++ exports it under its plain name too. */
#if defined(_WIN32) && defined(__cplusplus)
#define TIDL_UDL_EXPORT extern "C" __declspec(dllexport)
#elif defined(_WIN32)
#define TIDL_UDL_EXPORT __declspec(dllexport)
#elif defined(__cplusplus)
#define TIDL_UDL_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define TIDL_UDL_EXPORT __attribute__((visibility("default")))
#endif

typedef struct tidl_shape {
    size_t rank;
    const size_t *dims; /* In the model's own axis order. */
    size_t size;        /* The product of dims. */
} tidl_shape;

/* This, and all that it points to, stays valid from `setup` until `close` returns. */
typedef struct tidl_layer {
    const char *name;
    const char *type;
    int64_t id;
    const void *blob;
    size_t blob_size;
    size_t input_count;
    const tidl_shape *inputs;
    size_t output_count;
    const tidl_shape *outputs;
    void *state; /* Yours. NULL until `setup` sets it. */
} tidl_layer;

typedef struct tidl_udl {
    uint32_t version; /* TIDL_UDL_VERSION */

    /* Checks the shapes and allocates. False refuses the network. May be NULL. */
    bool (*setup)(void *cookie, tidl_layer *layer);

    /* Fills the outputs, which start as zeros. All arrays are dense, row-major and valid only
     * during the call. False, or NaN in an output, fails the frame. */
    bool (*execute)(void *cookie, const tidl_layer *layer, const float *const *inputs,
                    float *const *outputs);

    /* Called exactly once if `setup` succeeded. May be NULL. */
    void (*close)(void *cookie, tidl_layer *layer);
} tidl_udl;

#endif

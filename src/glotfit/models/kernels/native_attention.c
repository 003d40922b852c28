/* Attention over packed rows, forward and backward. native_attention.py describes the arrays.
 *
 * One head of one row is worked at a time, in fp32 and within the processor's cache. The backward pass finds
 * the probabilities and the dropout mask again, so nothing that grows with the square of a length is stored.
 */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* ---- Vectors ---- */

#if defined(__AVX512F__)
enum { VECTOR = 16, TILE_ROWS = 8 }; /* floats in a register; there are twice as many registers here */
#elif defined(__AVX__)
enum { VECTOR = 8, TILE_ROWS = 4 };
#else
enum { VECTOR = 4, TILE_ROWS = 4 };
#endif
enum { TILE_COLUMNS = 2 * VECTOR }; /* a tile is the products that stay in registers */
enum { BLOCK = 48 };                /* the queries whose scores exist at once */

typedef float floats __attribute__((vector_size(4 * VECTOR), aligned(4)));
typedef uint32_t uints __attribute__((vector_size(4 * VECTOR), aligned(4)));
typedef int32_t bools __attribute__((vector_size(4 * VECTOR))); /* from comparing: all bits set, or none */

#define VECTOR_AT(pointer) (*(floats *)(pointer))
/* Left to itself, gcc reads a vector from memory again for each product, and the reads set the pace. */
#if defined(__AVX__)
#define IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define IN_REGISTER(vector)
#endif
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))
/* Mixes the bits of an integer, or of a vector of them, in place. */
#define HASH(x) (x ^= x >> 16, x *= 0x7feb352du, x ^= x >> 15, x *= 0x846ca68bu, x ^= x >> 16)

/* first, first + 1, first + 2, ... */
static inline uints counting_from(long first) {
    static const uint32_t offsets[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const uints *)offsets + (uint32_t)first;
}

static inline floats where(bools condition, floats a, floats b) {
    return (floats)(((bools)a & condition) | ((bools)b & ~condition));
}

/* exp(x) for x <= 0, as 2^n exp(r) with r = x - n ln 2. */
static inline floats exponential(floats x) {
    const float log2_e = 1.44269504f;
    const float rounder = 12582912.f; /* 1.5 * 2^23: adding it rounds, and leaves n in the lowest bits */
    floats n_in_low_bits = x * log2_e + rounder;
    floats n = n_in_low_bits - rounder;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, to keep precision */
    floats exp_r =
        1 + r * (1 + r * (0.5f + r * (0.16666546f + r * (0.04166646f + r * (0.00836903f + r * 0.00139485f)))));
    floats two_to_n = (floats)(((uints)n_in_low_bits + 127) << 23);
    /* What is too small to count becomes 0, which keeps slow denormal numbers out. */
    return where(x < -40, (floats){0}, exp_r * two_to_n);
}

/* Lane i gets lane i ^ distance. For a constant distance, this compiles to one shuffle. */
static inline floats swapped(floats vector, int distance) {
    floats result;
#pragma GCC unroll 16
    for (int i = 0; i < VECTOR; i++) result[i] = vector[i ^ distance];
    return result;
}

static inline float sum_of(floats vector) {
#pragma GCC unroll 4
    for (int half = VECTOR / 2; half; half /= 2) vector += swapped(vector, half);
    return vector[0];
}

static inline float max_of(floats vector) {
#pragma GCC unroll 4
    for (int half = VECTOR / 2; half; half /= 2) {
        floats other = swapped(vector, half);
        vector = where(vector > other, vector, other);
    }
    return vector[0];
}

/* c [m, n] = a [m, depth] times b [depth, n], plus the old c if `accumulate`. It works in whole tiles.
 * `a` has strides, so it can be read transposed. */
static void matmul(long m, long n, long depth, const float *a, long a_row_stride, long a_column_stride,
                   const float *b, float *c, int accumulate) {
    for (long j = 0; j < n; j += TILE_COLUMNS)
        for (long i = 0; i < m; i += TILE_ROWS) {
            floats tile[TILE_ROWS][2];
            for (int r = 0; r < TILE_ROWS; r++)
                for (int half = 0; half < 2; half++)
                    tile[r][half] = accumulate ? VECTOR_AT(c + (i + r) * n + j + half * VECTOR) : (floats){0};
            for (long k = 0; k < depth; k++) {
                floats left = VECTOR_AT(b + k * n + j), right = VECTOR_AT(b + k * n + j + VECTOR);
                IN_REGISTER(left);
                IN_REGISTER(right);
                for (int r = 0; r < TILE_ROWS; r++) {
                    float factor = a[(i + r) * a_row_stride + k * a_column_stride];
                    tile[r][0] += factor * left;
                    tile[r][1] += factor * right;
                }
            }
            for (int r = 0; r < TILE_ROWS; r++)
                for (int half = 0; half < 2; half++)
                    VECTOR_AT(c + (i + r) * n + j + half * VECTOR) = tile[r][half];
        }
}

/* ---- Between torch's [tokens, heads, head_size] arrays and one head's [tokens, padded_size] in fp32 ---- */

typedef struct {
    long heads;
    long head_size;
    long padded_size; /* head_size in whole tiles */
    long is_bf16;
} Shape;

typedef union {
    float value;
    uint32_t bits;
} Float;

/* An array to read. Its tokens may lie apart, as when one product gave the queries, keys and values. */
typedef struct {
    const void *values;
    long token_stride;
} Input;

/* One head of `count` tokens from `first` on, times `scale`. */
static void load_head(Shape shape, Input input, long first, long head, long count, float scale,
                      float *restrict to) {
    const void *from = input.values;
    for (long token = first; token < first + count; token++, to += shape.padded_size) {
        long at = token * input.token_stride + head * shape.head_size;
        for (long i = 0; i < shape.head_size; i++) {
            Float x;
            if (shape.is_bf16) x.bits = (uint32_t)((const uint16_t *)from)[at + i] << 16;
            else x.bits = ((const uint32_t *)from)[at + i];
            to[i] = x.value * scale;
        }
    }
}

static inline uint16_t to_bf16(float value) {
    Float x = {value};
    uint32_t nearest_even = (x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16;
    return isnan(value) ? 0x7fc0 : nearest_even;
}

static void store_head(Shape shape, void *to, long first, long head, long count, float scale,
                       const float *restrict from) {
    for (long token = first; token < first + count; token++, from += shape.padded_size) {
        long at = (token * shape.heads + head) * shape.head_size;
        for (long i = 0; i < shape.head_size; i++) {
            if (shape.is_bf16) ((uint16_t *)to)[at + i] = to_bf16(from[i] * scale);
            else ((float *)to)[at + i] = from[i] * scale;
        }
    }
}

/* [keys, padded_size] to [head_size, padded_keys], with zeros beyond `keys`. */
static void transpose(Shape shape, const float *from, long keys, long padded_keys, float *restrict to) {
    for (long i = 0; i < shape.head_size; i++, to += padded_keys) {
        memset(to + padded_keys - TILE_COLUMNS, 0, TILE_COLUMNS * sizeof *to);
        for (long key = 0; key < keys; key++) to[key] = from[key * shape.padded_size + i];
    }
}

/* ---- One query's row of [padded_keys] scores ---- */

/* In place, over the first `keys` scores plus `bias`, which may be NULL. The others become 0. */
static inline void softmax(float *scores, long keys, long padded_keys, const float *bias) {
    floats minus_infinity = (floats){0} - INFINITY;
    floats maxima = minus_infinity;
    for (long j = 0; j < padded_keys; j += VECTOR) {
        floats x = VECTOR_AT(scores + j);
        if (bias) x += VECTOR_AT(bias + j);
        x = where(counting_from(j) < (uint32_t)keys, x, minus_infinity);
        VECTOR_AT(scores + j) = x;
        maxima = where(x > maxima, x, maxima);
    }
    float maximum = max_of(maxima);

    floats sums = {0};
    for (long j = 0; j < padded_keys; j += VECTOR) {
        floats x = exponential(VECTOR_AT(scores + j) - maximum);
        VECTOR_AT(scores + j) = x;
        sums += x;
    }
    float reciprocal = 1 / sum_of(sums);
    for (long j = 0; j < padded_keys; j += VECTOR) VECTOR_AT(scores + j) *= reciprocal;
}

/* Dropout of the keys from `j` on. The mask is a hash of the key and of `draw`, so it can be found again. */
static inline floats dropout(floats x, uint32_t draw, long j, float p) {
    const float largest_draw = 4294967040.f; /* the largest float below 2^32 */
    uints random = counting_from(j) * 0x9e3779b9u + draw;
    HASH(random);
    return where(random >= (uint32_t)(p * largest_draw), x * (1 / (1 - p)), (floats){0});
}

/* Turns `grad` from the gradient of the probabilities after dropout into that of the scores, and adds it to
 * `grad_bias` unless that is NULL. It also applies the dropout to `probabilities`.
 * `dropped` is a spare row. */
static inline void softmax_backward(float *probabilities, float *grad, float *grad_bias, float *dropped,
                                    long padded_keys, uint32_t draw, float dropout_p) {
    floats sums = {0};
    for (long j = 0; j < padded_keys; j += VECTOR) {
        VECTOR_AT(dropped + j) = dropout(VECTOR_AT(probabilities + j), draw, j, dropout_p);
        VECTOR_AT(grad + j) *= VECTOR_AT(dropped + j);
        sums += VECTOR_AT(grad + j);
    }
    float mean = sum_of(sums);
    for (long j = 0; j < padded_keys; j += VECTOR) {
        VECTOR_AT(grad + j) -= VECTOR_AT(probabilities + j) * mean;
        VECTOR_AT(probabilities + j) = VECTOR_AT(dropped + j);
        if (grad_bias) VECTOR_AT(grad_bias + j) += VECTOR_AT(grad + j);
    }
}

/* ---- One head of one row ---- */

typedef struct {
    Shape shape;
    float scale, dropout_p;
    long seed;
    const int32_t *query_bounds, *key_bounds;
    Input query, key, value;
    const float *bias;
    long bias_head_stride, bias_row_stride;
    void *output;
    Input grad_output; /* its values are NULL in the forward pass */
    void *grad_query, *grad_key, *grad_value;
    float *grad_bias;
} Call;

/* A thread's own memory. */
typedef struct {
    float *k, *v, *grad_k, *grad_v;     /* [keys, padded_size] */
    float *k_transposed, *v_transposed; /* [head_size, padded_keys] */
    float *q, *grad_output, *result;    /* [BLOCK, padded_size] */
    float *scores, *grad_scores;        /* [BLOCK, padded_keys] */
    float *dropped;                     /* [padded_keys] */
} Scratch;

/* All zeros, in one block that begins at `k`. That is NULL if memory ran out. */
static Scratch new_scratch(Shape shape, long most_keys) {
    long for_keys = most_keys * shape.padded_size;
    long for_queries = BLOCK * shape.padded_size;
    long for_scores = BLOCK * most_keys;
    long bytes = sizeof(float) * (6 * for_keys + 3 * for_queries + 2 * for_scores + most_keys);
    Scratch s = {.k = aligned_alloc(64, ROUND_UP(bytes, 64))};
    if (!s.k) return s;
    memset(s.k, 0, bytes);
    s.v = s.k + for_keys;
    s.k_transposed = s.v + for_keys;
    s.v_transposed = s.k_transposed + for_keys;
    s.grad_k = s.v_transposed + for_keys;
    s.grad_v = s.grad_k + for_keys;
    s.q = s.grad_v + for_keys;
    s.grad_output = s.q + for_queries;
    s.result = s.grad_output + for_queries;
    s.scores = s.result + for_queries;
    s.grad_scores = s.scores + for_scores;
    s.dropped = s.grad_scores + for_scores;
    return s;
}

/* In whole tiles, and at least one. */
static inline long padded_key_count(long keys) { return ROUND_UP(keys > 0 ? keys : 1, TILE_COLUMNS); }

/* What the dropout mask of one query and head follows from. */
static inline uint32_t dropout_draw(Call call, long token, long head) {
    uint32_t draw = token * call.shape.heads + head;
    HASH(draw);
    draw += call.seed;
    HASH(draw);
    return draw;
}

static inline void attend_row(Call call, Scratch s, long row, long head) {
    Shape shape = call.shape;
    long size = shape.head_size, padded_size = shape.padded_size;
    int backward = call.grad_output.values != NULL;
    long first_query = call.query_bounds[row];
    long queries = call.query_bounds[row + 1] - first_query;
    long first_key = call.key_bounds[row];
    long keys = call.key_bounds[row + 1] - first_key;
    long padded_keys = padded_key_count(keys);

    load_head(shape, call.key, first_key, head, keys, 1, s.k);
    load_head(shape, call.value, first_key, head, keys, 1, s.v);
    transpose(shape, s.k, keys, padded_keys, s.k_transposed);
    if (backward) transpose(shape, s.v, keys, padded_keys, s.v_transposed);

    for (long start = 0; start < queries; start += BLOCK) {
        long first = first_query + start;
        long count = queries - start < BLOCK ? queries - start : BLOCK;

        /* scores = q k^T, and the gradient of the probabilities = grad_output v^T */
        load_head(shape, call.query, first, head, count, call.scale, s.q);
        matmul(count, padded_keys, size, s.q, padded_size, 1, s.k_transposed, s.scores, 0);
        if (backward) {
            load_head(shape, call.grad_output, first, head, count, 1, s.grad_output);
            matmul(count, padded_keys, size, s.grad_output, padded_size, 1, s.v_transposed, s.grad_scores, 0);
        }

        /* The scores become probabilities with dropout. */
        for (long i = 0; i < count; i++) {
            float *probabilities = s.scores + i * padded_keys;
            long bias_at = head * call.bias_head_stride + (start + i) * call.bias_row_stride;
            uint32_t draw = dropout_draw(call, first + i, head);
            softmax(probabilities, keys, padded_keys, call.bias ? call.bias + bias_at : NULL);
            if (backward) {
                float *grad = s.grad_scores + i * padded_keys;
                float *grad_bias = call.grad_bias ? call.grad_bias + bias_at : NULL;
                softmax_backward(probabilities, grad, grad_bias, s.dropped, padded_keys, draw, call.dropout_p);
            } else if (call.dropout_p) {
                for (long j = 0; j < padded_keys; j += VECTOR)
                    VECTOR_AT(probabilities + j) = dropout(VECTOR_AT(probabilities + j), draw, j, call.dropout_p);
            }
        }

        if (backward) {
            /* grad_v += probabilities^T grad_output, grad_k += grad_scores^T q, grad_q = grad_scores k */
            int accumulate = start > 0;
            matmul(keys, padded_size, count, s.scores, 1, padded_keys, s.grad_output, s.grad_v, accumulate);
            matmul(keys, padded_size, count, s.grad_scores, 1, padded_keys, s.q, s.grad_k, accumulate);
            matmul(count, padded_size, keys, s.grad_scores, padded_keys, 1, s.k, s.result, 0);
            store_head(shape, call.grad_query, first, head, count, call.scale, s.result);
        } else {
            /* output = probabilities v */
            matmul(count, padded_size, keys, s.scores, padded_keys, 1, s.v, s.result, 0);
            store_head(shape, call.output, first, head, count, 1, s.result);
        }
    }
    if (backward) {
        store_head(shape, call.grad_key, first_key, head, keys, 1, s.grad_k);
        store_head(shape, call.grad_value, first_key, head, keys, 1, s.grad_v);
    }
}

/* Forward into `output`. Or, given `grad_output`, backward into the other `grad_` arrays.
 * Returns 1 if memory ran out. */
int attend(long threads, long rows, long heads, long head_size, long is_bf16, long most_keys, float scale,
           float dropout_p, long seed, const int32_t *query_bounds, const int32_t *key_bounds,
           const void *query, const void *key, const void *value, long query_stride, long key_stride,
           long value_stride, const float *bias, long bias_head_stride, long bias_row_stride, void *output,
           const void *grad_output, void *grad_query, void *grad_key, void *grad_value, float *grad_bias) {
    Shape shape = {heads, head_size, ROUND_UP(head_size, TILE_COLUMNS), is_bf16};
    Call call = {shape, scale, dropout_p, seed, query_bounds, key_bounds, {query, query_stride},
                 {key, key_stride}, {value, value_stride}, bias, bias_head_stride, bias_row_stride, output,
                 {grad_output, heads * head_size}, grad_query, grad_key, grad_value, grad_bias};
    /* A head's rows add to one gradient of the bias, so then one thread takes them all, in order. */
    long rows_in_job = grad_bias ? rows : 1;
    long jobs = rows / rows_in_job * heads;
    int out_of_memory = 0;
#pragma omp parallel num_threads(threads) reduction(| : out_of_memory)
    {
        Scratch scratch = new_scratch(shape, padded_key_count(most_keys));
        out_of_memory = scratch.k == NULL;
#pragma omp for schedule(dynamic)
        for (long job = 0; job < jobs; job++) {
            if (out_of_memory) continue;
            long first_row = job / heads * rows_in_job;
            for (long row = first_row; row < first_row + rows_in_job; row++)
                attend_row(call, scratch, row, job % heads);
        }
        free(scratch.k);
    }
    return out_of_memory;
}

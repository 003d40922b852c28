/* Attention over packed rows, forward and backward. native_attention.py describes the arrays.
 *
 * One head of one row is worked at a time, in fp32 and within the processor's cache. The backward pass finds
 * the probabilities and the dropout mask again, so nothing that grows with the square of a length is stored.
 */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { ROWS = 4, COLUMNS = 2 * LANES, BLOCK = 48 }; /* a tile of products; the queries in a block */

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t truth __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES), aligned(4)));

#define AT(pointer) (*(vector *)(pointer))
#define UP_TO(count, step) (((count) + (step) - 1) / (step) * (step))
#define HASH(x) (x ^= x >> 16, x *= 0x7feb352du, x ^= x >> 15, x *= 0x846ca68bu, x ^= x >> 16)
static const uint32_t PLACES[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

typedef struct {
    long heads, size, wide, halved; /* `wide` is `size` in whole tiles; `halved` arrays are bf16 */
} Shape;

static inline vector choose(truth which, vector a, vector b) {
    return (vector)(((truth)a & which) | ((truth)b & ~which));
}

/* For x <= 0. What is too small to count becomes 0, which keeps denormal numbers out. */
static inline vector exponential(vector x) {
    vector shifted = x * 1.44269504f + 12582912.f, whole = shifted - 12582912.f;
    vector r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    vector rest = 1 + r * (1 + r * (0.5f + r * (0.16666546f + r * (0.04166646f + r * (0.00836903f + r * 0.00139485f)))));
    return choose(x < -40, (vector){0}, rest * (vector)(((bits)shifted + 127) << 23));
}

static inline float total(vector v) {
    float part[LANES];
    AT(part) = v;
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) part[i] += part[i + half];
    return part[0];
}

static inline float largest(vector v) {
    float part[LANES];
    AT(part) = v;
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) part[i] = part[i] > part[i + half] ? part[i] : part[i + half];
    return part[0];
}

/* c [m, n] = a [m, depth] times b [depth, n], plus c if `adds`. `down` and `across` are the strides of a. */
static void multiply(long m, long n, long depth, const float *a, long down, long across, const float *b,
                     float *c, int adds) {
    for (long j = 0; j < n; j += COLUMNS)
        for (long i = 0; i < m; i += ROWS) {
            vector sums[ROWS][2];
            for (int r = 0; r < ROWS; r++)
                for (int h = 0; h < 2; h++) sums[r][h] = adds ? AT(c + (i + r) * n + j + h * LANES) : (vector){0};
            for (long k = 0; k < depth; k++)
                for (int r = 0; r < ROWS; r++)
                    for (int h = 0; h < 2; h++)
                        sums[r][h] += a[(i + r) * down + k * across] * AT(b + k * n + j + h * LANES);
            for (int r = 0; r < ROWS; r++)
                for (int h = 0; h < 2; h++) AT(c + (i + r) * n + j + h * LANES) = sums[r][h];
        }
}

/* One head of `count` tokens, times `scale`, into [count, wide]. */
static void load(Shape s, const void *from, long token, long head, long count, float scale, float *restrict to) {
    for (long t = 0; t < count; t++, to += s.wide) {
        long at = ((token + t) * s.heads + head) * s.size;
        for (long i = 0; i < s.size; i++) {
            union { uint32_t whole; float value; } x = {
                s.halved ? (uint32_t)((const uint16_t *)from)[at + i] << 16 : ((const uint32_t *)from)[at + i]};
            to[i] = x.value * scale;
        }
    }
}

static void store(Shape s, void *to, long token, long head, long count, float scale, const float *restrict from) {
    for (long t = 0; t < count; t++, from += s.wide) {
        long at = ((token + t) * s.heads + head) * s.size;
        for (long i = 0; i < s.size; i++) {
            union { float value; uint32_t whole; } x = {from[i] * scale};
            uint32_t nearest = (x.whole + 0x7fff + (x.whole >> 16 & 1)) >> 16;
            if (s.halved) ((uint16_t *)to)[at + i] = x.value == x.value ? nearest : 0x7fc0;
            else ((float *)to)[at + i] = x.value;
        }
    }
}

/* [count, wide] to [size, span], with zeros beyond `count`. */
static void turn(Shape s, const float *from, long count, long span, float *restrict to) {
    for (long i = 0; i < s.size; i++, to += span) {
        memset(to + span - COLUMNS, 0, COLUMNS * sizeof *to);
        for (long t = 0; t < count; t++) to[t] = from[t * s.wide + i];
    }
}

static inline void softmax(float *scores, long count, long span, const float *bias) {
    vector lowest = (vector){0} - INFINITY, most = lowest, sum = {0};
    for (long j = 0; j < span; j += LANES) {
        vector x = bias ? AT(scores + j) + AT(bias + j) : AT(scores + j);
        AT(scores + j) = x = choose(*(bits *)PLACES + (uint32_t)j < (uint32_t)count, x, lowest);
        most = choose(x > most, x, most);
    }
    float peak = largest(most);
    for (long j = 0; j < span; j += LANES) sum += AT(scores + j) = exponential(AT(scores + j) - peak);
    float share = 1 / total(sum);
    for (long j = 0; j < span; j += LANES) AT(scores + j) *= share;
}

/* Dropout of the keys from `j` on. `draw` stands for the seed, the query and the head. */
static inline vector dropped(vector x, uint32_t draw, long j, float rate) {
    bits random = (*(bits *)PLACES + (uint32_t)j) * 0x9e3779b9u + draw;
    HASH(random);
    return choose(random >= (uint32_t)(rate * 4294967040.f), x * (1 / (1 - rate)), (vector){0});
}

/* Forward into `output`; or, given `for_output`, backward into the other `for_` arrays. 1 if out of memory. */
int attend(long threads, long rows, long heads, long size, long halved, long longest, float scale, float rate,
           long seed, const int32_t *query_bounds, const int32_t *key_bounds, const void *query, const void *key,
           const void *value, const float *bias, long bias_head, long bias_row, void *output,
           const void *for_output, void *for_query, void *for_key, void *for_value, float *for_bias) {
    Shape s = {heads, size, UP_TO(size, COLUMNS), halved};
    long most = UP_TO(longest + !longest, COLUMNS), keys_room = most * s.wide, block_room = BLOCK * s.wide;
    /* A head's rows add to one gradient of the bias, so one thread takes them all, in order. */
    long together = for_bias ? rows : 1;
    int failed = 0;
#pragma omp parallel num_threads(threads) reduction(| : failed)
    {
        long bytes = sizeof(float) * (6 * keys_room + 3 * block_room + 2 * BLOCK * most);
        float *k = aligned_alloc(64, UP_TO(bytes, 64));
        if (k) memset(k, 0, bytes);
        else failed = 1;
#pragma omp for schedule(dynamic)
        for (long job = 0; job < rows / together * heads; job++) {
            if (!k) continue;
            float *v = k + keys_room, *k_turned = v + keys_room, *v_turned = k_turned + keys_room;
            float *for_k = v_turned + keys_room, *for_v = for_k + keys_room, *q = for_v + keys_room;
            float *above = q + block_room, *result = above + block_room;
            float *chances = result + block_room, *errors = chances + BLOCK * most;
            long head = job % heads;
            for (long row = job / heads * together; row < (job / heads + 1) * together; row++) {
                long first = query_bounds[row], queries = query_bounds[row + 1] - first;
                long keys = key_bounds[row + 1] - key_bounds[row], span = UP_TO(keys + !keys, COLUMNS);
                load(s, key, key_bounds[row], head, keys, 1, k);
                load(s, value, key_bounds[row], head, keys, 1, v);
                turn(s, k, keys, span, k_turned);
                if (for_output) turn(s, v, keys, span, v_turned);
                for (long start = 0; start < queries; start += BLOCK) {
                    long count = queries - start < BLOCK ? queries - start : BLOCK;
                    load(s, query, first + start, head, count, scale, q);
                    multiply(count, span, size, q, s.wide, 1, k_turned, chances, 0);
                    if (for_output) {
                        load(s, for_output, first + start, head, count, 1, above);
                        multiply(count, span, size, above, s.wide, 1, v_turned, errors, 0);
                    }
                    for (long i = 0; i < count; i++) {
                        float *p = chances + i * span, *e = errors + i * span;
                        long place = head * bias_head + (start + i) * bias_row;
                        uint32_t draw = (first + start + i) * heads + head;
                        HASH(draw), draw += seed, HASH(draw);
                        softmax(p, keys, span, bias ? bias + place : NULL);
                        if (!for_output) {
                            for (long j = 0; rate && j < span; j += LANES) AT(p + j) = dropped(AT(p + j), draw, j, rate);
                            continue;
                        }
                        vector sum = {0};
                        for (long j = 0; j < span; j += LANES) sum += AT(e + j) *= dropped(AT(p + j), draw, j, rate);
                        float mean = total(sum);
                        for (long j = 0; j < span; j += LANES) {
                            AT(e + j) -= AT(p + j) * mean;
                            AT(p + j) = dropped(AT(p + j), draw, j, rate);
                            if (for_bias) AT(for_bias + place + j) += AT(e + j);
                        }
                    }
                    if (for_output) {
                        multiply(keys, s.wide, count, chances, 1, span, above, for_v, start > 0);
                        multiply(keys, s.wide, count, errors, 1, span, q, for_k, start > 0);
                        multiply(count, s.wide, keys, errors, span, 1, k, result, 0);
                        store(s, for_query, first + start, head, count, scale, result);
                    } else {
                        multiply(count, s.wide, keys, chances, span, 1, v, result, 0);
                        store(s, output, first + start, head, count, 1, result);
                    }
                }
                if (for_output) {
                    store(s, for_key, key_bounds[row], head, keys, 1, for_k);
                    store(s, for_value, key_bounds[row], head, keys, 1, for_v);
                }
            }
        }
        free(k);
    }
    return failed;
}

/* One LSTM layer over a sequence, for processors with AVX512-BF16. native_lstm.py describes the arrays.
 *
 * Streams do not depend on one another, so each thread takes some through all the steps and never waits.
 * A tile of products stays in registers until the gates have been applied to it.
 */
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>

typedef __m512 floats;
typedef uint16_t bf16;

enum { VECTOR = 16 }; /* floats in a register, and so the hidden units in a block */
enum { TILE = 4 };    /* a tile is 4 streams by 4 vectors */
/* The vectors on the tape for each step, block and stream. The gates are in torch's order. */
enum { INPUT, FORGET, CELL, OUTPUT, CELL_STATE, TAPE_VECTORS };

#define FOR_TILE(i) _Pragma("GCC unroll 4") for (int i = 0; i < TILE; i++)

/* 1 / (1 + 2^power), where 2^power = exp(-x) is a polynomial in the fraction, scaled by the whole part. */
static inline floats sigmoid(floats x) {
    const float log2_e = 1.44269504f;
    /* The constant comes first in min and max, so that a NaN passes through. */
    floats power = _mm512_min_ps(_mm512_set1_ps(100), _mm512_max_ps(_mm512_set1_ps(-100), x * -log2_e));
    floats whole = _mm512_roundscale_ps(power, _MM_FROUND_TO_NEAREST_INT);
    floats f = power - whole;
    floats two_to_f =
        1 + f * (0.69314718f + f * (0.24022650f + f * (0.05550327f + f * (0.00961805f + f * 0.00134f))));
    return 1 / (1 + _mm512_scalef_ps(two_to_f, whole));
}

static inline floats vector_tanh(floats x) { return 2 * sigmoid(2 * x) - 1; }

static inline floats load_bf16(const bf16 *from) {
    __m512i widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return (floats)_mm512_slli_epi32(widened, 16);
}

static inline void store_bf16(bf16 *to, floats x) {
    _mm256_storeu_si256((__m256i *)to, (__m256i)_mm512_cvtneps_pbh(x));
}

/* tile = 4 rows of `depth` values, times a panel of [depth / 2][64 columns][2]. */
static inline void multiply_tile(const bf16 *rows, const bf16 *panel, long depth, floats tile[TILE][TILE]) {
    floats sums[TILE][TILE] = {0};
    for (long k = 0; k < depth; k += 2, panel += 2 * TILE * VECTOR) {
        __m512i columns[TILE];
        FOR_TILE(c) columns[c] = _mm512_loadu_si512(panel + 2 * VECTOR * c);
        FOR_TILE(r) {
            __m512i pair = _mm512_set1_epi32(*(const int32_t *)(rows + r * depth + k));
            FOR_TILE(c) sums[r][c] = _mm512_dpbf16_ps(sums[r][c], (__m512bh)pair, (__m512bh)columns[c]);
        }
    }
    FOR_TILE(r) FOR_TILE(c) tile[r][c] = sums[r][c];
}

/* Where a thread's streams begin. Each gets whole tiles. */
static inline long first_stream(long streams, int thread) {
    return streams / TILE * thread / omp_get_num_threads() * TILE;
}

/* Fills in the tape, and the hidden states in `operands`. A tile's vectors are one block's four gates. */
void forward(long threads, long steps, long streams, long size, long depth, const bf16 *panels,
             bf16 *operands, floats *tape) {
    long blocks = size / VECTOR;
    long tape_step = blocks * streams * TAPE_VECTORS;
#pragma omp parallel num_threads(threads)
    {
        long first = first_stream(streams, omp_get_thread_num());
        long end = first_stream(streams, omp_get_thread_num() + 1);
        for (long step = 0; step < steps; step++)
            for (long block = 0; block < blocks; block++)
                for (long stream = first; stream < end; stream += TILE) {
                    floats tile[TILE][TILE];
                    const bf16 *panel = panels + block * depth * TILE * VECTOR;
                    multiply_tile(operands + (step * streams + stream) * depth, panel, depth, tile);
                    FOR_TILE(r) {
                        floats *now = tape + (step + 1) * tape_step + (block * streams + stream + r) * TAPE_VECTORS;
                        const floats *before = now - tape_step;
                        floats input_gate = now[INPUT] = sigmoid(tile[r][INPUT]);
                        floats forget_gate = now[FORGET] = sigmoid(tile[r][FORGET]);
                        floats cell_gate = now[CELL] = vector_tanh(tile[r][CELL]);
                        floats output_gate = now[OUTPUT] = sigmoid(tile[r][OUTPUT]);
                        floats cell = now[CELL_STATE] = forget_gate * before[CELL_STATE] + input_gate * cell_gate;

                        bf16 *hidden = operands + ((step + 1) * streams + stream + r) * depth + block * VECTOR;
                        store_bf16(hidden, output_gate * vector_tanh(cell));
                    }
                }
    }
}

/* Fills in `grad_gates`, from the last step to the first. A tile's vectors are four blocks of hidden units. */
void backward(long threads, long steps, long streams, long size, const bf16 *panels, const floats *tape,
              const bf16 *grad_outputs, floats *grad_cells, bf16 *grad_gates) {
    long blocks = size / VECTOR;
    long tape_step = blocks * streams * TAPE_VECTORS;
    long depth = 4 * size;
#pragma omp parallel num_threads(threads)
    {
        long first = first_stream(streams, omp_get_thread_num());
        long end = first_stream(streams, omp_get_thread_num() + 1);
        for (long step = steps - 1; step >= 0; step--)
            for (long block = 0; block < blocks; block += TILE)
                for (long stream = first; stream < end; stream += TILE) {
                    /* What the next step's gates pass back to this step's hidden state. */
                    floats tile[TILE][TILE];
                    const bf16 *next_grad_gates = grad_gates + ((step + 1) * streams + stream) * depth;
                    multiply_tile(next_grad_gates, panels + block * depth * VECTOR, depth, tile);
                    FOR_TILE(c) FOR_TILE(r) {
                        long row = step * streams + stream + r;
                        long first_unit = (block + c) * VECTOR;
                        long slot = (block + c) * streams + stream + r;
                        const floats *now = tape + (step + 1) * tape_step + slot * TAPE_VECTORS;
                        const floats *before = now - tape_step;
                        floats input_gate = now[INPUT];
                        floats forget_gate = now[FORGET];
                        floats cell_gate = now[CELL];
                        floats output_gate = now[OUTPUT];
                        floats tanh_cell = vector_tanh(now[CELL_STATE]);

                        floats grad_hidden = tile[r][c] + load_bf16(grad_outputs + row * size + first_unit);
                        floats grad_cell = grad_cells[slot] + grad_hidden * output_gate * (1 - tanh_cell * tanh_cell);
                        bf16 *grad = grad_gates + row * depth + first_unit;
                        store_bf16(grad + INPUT * size, grad_cell * cell_gate * input_gate * (1 - input_gate));
                        store_bf16(grad + FORGET * size,
                                   grad_cell * before[CELL_STATE] * forget_gate * (1 - forget_gate));
                        store_bf16(grad + CELL * size, grad_cell * input_gate * (1 - cell_gate * cell_gate));
                        store_bf16(grad + OUTPUT * size, grad_hidden * tanh_cell * output_gate * (1 - output_gate));
                        grad_cells[slot] = grad_cell * forget_gate;
                    }
                }
    }
}

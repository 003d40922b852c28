/* One LSTM layer over a sequence, for processors with AVX512-BF16. native_lstm.py describes the arrays.
 *
 * Lanes do not depend on one another, so each thread takes some through all the steps and never waits.
 * A tile of products stays in registers until the gates have been applied to it.
 */
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>

typedef __m512 vector; /* 16 floats */
typedef uint16_t bf16;
enum { TILE = 4, TAPED = 5 }; /* a tile is 4 lanes by 4 vectors; the tape holds 4 gates and the cell */

#define ALL(x) _mm512_set1_ps(x)
#define UNROLLED(i) _Pragma("GCC unroll 4") for (int i = 0; i < TILE; i++)

static inline vector sigmoid(vector x) {
    /* The constant comes first in min and max, so that a NaN passes through. */
    vector power = _mm512_min_ps(ALL(100), _mm512_max_ps(ALL(-100), x * -1.44269504f));
    vector whole = _mm512_roundscale_ps(power, _MM_FROUND_TO_NEAREST_INT), f = power - whole;
    vector rest = 1 + f * (0.69314718f + f * (0.24022650f + f * (0.05550327f + f * (0.00961805f + f * 0.00134f))));
    return 1 / (1 + _mm512_scalef_ps(rest, whole));
}

static inline vector squash(vector x) { return 2 * sigmoid(2 * x) - 1; }

static inline vector load(const bf16 *from) {
    return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)), 16);
}

static inline void store(bf16 *to, vector x) {
    _mm256_storeu_si256((__m256i *)to, (__m256i)_mm512_cvtneps_pbh(x));
}

/* sums = 4 rows of `depth` values, times a panel of [depth / 2][64 columns][2]. */
static inline void multiply(const bf16 *rows, const bf16 *panel, long depth, vector sums[TILE][TILE]) {
    vector own[TILE][TILE] = {0};
    for (long k = 0; k < depth; k += 2, panel += 128) {
        __m512i columns[TILE];
        UNROLLED(c) columns[c] = _mm512_loadu_si512(panel + 32 * c);
        UNROLLED(r) {
            __m512i pair = _mm512_set1_epi32(*(const int32_t *)(rows + r * depth + k));
            UNROLLED(c) own[r][c] = _mm512_dpbf16_ps(own[r][c], (__m512bh)pair, (__m512bh)columns[c]);
        }
    }
    UNROLLED(r) UNROLLED(c) sums[r][c] = own[r][c];
}

static inline long first_lane(long lanes, int thread) {
    return lanes / TILE * thread / omp_get_num_threads() * TILE;
}

void forward(long threads, long steps, long lanes, long size, long depth,
             const bf16 *panels, bf16 *seen, vector *tape) {
    long blocks = size / 16, slab = blocks * lanes * TAPED;
#pragma omp parallel num_threads(threads)
    {
        long first = first_lane(lanes, omp_get_thread_num()), end = first_lane(lanes, omp_get_thread_num() + 1);
        for (long step = 0; step < steps; step++)
            for (long block = 0; block < blocks; block++)
                for (long lane = first; lane < end; lane += TILE) {
                    vector sums[TILE][TILE];
                    multiply(seen + (step * lanes + lane) * depth, panels + block * depth * 64, depth, sums);
                    UNROLLED(r) {
                        vector *now = tape + (step + 1) * slab + (block * lanes + lane + r) * TAPED;
                        vector admit = now[0] = sigmoid(sums[r][0]), keep = now[1] = sigmoid(sums[r][1]);
                        vector fresh = now[2] = squash(sums[r][2]), show = now[3] = sigmoid(sums[r][3]);
                        vector cell = now[4] = keep * now[4 - slab] + admit * fresh;
                        store(seen + ((step + 1) * lanes + lane + r) * depth + block * 16, show * squash(cell));
                    }
                }
    }
}

void backward(long threads, long steps, long lanes, long size,
              const bf16 *panels, const vector *tape, const bf16 *from_above, vector *for_cells, bf16 *errors) {
    long blocks = size / 16, slab = blocks * lanes * TAPED, depth = 4 * size;
#pragma omp parallel num_threads(threads)
    {
        long first = first_lane(lanes, omp_get_thread_num()), end = first_lane(lanes, omp_get_thread_num() + 1);
        for (long step = steps - 1; step >= 0; step--)
            for (long block = 0; block < blocks; block += TILE)
                for (long lane = first; lane < end; lane += TILE) {
                    vector sums[TILE][TILE];
                    const bf16 *later = errors + ((step + 1) * lanes + lane) * depth;
                    multiply(later, panels + block * depth * 16, depth, sums);
                    UNROLLED(c) UNROLLED(r) {
                        long row = step * lanes + lane + r, place = (block + c) * lanes + lane + r;
                        const vector *now = tape + (step + 1) * slab + place * TAPED;
                        vector admit = now[0], keep = now[1], fresh = now[2], show = now[3], shown = squash(now[4]);
                        vector for_hidden = sums[r][c] + load(from_above + row * size + (block + c) * 16);
                        vector for_cell = for_cells[place] + for_hidden * show * (1 - shown * shown);
                        bf16 *error = errors + row * depth + (block + c) * 16;
                        store(error, for_cell * fresh * admit * (1 - admit));
                        store(error + size, for_cell * now[4 - slab] * keep * (1 - keep));
                        store(error + 2 * size, for_cell * admit * (1 - fresh * fresh));
                        store(error + 3 * size, for_hidden * shown * show * (1 - show));
                        for_cells[place] = for_cell * keep;
                    }
                }
    }
}

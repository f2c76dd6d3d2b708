/* The limits of the machine: bandwidth, and the rate of AVX2's fused multiply-add.
   Arrays start on a cache line, and every thread gets one contiguous part. */
#include <immintrin.h>
#include <omp.h>
#include <string.h>

#ifdef __AVX512F__
typedef __m512 vector;
#define stream _mm512_stream_ps
#else
typedef __m256 vector;
#define stream _mm256_stream_ps
#endif

enum { LANES = sizeof(vector) / sizeof(float), SUMS = 4, CHAINS = 12 };

/* Where results go, so that the compiler keeps the work. */
static _Thread_local volatile float sink;

/* The first vector of a thread's part of `floats` elements. */
static long start(int floats, int thread) {
    return (long)floats / LANES * thread / omp_get_num_threads();
}

#define BEGIN(floats) start(floats, omp_get_thread_num())
#define END(floats) start(floats, omp_get_thread_num() + 1)

void copy_memcpy(vector *to, const vector *from, int floats) {
#pragma omp parallel
    {
        long begin = BEGIN(floats);
        memcpy(to + begin, from + begin, (END(floats) - begin) * sizeof(vector));
    }
}

/* `volatile` keeps the loop from becoming a call of memcpy. */
void copy_stores(volatile vector *to, const vector *from, int floats) {
#pragma omp parallel
    for (long i = BEGIN(floats), end = END(floats); i < end; i++) to[i] = from[i];
}

void copy_streaming(vector *to, const vector *from, int floats) {
#pragma omp parallel
    {
        for (long i = BEGIN(floats), end = END(floats); i < end; i++) {
            stream((float *)(to + i), from[i]);
        }
        _mm_sfence();
    }
}

/* Reads two arrays side by side: each from end to end, or `apart` at SUMS places at once. */
void read_pair(const vector *a, const vector *b, int floats, int apart) {
#pragma omp parallel
    {
        long begin = BEGIN(floats), steps = (END(floats) - begin) / SUMS;
        long step = apart ? 1 : SUMS, gap = apart ? steps : 1;
        vector sums[SUMS] = {0};
        for (long i = begin; steps-- > 0; i += step) {
#pragma GCC unroll SUMS
            for (int j = 0; j < SUMS; j++) sums[j] += a[i + j * gap] + b[i + j * gap];
        }
        for (int j = 0; j < SUMS; j++) {
            for (int lane = 0; lane < LANES; lane++) sink = sums[j][lane];
        }
    }
}

/* Shares out so many 8-lane instructions, in enough independent chains to hide their latency. */
void fma_avx2(int instructions, float factor) {
#pragma omp parallel
    {
        __m256 x = _mm256_set1_ps(factor), chains[CHAINS];
#pragma GCC unroll CHAINS
        for (int j = 0; j < CHAINS; j++) chains[j] = _mm256_set1_ps(j);
        for (int steps = instructions / CHAINS / omp_get_num_threads(); steps > 0; steps--) {
#pragma GCC unroll CHAINS
            for (int j = 0; j < CHAINS; j++) chains[j] = _mm256_fmadd_ps(x, x, chains[j]);
        }
#pragma GCC unroll CHAINS
        for (int j = 0; j < CHAINS; j++) sink = chains[j][0];
    }
}

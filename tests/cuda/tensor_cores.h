// The `mma` instructions of sm_80 and later, with the layout of fragments that PTX's manual gives.

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int at = 0; at < 4; at++) result |= (bytes >> 8 * (selector >> 4 * at & 7) & 0xff) << 8 * at;
    return result;
}

static inline unsigned pack_f16(float low, float high) {
    auto bits = [](float x) { return (unsigned)__builtin_bit_cast(unsigned short, (_Float16)x); };
    return bits(low) | bits(high) << 16;
}

// It rounds to the nearest, and ties away from zero.
static inline unsigned pack_tf32(float x) {
    return isfinite(x) ? (__float_as_uint(x) + 0x1000) & ~0x1fffu : __float_as_uint(x);
}

struct F16 {
    static constexpr int count = 2;
    static double at(unsigned word, int n) { return __builtin_bit_cast(_Float16, (unsigned short)(word >> 16 * n)); }
};
struct Bf16 {
    static constexpr int count = 2;
    static double at(unsigned word, int n) { return __uint_as_float(word >> 16 * n << 16); }
};
struct Tf32 {
    static constexpr int count = 1;
    static double at(unsigned word, int) { return __uint_as_float(word & ~0x1fffu); }
};
template <class Byte>
struct Bytes {
    static constexpr int count = 4;
    static double at(unsigned word, int n) { return (Byte)(word >> 8 * n); }
};

// A float's sum is cut off towards zero, and an integer's wraps.
static inline void add(float &sum, double products) {
    const double exact = sum + products;
    sum = exact;
    if (fabs(sum) > fabs(exact) && isfinite(sum)) sum = nextafterf(sum, 0);
}
static inline void add(int &sum, double products) { sum = (unsigned)sum + (unsigned)(long long)products; }

// Every thread of the block takes part in every product, so waiting for all of them stands in for
// the warp's lockstep.
template <class Left, class Right, class Sum>
static void mma(Sum &c0, Sum &c1, Sum &c2, Sum &c3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    static struct Registers { unsigned a[4], b[2]; } all[1024];
    const unsigned thread = threadIdx.x, group = thread % 32 / 4, member = thread % 4;
    all[thread] = {{a0, a1, a2, a3}, {b0, b1}};
    device->barrier();
    const Registers *warp = all + thread / 32 * 32;
    Sum *sums[] = {&c0, &c1, &c2, &c3};
    for (int at = 0; at < 4; at++) {
        const unsigned is_lower_row = at / 2, column = 2 * member + at % 2;
        double products = 0;
        for (int k = 0; k < 8 * Left::count; k++) {
            const int half = k / (4 * Left::count), holder = k / Left::count % 4, part = k % Left::count;
            products += Left::at(warp[4 * group + holder].a[2 * half + is_lower_row], part) *
                        Right::at(warp[4 * column + holder].b[half], part);
        }
        add(*sums[at], products);
    }
    device->barrier();
}

#define mma_f16 mma<F16, F16>
#define mma_bf16 mma<Bf16, Bf16>
#define mma_tf32 mma<Tf32, Tf32>
#define mma_s8_s8 mma<Bytes<signed char>, Bytes<signed char>>
#define mma_s8_u8 mma<Bytes<signed char>, Bytes<unsigned char>>
#define mma_u8_s8 mma<Bytes<unsigned char>, Bytes<signed char>>
#define mma_u8_u8 mma<Bytes<unsigned char>, Bytes<unsigned char>>

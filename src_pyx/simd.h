/* One-line wrappers over each instruction set's intrinsics. All loops are in Cython.
 *
 * The build defines REAL_BYTES (4 or 8) and at most one of BPCORE_AVX512, BPCORE_AVX2,
 * BPCORE_SSE2 and BPCORE_NEON. With none of them, a vector is one plain C number.
 *
 * `vector` holds LANES values of type `real`. `wide` is a register of doubles in either precision.
 * A vector is made of 128-bit segments, and the zips work within each segment.
 * vector_maximum and vector_minimum pass on a NaN in their second operand.
 */
#ifndef BPCORE_SIMD_H
#define BPCORE_SIMD_H

#include <math.h>
#include <stdint.h>

#if REAL_BYTES == 4
#define BY_PRECISION(float32, float64) float32
#else
#define BY_PRECISION(float32, float64) float64
#endif
#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

typedef BY_PRECISION(float, double) real;
#define MANTISSA_BITS BY_PRECISION(23, 52)

#if defined(BPCORE_AVX512) || defined(BPCORE_AVX2) || defined(BPCORE_SSE2)
#include <immintrin.h>
#if defined(BPCORE_AVX512)
#define BITS 512
#define PREFIX _mm512_
#elif defined(BPCORE_AVX2)
#define BITS 256
#define PREFIX _mm256_
#else
#define BITS 128
#define PREFIX _mm_
#endif
#define LANES (BITS / 8 / REAL_BYTES)
#define INTEL(name) JOIN(PREFIX, name)
#define PACKED(name) INTEL(BY_PRECISION(name##_ps, name##_pd))
#define AS_INTEGERS JOIN(INTEL(BY_PRECISION(castps_si, castpd_si)), BITS)
#define AS_REALS JOIN(JOIN(INTEL(castsi), BITS), BY_PRECISION(_ps, _pd))
typedef JOIN(JOIN(__m, BITS), d) wide;
typedef BY_PRECISION(JOIN(__m, BITS), wide) vector;
#define vector_load PACKED(loadu)
#define vector_store PACKED(storeu)
#define vector_splat PACKED(set1)
#define vector_add PACKED(add)
#define vector_subtract PACKED(sub)
#define vector_multiply PACKED(mul)
#define vector_divide PACKED(div)
#define vector_root PACKED(sqrt)
#define vector_maximum PACKED(max)
#define vector_minimum PACKED(min)
#define vector_absolute(a) PACKED(andnot)(vector_splat(-0.0), a)
#define vector_shift_up(a) AS_REALS(INTEL(BY_PRECISION(slli_epi32, slli_epi64))(AS_INTEGERS(a), MANTISSA_BITS))
#define vector_shift_down(a) AS_REALS(INTEL(BY_PRECISION(srli_epi32, srli_epi64))(AS_INTEGERS(a), MANTISSA_BITS))
#define vector_or PACKED(or)
#define vector_zip_low PACKED(unpacklo)
#define vector_zip_high PACKED(unpackhi)
#define wide_load INTEL(loadu_pd)
#define wide_subtract INTEL(sub_pd)
#define wide_multiply INTEL(mul_pd)
#endif

#if defined(BPCORE_AVX512)
#define REGISTERS 32
#define FIRST_LANES(count) ((1u << (count)) - 1)
#define vector_multiply_add PACKED(fmadd)
#define vector_less_product(c, a, b) PACKED(fnmadd)(a, b, c)
#define vector_product_less PACKED(fmsub)
#define vector_if_less(a, b, yes, no) PACKED(mask_blend)(JOIN(PACKED(cmp), _mask)(a, b, _CMP_LT_OQ), no, yes)
#define vector_even_segments(a, b) AS_REALS(_mm512_shuffle_i32x4(AS_INTEGERS(a), AS_INTEGERS(b), 0x88))
#define vector_odd_segments(a, b) AS_REALS(_mm512_shuffle_i32x4(AS_INTEGERS(a), AS_INTEGERS(b), 0xdd))
#define vector_reciprocal_estimate PACKED(rcp14)
#define vector_look_up(table, places) PACKED(permutex2var)((table)[0], AS_INTEGERS(places), (table)[1])
#define vector_times_power_of_two PACKED(scalef)
#define vector_limit(a, bound) PACKED(range)(a, bound, 2)
#define vector_limited_size(a, bound) PACKED(range)(a, bound, 10)
#define vector_from_nearest_half(a) PACKED(reduce)(a, 0x18)
#define vector_with_sign(size, sign) AS_REALS(_mm512_ternarylogic_epi32(AS_INTEGERS(size), AS_INTEGERS(sign), AS_INTEGERS(vector_splat(-0.0)), 0xf8))
#define vector_swap_32(a) AS_REALS(_mm512_shuffle_i32x4(AS_INTEGERS(a), AS_INTEGERS(a), 0x4e))
#define vector_swap_16(a) AS_REALS(_mm512_shuffle_i32x4(AS_INTEGERS(a), AS_INTEGERS(a), 0xb1))
#define vector_swap_8(a) AS_REALS(_mm512_shuffle_epi32(AS_INTEGERS(a), _MM_PERM_BADC))
#define vector_swap_4(a) AS_REALS(_mm512_shuffle_epi32(AS_INTEGERS(a), _MM_PERM_CDAB))
#define vector_load_masked(p, count) PACKED(maskz_loadu)(FIRST_LANES(count), p)
#define vector_store_masked(p, a, count) PACKED(mask_storeu)(p, FIRST_LANES(count), a)
#define vector_narrow(low, high) BY_PRECISION(_mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1), low)
#define wide_load_floats(p) _mm512_cvtps_pd(_mm256_loadu_ps(p))

#elif defined(BPCORE_AVX2)
#define REGISTERS 16
#define vector_multiply_add PACKED(fmadd)
#define vector_less_product(c, a, b) PACKED(fnmadd)(a, b, c)
#define vector_product_less PACKED(fmsub)
#define vector_if_less(a, b, yes, no) PACKED(blendv)(no, yes, PACKED(cmp)(a, b, _CMP_LT_OQ))
#define vector_even_segments(a, b) PACKED(permute2f128)(a, b, 0x20)
#define vector_odd_segments(a, b) PACKED(permute2f128)(a, b, 0x31)
#define FIRST_LANES(count) BY_PRECISION(_mm256_cmpgt_epi32(_mm256_set1_epi32((int)(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)), _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3)))
#define vector_load_masked(p, count) PACKED(maskload)(p, FIRST_LANES(count))
#define vector_swap_16(a) PACKED(permute2f128)(a, a, 1)
#define vector_swap_8(a) AS_REALS(_mm256_shuffle_epi32(AS_INTEGERS(a), 0x4e))
#define vector_swap_4(a) AS_REALS(_mm256_shuffle_epi32(AS_INTEGERS(a), 0xb1))
#define vector_narrow(low, high) BY_PRECISION(_mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low)), low)
#define wide_load_floats(p) _mm256_cvtps_pd(_mm_loadu_ps(p))

#elif defined(BPCORE_SSE2)
#define REGISTERS 16
#define vector_multiply_add(a, b, c) vector_add(vector_multiply(a, b), c)
#define vector_if_less(a, b, yes, no) vector_or(PACKED(and)(PACKED(cmplt)(a, b), yes), PACKED(andnot)(PACKED(cmplt)(a, b), no))
#define vector_swap_8(a) AS_REALS(_mm_shuffle_epi32(AS_INTEGERS(a), 0x4e))
#define vector_swap_4(a) AS_REALS(_mm_shuffle_epi32(AS_INTEGERS(a), 0xb1))
#define vector_narrow(low, high) BY_PRECISION(_mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high)), low)
#define wide_load_floats(p) _mm_cvtps_pd(_mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)(p))))

#elif defined(BPCORE_NEON)
#include <arm_neon.h>
#define LANES (16 / REAL_BYTES)
#define REGISTERS 32
#define PACKED(name) BY_PRECISION(name##_f32, name##_f64)
#define UNSIGNED(name) BY_PRECISION(name##_u32, name##_u64)
#define AS_INTEGERS BY_PRECISION(vreinterpretq_u32_f32, vreinterpretq_u64_f64)
#define AS_REALS BY_PRECISION(vreinterpretq_f32_u32, vreinterpretq_f64_u64)
typedef float64x2_t wide;
typedef BY_PRECISION(float32x4_t, wide) vector;
#define vector_load PACKED(vld1q)
#define vector_store PACKED(vst1q)
#define vector_splat PACKED(vdupq_n)
#define vector_add PACKED(vaddq)
#define vector_subtract PACKED(vsubq)
#define vector_multiply PACKED(vmulq)
#define vector_divide PACKED(vdivq)
#define vector_root PACKED(vsqrtq)
#define vector_maximum PACKED(vmaxq)
#define vector_minimum PACKED(vminq)
#define vector_absolute PACKED(vabsq)
#define vector_shift_up(a) AS_REALS(UNSIGNED(vshlq_n)(AS_INTEGERS(a), MANTISSA_BITS))
#define vector_shift_down(a) AS_REALS(UNSIGNED(vshrq_n)(AS_INTEGERS(a), MANTISSA_BITS))
#define vector_or(a, b) AS_REALS(UNSIGNED(vorrq)(AS_INTEGERS(a), AS_INTEGERS(b)))
#define vector_multiply_add(a, b, c) PACKED(vfmaq)(c, a, b)
#define vector_if_less(a, b, yes, no) PACKED(vbslq)(PACKED(vcltq)(a, b), yes, no)
#define vector_zip_low PACKED(vzip1q)
#define vector_zip_high PACKED(vzip2q)
#define vector_swap_8(a) PACKED(vextq)(a, a, LANES / 2)
#define vector_swap_4(a) BY_PRECISION(vrev64q_f32(a), a)
#define vector_narrow(low, high) BY_PRECISION(vcvt_high_f32_f64(vcvt_f32_f64(low), high), low)
#define wide_load vld1q_f64
#define wide_load_floats(p) vcvt_f64_f32(vld1_f32(p))
#define wide_subtract vsubq_f64
#define wide_multiply vmulq_f64

#else
#define LANES 1
#define REGISTERS 16
typedef double wide;
typedef real vector;
typedef union { real value; BY_PRECISION(uint32_t, uint64_t) bits; } pun;
#define AS_INTEGERS(a) (((pun){.value = (a)}).bits)
#define AS_REALS(a) (((pun){.bits = (a)}).value)
#define vector_load(p) (*(p))
#define vector_store(p, a) (*(p) = (a))
#define vector_splat(x) ((real)(x))
#define vector_add(a, b) ((a) + (b))
#define vector_subtract(a, b) ((a) - (b))
#define vector_multiply(a, b) ((a) * (b))
#define vector_divide(a, b) ((a) / (b))
#define vector_root BY_PRECISION(sqrtf, sqrt)
static inline real vector_maximum(real a, real b) { return a > b ? a : b; }
static inline real vector_minimum(real a, real b) { return a < b ? a : b; }
#define vector_absolute BY_PRECISION(fabsf, fabs)
#define vector_shift_up(a) AS_REALS(AS_INTEGERS(a) << MANTISSA_BITS)
#define vector_shift_down(a) AS_REALS(AS_INTEGERS(a) >> MANTISSA_BITS)
#define vector_or(a, b) AS_REALS(AS_INTEGERS(a) | AS_INTEGERS(b))
#define vector_multiply_add(a, b, c) ((a) * (b) + (c))
#define vector_if_less(a, b, yes, no) ((a) < (b) ? (yes) : (no))
#define vector_zip_low(a, b) (a)
#define vector_zip_high(a, b) (b)
#define vector_swap_8(a) (a)
#define vector_swap_4(a) (a)
#define vector_narrow(low, high) ((real)(low))
#define wide_load(p) (*(p))
#define wide_load_floats(p) ((double)*(p))
#define wide_subtract vector_subtract
#define wide_multiply vector_multiply
#endif

#if defined(BPCORE_AVX512) || defined(BPCORE_AVX2) || defined(BPCORE_NEON)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

#ifndef vector_less_product
#define vector_less_product(c, a, b) vector_multiply_add(vector_subtract(vector_splat(0), a), b, c)
#define vector_product_less(a, b, c) vector_subtract(vector_multiply(a, b), c)
#endif

/* What an instruction set lacks is never reached. These only let the dead branches compile. */
#if defined(BPCORE_AVX512)
#define HAS_MASKED_STORES 1
#define HAS_ESTIMATES 1
#define HAS_LOOKUPS 1
#else
#define HAS_MASKED_STORES 0 /* AVX2 has them, but they are slow on AMD's processors */
#define HAS_ESTIMATES 0
#define HAS_LOOKUPS 0
#define vector_store_masked(p, a, count) vector_store(p, a)
#define vector_reciprocal_estimate(a) (a)
#define vector_look_up(table, places) (places)
#define vector_times_power_of_two(a, exponent) (a)
#define vector_limit(a, bound) (a)
#define vector_limited_size(a, bound) (a)
#define vector_from_nearest_half(a) (a)
#define vector_with_sign(size, sign) (size)
#define vector_swap_32(a) (a)
#endif

#if defined(BPCORE_AVX512) || defined(BPCORE_AVX2)
#define HAS_MASKED_LOADS 1
#define SEGMENT_LANES (16 / REAL_BYTES)
#else
#define HAS_MASKED_LOADS 0
#define vector_load_masked(p, count) vector_load(p)
#define SEGMENT_LANES LANES
#define vector_even_segments(a, b) (a)
#define vector_odd_segments(a, b) (b)
#define vector_swap_16(a) (a)
#endif

#endif

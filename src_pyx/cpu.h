/* One-line wrappers for CPU control: features, the floating-point mode, atomics and hints. */
#ifndef BPCORE_CPU_H
#define BPCORE_CPU_H

#include <stdint.h>

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#define CPU_IS_X86 1
#define CPU_FLUSH_BITS 0x8040 /* flush results to zero, and read subnormals as zero */
#define cpu_get_mode _mm_getcsr
#define cpu_set_mode(mode) _mm_setcsr((unsigned)(mode))
#define cpu_pause _mm_pause
#define cpu_prefetch(p) _mm_prefetch((const char *)(p), _MM_HINT_T0)
#if defined(_MSC_VER)
#include <intrin.h>
#define cpu_identify(leaf, out) __cpuidex((int *)(out), leaf, 0)
#define cpu_saved_registers() _xgetbv(0)
#else
#include <cpuid.h>
#define cpu_identify(leaf, out) __cpuid_count(leaf, 0, (out)[0], (out)[1], (out)[2], (out)[3])
static inline uint64_t cpu_saved_registers(void) { uint32_t low, high; __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0)); return low; }
#endif

#else
#define CPU_IS_X86 0
#define cpu_identify(leaf, out) ((void)0)
#define cpu_saved_registers() 0
#if defined(__aarch64__)
#define CPU_FLUSH_BITS (1 << 24)
static inline uint64_t cpu_get_mode(void) { uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static inline void cpu_set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#define cpu_pause() __asm__ volatile("yield")
#define cpu_prefetch __builtin_prefetch
#else
#define CPU_FLUSH_BITS 0
#define cpu_get_mode() 0
#define cpu_set_mode(mode) ((void)(mode))
#define cpu_pause() ((void)0)
#define cpu_prefetch(p) ((void)(p))
#endif
#endif

#if defined(_MSC_VER)
#include <intrin.h>
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define cpu_yield SwitchToThread
#if defined(_M_ARM64)
#define cpu_atomic_read(p) ((int64_t)__ldar64((unsigned __int64 volatile *)(p)))
#else
#define cpu_atomic_read(p) (*(volatile int64_t *)(p))
#endif
#define cpu_atomic_add(p, amount) _InterlockedExchangeAdd64(p, amount)
#define cpu_atomic_replace(p, old, value) (_InterlockedCompareExchange64(p, value, old) == (old))
#else
#include <sched.h>
#define cpu_yield sched_yield
#define cpu_atomic_read(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define cpu_atomic_add(p, amount) __atomic_fetch_add(p, amount, __ATOMIC_ACQ_REL)
#define cpu_atomic_replace __sync_bool_compare_and_swap
#endif

#endif

"""Asks an x86-64 CPU what it can run. Built without special flags, so it loads anywhere."""

from libc.stdint cimport uint32_t, uint64_t

cdef extern from "cpu.h":
    enum: CPU_IS_X86
    void cpu_identify(uint32_t leaf, uint32_t* registers)
    uint64_t cpu_saved_registers()

cdef enum:
    EAX, EBX, ECX

cdef enum:
    FMA_XSAVE_AVX = (1 << 12) | (1 << 27) | (1 << 28)
    AVX2 = 1 << 5
    AVX512_F_DQ = (1 << 16) | (1 << 17)
    YMM_STATE = 0x06
    ZMM_STATE = 0xe6


cdef bint has(uint64_t word, uint64_t bits) noexcept:
    return word & bits == bits


def x86_instruction_sets():
    """Return the sets that both the CPU and the operating system support, best first."""
    cdef uint32_t limits[4]
    cdef uint32_t basic[4]
    cdef uint32_t extended[4]
    if not CPU_IS_X86:
        return []
    cpu_identify(0, limits)
    cpu_identify(1, basic)
    # XGETBV itself faults unless the system has turned XSAVE on.
    if limits[<int>EAX] < 7 or not has(basic[<int>ECX], FMA_XSAVE_AVX):
        return ["sse2"]
    cpu_identify(7, extended)
    if not (has(extended[<int>EBX], AVX2) and has(cpu_saved_registers(), YMM_STATE)):
        return ["sse2"]
    if not (has(extended[<int>EBX], AVX512_F_DQ) and has(cpu_saved_registers(), ZMM_STATE)):
        return ["avx2", "sse2"]
    return ["avx512", "avx2", "sse2"]

// CUDA's vector types, with its alignments.
#pragma once

#define KLAB_VECTORS(name, Element)                                                          \
  struct name##1 { Element x; };                                                             \
  struct alignas(2 * sizeof(Element)) name##2 { Element x, y; };                             \
  struct alignas(sizeof(Element) < 4 ? 4 * sizeof(Element) : 16) name##4 { Element x, y, z, w; }; \
  inline name##1 make_##name##1(Element x) { return {x}; }                                   \
  inline name##2 make_##name##2(Element x, Element y) { return {x, y}; }                     \
  inline name##3 make_##name##3(Element x, Element y, Element z) { return {x, y, z}; }       \
  inline name##4 make_##name##4(Element x, Element y, Element z, Element w) { return {x, y, z, w}; }

#define KLAB_ALL_VECTORS(name, Element) \
  struct name##3 { Element x, y, z; };  \
  KLAB_VECTORS(name, Element)

KLAB_ALL_VECTORS(char, signed char)
KLAB_ALL_VECTORS(uchar, unsigned char)
KLAB_ALL_VECTORS(short, short)
KLAB_ALL_VECTORS(ushort, unsigned short)
KLAB_ALL_VECTORS(int, int)
KLAB_VECTORS(uint, unsigned)  // uint3 is in runtime.h
KLAB_ALL_VECTORS(long, long)
KLAB_ALL_VECTORS(ulong, unsigned long)
KLAB_ALL_VECTORS(longlong, long long)
KLAB_ALL_VECTORS(ulonglong, unsigned long long)
KLAB_ALL_VECTORS(float, float)
KLAB_ALL_VECTORS(double, double)

#undef KLAB_VECTORS
#undef KLAB_ALL_VECTORS

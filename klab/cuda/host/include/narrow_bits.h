// Conversions between float and the bits of the two 16-bit formats, rounding to nearest even.
#pragma once

namespace klab::host {

inline float from_f16(unsigned short bits) {
#ifdef __F16C__
  typedef short Halves __attribute__((vector_size(16)));
  return __builtin_ia32_vcvtph2ps(Halves{short(bits)})[0];
#else
  // Placing the fields in a float leaves only the exponent's bias to mend.
  unsigned fields = (bits & 0x7fffu) << 13;
  float magnitude = fields >= 0x0f800000u  ? __builtin_bit_cast(float, fields | 0x70000000u)
                    : fields >= 0x00800000u ? __builtin_bit_cast(float, fields + 0x38000000u)
                                            : float(bits & 0x3ff) * 0x1p-24f;
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, magnitude) | (bits & 0x8000u) << 16);
#endif
}

inline unsigned short to_f16(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return 0x7fff;
  if (magnitude >= 0x477ff000) return sign | 0x7c00;
  // Adding 0.5 rounds a subnormal to a multiple of 2^-24.
  if (magnitude < 0x38800000) return sign | (__builtin_bit_cast(unsigned, __builtin_fabsf(x) + 0.5f) & 0x7ff);
  return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline float from_bf16(unsigned short bits) { return __builtin_bit_cast(float, unsigned(bits) << 16); }

inline unsigned short to_bf16(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounding to odd makes a second rounding, to 16 bits, come out as a single one would.
inline float round_to_odd(double x) {
  float nearest = float(x);
  unsigned bits = __builtin_bit_cast(unsigned, nearest);
  if (nearest == x || x != x || bits & 1) return nearest;
  return __builtin_bit_cast(float, __builtin_fabs(x) > __builtin_fabsf(nearest) ? bits + 1 : bits - 1);
}

}  // namespace klab::host

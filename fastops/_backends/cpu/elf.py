"""Makes loaded kernels share their memory mappings.

Linux allows a process 65,530 mappings. LLVM gives each object one for its code and one for its
constants, but neighbours with the same permissions merge. So the constants are marked as code.
"""

import struct

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<40xQ10xHH")  # e_shoff, e_shentsize, e_shnum
_SECTION_FLAGS = 8  # the offset of sh_flags, whose lowest byte holds these:
_WRITE, _ALLOC, _EXECINSTR = 1, 2, 4


def with_constants_as_code(code: bytes) -> bytes:
    """Mark an ELF object's constants as code. Other formats' systems have no limit on mappings."""
    if not code.startswith(_ELF_64_LITTLE_ENDIAN):
        return code
    changed = bytearray(code)
    start, size, count = _HEADER.unpack_from(code)
    for index in range(count):
        flags = start + index * size + _SECTION_FLAGS
        if (code[flags] & (_WRITE | _ALLOC)) == _ALLOC:
            changed[flags] |= _EXECINSTR
    return bytes(changed)

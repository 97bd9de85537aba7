"""What happens to files."""

import resource
from contextlib import contextmanager


def zero_a_stretch(path):
    """Among a safetensors file's tensors, as a crash or a bad copy leaves it. The size stays."""
    content = path.read_bytes()
    middle = (8 + int.from_bytes(content[:8], "little") + len(content)) // 2
    path.write_bytes(content[:middle] + bytes(len(content) - middle))
    assert path.read_bytes() != content


@contextmanager
def no_file_larger_than(size):
    """Stands in for a full disk. The kernel refuses the write, so that writers in Rust meet it too."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

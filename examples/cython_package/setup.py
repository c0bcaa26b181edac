from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import bpcore

# Cython finds an installed wheel's .pxd by itself. The path is for editable installs.
setup(ext_modules=cythonize("surrogate.pyx", include_path=[str(Path(bpcore.__file__).parents[1])]))

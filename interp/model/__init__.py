"""The engine: all knowledge of transformers lives here, and this package is its only door.

`__init__.pyi` lists the names. Each is imported on first use, so that results can name heads and sites
without waiting for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
